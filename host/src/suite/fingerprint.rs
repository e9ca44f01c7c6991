//! Hashes of all that decides a trial's result, so that a run is never resumed as another suite.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::plan::Plan;
use super::stage;
use crate::secret::in_variable;
use crate::withheld::ANNOTATIONS;
use crate::{RunOptions, text};

const PLUGIN_PARTS: [&str; 9] = [
    ".claude-plugin",
    "skills",
    "commands",
    "agents",
    "hooks",
    "scripts",
    "bin",
    "lib",
    ".mcp.json",
];

/// The keys of the file that say how a trial is scored, and those that decide nothing of it.
const OF_SCORING: [&str; 5] =
    ["/judges", "/reward", "/traces", "/models/judge", "/hooks/before_scoring"];
const OF_NEITHER: [&str; 5] = [
    "/thresholds",
    "/mlflow",
    "/description",
    "/execution/parallelism",
    "/models/providers/openrouter/budget",
];

/// A secret, the gates, the budget, the run's folder and its telemetry may differ between legs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    /// Of what the agent is given.
    pub(super) work: String,
    /// Of how its work is scored.
    pub(super) scoring: String,
    /// Of both, without the cases.
    #[serde(skip)]
    pub(super) edition: String,
}

impl Fingerprint {
    pub(super) fn of(plan: &Plan) -> Self {
        let mut file = plan.whole.clone();
        let mut take = |pointer: &str| {
            let (parent, key) = pointer.rsplit_once('/')?;
            file.pointer_mut(parent)?.as_object_mut()?.shift_remove(key)
        };
        let (of_scoring, _) = (OF_SCORING.map(&mut take), OF_NEITHER.map(&mut take));
        let models: Vec<_> = plan.judges.iter().map(|judge| judge.model()).collect();
        let against = plan.pairwise.as_ref().and(plan.baseline.as_ref()).map(|it| &it.trials);
        let mut scoring = Sha256::new_with_prefix(format!("{of_scoring:?}{models:?}{against:?}"));
        let sources = plan
            .judges
            .iter()
            .flat_map(|judge| &judge.sources)
            .chain(plan.pairwise.iter().flat_map(|it| &it.source));
        sources.for_each(|path| add(&mut scoring, path, &|_| false));

        // What is left empty by the keys that have gone is as good as absent.
        super::file::drop_empty(&mut file);
        let mut work = Sha256::new_with_prefix(format!("{file}{}", plan.repeat()));
        for step in &plan.invocation.steps {
            work.update(step.agent.name());
            add_options(&mut work, plan, step.options.clone());
        }
        plan.handlers
            .iter()
            .flat_map(|it| &it.sources)
            .for_each(|path| add(&mut work, path, &|_| false));
        stage::shared(plan)
            .for_each(|(path, _)| add(&mut work, &path, &|path| stage::is_kept_out(plan, path)));

        let edition = work.clone().chain_update(scoring.clone().finalize());
        for case in &plan.cases {
            let annotations = case.folder.join(ANNOTATIONS);
            add(&mut work, &case.folder, &|path| path == annotations);
            add(&mut scoring, &annotations, &|_| false);
        }
        let [work, scoring, edition] =
            [work, scoring, edition].map(|hash| text::hex(&hash.finalize()));
        Self { work, scoring, edition }
    }
}

fn add_options(hash: &mut Sha256, plan: &Plan, options: RunOptions) {
    let RunOptions { agent, sandbox, setup, timeout, idle_timeout, env, gateway, .. } =
        options.over(plan.runner.defaults());
    let variables: Vec<_> = env
        .iter()
        .map(|(name, value)| {
            (name, in_variable(name, value.expose()).is_empty().then(|| value.expose()))
        })
        .collect();
    // The same checkout may be elsewhere the next time.
    hash.update(
        format!("{:?}", (&agent, &sandbox, setup, timeout, idle_timeout, variables, &gateway))
            .replace(&*plan.root.to_string_lossy(), ""),
    );
    let named = [
        &gateway.script,
        &sandbox.dockerfile,
        &agent.system_prompt_file,
        &agent.append_system_prompt_file,
        &agent.mcp_config,
    ];
    named.into_iter().flatten().for_each(|path| add(hash, path, &|_| false));
    for (plugin, part) in agent
        .plugin_dirs
        .iter()
        .flatten()
        .flat_map(|plugin| PLUGIN_PARTS.map(|part| (plugin, part)))
    {
        let path: std::path::PathBuf = plan.root.join(plugin).join(part).components().collect();
        add(hash, &path, &|path| stage::is_kept_out(plan, path));
    }
}

fn add(hash: &mut Sha256, top: &Path, skips: &dyn Fn(&Path) -> bool) {
    let entries = WalkDir::new(top)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| it.file_name() != "__pycache__" && !skips(it.path()));
    for entry in entries.flatten().filter(|it| it.depth() == 0 || it.path().is_file()) {
        let name = entry.path().strip_prefix(top.parent().unwrap_or(top)).unwrap_or(entry.path());
        hash.update(name.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(std::fs::read(entry.path()).unwrap_or_default()));
    }
}

//! One hash of all that decides a trial's result, so that a run is never resumed as another suite.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::plan::Plan;
use super::stage;
use crate::secret::in_variable;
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

/// `files` are the suite's own. A secret, the run's folder and its telemetry may differ between legs.
pub(super) fn of(plan: &Plan, files: &[PathBuf]) -> String {
    let RunOptions { agent, sandbox, setup, timeout, idle_timeout, env, gateway, .. } =
        plan.invocation.options.clone().over(plan.runner.defaults());
    let variables: Vec<_> = env
        .iter()
        .map(|(name, value)| {
            (name, in_variable(name, value.expose()).is_empty().then(|| value.expose()))
        })
        .collect();
    let models: Vec<_> = plan.judges.iter().map(|judge| judge.model()).collect();
    let options = (
        plan.invocation.agent.name(),
        plan.repeat(),
        &agent,
        &sandbox,
        setup,
        timeout,
        idle_timeout,
        variables,
        &gateway,
        models,
    );
    // The same checkout may be elsewhere the next time.
    let mut hash =
        Sha256::new_with_prefix(format!("{options:?}").replace(&*plan.root.to_string_lossy(), ""));
    let mut add = |top: &Path, skips: &dyn Fn(&Path) -> bool| {
        let entries = WalkDir::new(top)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|it| it.file_name() != "__pycache__" && !skips(it.path()));
        for entry in entries.flatten().filter(|it| it.depth() == 0 || it.path().is_file()) {
            let name =
                entry.path().strip_prefix(top.parent().unwrap_or(top)).unwrap_or(entry.path());
            hash.update(name.as_os_str().as_encoded_bytes());
            hash.update(Sha256::digest(std::fs::read(entry.path()).unwrap_or_default()));
        }
    };
    let named = [
        &gateway.script,
        &sandbox.dockerfile,
        &agent.system_prompt_file,
        &agent.append_system_prompt_file,
        &agent.mcp_config,
    ];
    let own = files
        .iter()
        .chain(plan.judges.iter().flat_map(|judge| &judge.sources))
        .chain(named.into_iter().flatten());
    own.chain(plan.cases.iter().map(|case| &case.folder)).for_each(|path| add(path, &|_| false));
    let plugins = agent.plugin_dirs.iter().flatten().flat_map(|plugin| {
        PLUGIN_PARTS.map(|part| plan.root.join(plugin).join(part).components().collect())
    });
    stage::shared(plan)
        .map(|it| it.0)
        .chain(plugins)
        .for_each(|path| add(&path, &|path| stage::is_kept_out(plan, path)));
    text::hex(&hash.finalize())
}

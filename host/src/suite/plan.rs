//! A suite with its options, for one contender. Nothing is started here.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::case::Case;
use super::file::GivenFile;
use super::fingerprint::Fingerprint;
use super::hooks::Handed;
use super::invocation::Invocation;
use super::judges::{Judge, PAIRWISE, Pairwise};
use super::manifest::Seat;
use super::result::Limits;
use super::source::Source;
use super::tools::Handlers;
use super::{SuiteOptions, SuiteResult, refuse, reward, stage, store};
use crate::answers::Answers;
use crate::gateway::Pool;
use crate::judge::JudgeOptions;
use crate::secret::Scrubber;
use crate::telemetry::Tracker;
use crate::{ConfigError, GatewayOptions, RunOptions, Runner, Workspace};

const MAX_DEFAULT_JOBS: usize = 16;

/// What all of a suite's contenders have in common.
pub(super) struct Setting {
    pub(super) source: Source,
    pub(super) options: SuiteOptions,
    pub(super) cases: Vec<Case>,
    pub(super) of_other_shards: Vec<Case>,
    pub(super) runner: Runner,
    pub(super) pool: Pool,
}

pub(super) struct Plan {
    setting: Arc<Setting>,
    /// Its place in the suite's folder, and among the recordings. Empty for a lone contender.
    pub(super) place: PathBuf,
    pub(super) baseline: Option<SuiteResult>,
    pub(super) judges: Vec<Judge>,
    pub(super) pairwise: Option<Pairwise>,
    pub(super) handlers: Option<Handlers>,
    pub(super) invocation: Invocation,
    pub(super) tracker: Option<Tracker>,
    pub(super) answers: Answers,
    /// In repo mode, the project's files.
    pub(super) repo_files: Vec<PathBuf>,
    pub(super) scrubber: Scrubber,
    pub(super) warnings: Vec<String>,
    pub(super) fingerprint: Fingerprint,
}

impl Deref for Plan {
    type Target = Setting;

    fn deref(&self) -> &Setting {
        &self.setting
    }
}

impl Deref for Setting {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.source
    }
}

impl Plan {
    pub(super) fn new(
        setting: Arc<Setting>,
        Seat { contender, place, work_done }: Seat,
    ) -> Result<Self, ConfigError> {
        let Setting { source, options, cases, runner, pool, .. } = &*setting;
        let (mut warnings, mistake) = (source.warnings.clone(), |reason| source.mistake(reason));
        let (judges, pairwise) = Judge::all(source, runner).map_err(mistake)?;
        source.file.reward.iter().try_for_each(|it| reward::check(it, &judges)).map_err(mistake)?;
        check_min_pass_rate(options, &judges)?;
        let handlers = Handlers::new(source, &mut warnings)?;
        let secrets = judges
            .iter()
            .flat_map(|judge| &judge.secrets)
            .chain(pairwise.iter().flat_map(|it| &it.source))
            .chain(handlers.iter().flat_map(|it| &it.sources));
        let answers = answers(&setting, secrets);

        let mut asked = options.run.clone();
        asked.agent.model = contender.model.clone().or(asked.agent.model);
        // Here they name folders, also where they are the runner's defaults.
        let tapes = asked.gateway.clone().over(&runner.defaults().gateway);
        [asked.gateway.record, asked.gateway.replay] =
            [tapes.record, tapes.replay].map(|folder| Some(folder?.join(&place)));
        (asked.gateway.budget, asked.gateway.pool, asked.concealed) =
            (None, Some(pool.clone()), Some(answers.clone()));
        let invocation = Invocation::new(runner, source, contender.agent.as_deref(), &asked)?;
        let scrubber =
            runner.channels(&runner.for_afterwards(every_secret(&invocation, &judges)))?.0;
        let baseline = options
            .baseline
            .as_ref()
            .map(|folder| baseline(&source.root.join(folder), &invocation, cases))
            .transpose()?;
        if baseline.is_none() && pairwise.is_some() {
            warnings.push(
                "the judge pairwise and its threshold are left out, since there is no --baseline"
                    .into(),
            );
        }
        let find_tracker = |mlflow: &super::file::Mlflow| {
            let experiment =
                mlflow.experiment.as_ref().or(source.file.name.as_ref()).unwrap_or(&source.name);
            runner.tracker(
                &runner.for_afterwards(invocation.options.clone()),
                mlflow.tracking_uri.as_deref(),
                experiment,
            )
        };
        // Real files name a local store, which only MLflow's own client can write.
        let tracker = source.file.mlflow.as_ref().map(find_tracker).and_then(|found| {
            let reason = found.as_ref().err().map_or(
                "set mlflow.tracking_uri or MLFLOW_TRACKING_URI".into(),
                ToString::to_string,
            );
            found.ok().flatten().or_else(|| {
                warnings.push(format!("nothing is logged to MLflow: {reason}"));
                None
            })
        });
        let pairwise = pairwise.filter(|_| baseline.is_some());
        let (repo_files, fingerprint) = Default::default();
        let mut plan = Self {
            setting: setting.clone(),
            place,
            baseline,
            judges,
            pairwise,
            handlers,
            invocation,
            tracker,
            answers,
            repo_files,
            scrubber,
            warnings,
            fingerprint,
        };
        if source.file.is_in_repo() {
            plan.repo_files = stage::repo_files(&plan)
                .map_err(|error| mistake(format!("repo mode needs a git repository: {error}")))?;
        }
        plan.check_cases()?;
        plan.warnings.extend(
            plan.judges.iter().flat_map(|judge| judge.exposures(&plan)).collect::<Vec<_>>(),
        );
        plan.fingerprint = Fingerprint::of(&plan);
        if let Some(work) = work_done {
            plan.fingerprint.work = work;
        }
        Ok(plan)
    }

    fn check_cases(&self) -> Result<(), ConfigError> {
        for case in &self.cases {
            case.annotations().and(self.rehearsed_steps(case))?;
        }
        for given in &self.file.dataset.workspace.files {
            if let GivenFile::OfProject { source, .. } = given
                && !self.root.join(source).canonicalize().is_ok_and(|real| !self.answers.has(&real))
            {
                return Err(self.mistake(format!(
                    "the source {} is missing, or is among the suite's cases and judges",
                    source.display()
                )));
            }
        }
        Ok(())
    }

    /// Each step's prompt and options, with stand-ins for what the steps before it will say.
    fn rehearsed_steps(&self, case: &Case) -> Result<Vec<(String, RunOptions)>, ConfigError> {
        let mut earlier = json!({});
        let rehearse = |step: &super::invocation::Step| {
            let asked = step.for_case(&self.file, case, &earlier);
            step.id.iter().for_each(|id| {
                earlier[id] = json!({"output": "output", "exit_code": 0, "files": ["file"]})
            });
            asked
        };
        self.invocation.steps.iter().map(rehearse).collect()
    }

    /// Finds what would stop this case's agent or judges, such as a missing key.
    pub(super) fn rehearse(self: &Arc<Self>, index: usize) -> Result<(), ConfigError> {
        let (case, key) = (&self.cases[index], store::key(&self.cases[index].id, 1));
        if !self.options.rescore {
            let workspace = stage::workspace(self, &self.cases[index..=index], None)
                .map_err(|source| ConfigError::Workspace { path: case.folder.clone(), source })?;
            let name = if self.file.is_batch() { store::BATCH } else { &key };
            for (step, (prompt, mut options)) in
                self.invocation.steps.iter().zip(self.rehearsed_steps(case)?)
            {
                options.workspace = Some(Workspace::Dir(workspace.path().into()));
                tape(&mut options.gateway, &step.name(name));
                // A replay has no recording of a step that was never reached.
                if step.id.is_some()
                    && options.gateway.replay.as_ref().is_some_and(|it| !it.exists())
                {
                    continue;
                }
                self.runner.check(
                    step.agent,
                    Handlers::rehearsal(self, step.agent, prompt),
                    options,
                )?;
            }
        }
        // A replay needs no key, and has no recording where a judge was left out.
        if self.invocation.options.gateway.replay.is_none() {
            self.judges.iter().try_for_each(|judge| judge.rehearse(self, &key))?;
            self.pairwise.iter().try_for_each(|judge| judge.rehearse(self, &key))?;
        }
        Ok(())
    }

    /// For a model that judges or answers. It shares the suite's keys, prices, budget and stand-ins for the model, and
    /// none of the agent's limits. `name` is that of its recording.
    pub(super) fn helper(&self, name: &str) -> (Runner, RunOptions) {
        let asked = self.invocation.options.clone();
        let mut judge = JudgeOptions {
            env_files: asked.env_files,
            redactors: asked.redactors,
            telemetry: asked.telemetry,
            ..JudgeOptions::default()
        };
        let GatewayOptions { prices, script, record, replay, pool, .. } =
            asked.gateway.over(&self.runner.defaults().gateway);
        let openrouter_routing = self.options.run.gateway.openrouter_routing.clone();
        judge.gateway = GatewayOptions {
            prices,
            openrouter_routing,
            script,
            record,
            replay,
            pool,
            ..Default::default()
        };
        tape(&mut judge.gateway, name);
        let mut options = judge.for_any_run(&self.runner);
        options.env.extend(asked.env);
        options.env_from_host.extend(asked.env_from_host);
        (self.runner.clone().with_defaults(RunOptions::default()), options)
    }

    /// With the secrets among what hooks have handed on.
    pub(super) fn scrubber_for(&self, handed: &Handed) -> std::io::Result<Scrubber> {
        if handed.ever.is_empty() {
            return Ok(self.scrubber.clone());
        }
        let mut options = every_secret(&self.invocation, &self.judges);
        options.env.extend(
            handed
                .ever
                .iter()
                .enumerate()
                .map(|(place, (name, value))| (format!("H{place}_{name}"), value.as_str().into())),
        );
        Ok(self
            .runner
            .channels(&self.runner.for_afterwards(options))
            .map_err(std::io::Error::other)?
            .0)
    }

    pub(super) fn limits(&self) -> Limits {
        let mut thresholds = self.file.thresholds.clone();
        thresholds.retain(|name, _| name != PAIRWISE || self.pairwise.is_some());
        Limits {
            thresholds,
            min_pass_rate: self.options.min_pass_rate,
            baseline: self.options.baseline.clone(),
        }
    }
}

impl Setting {
    /// The cases of all shards, by name.
    pub(super) fn chosen(&self) -> Vec<&Case> {
        let mut all: Vec<_> = self.cases.iter().chain(&self.of_other_shards).collect();
        all.sort_by_key(|case| &case.id);
        all
    }

    pub(super) fn repeat(&self) -> u32 {
        self.options.repeat.map_or(1, Into::into)
    }

    pub(super) fn jobs(&self) -> usize {
        let by_machine = || {
            (2 * std::thread::available_parallelism().map_or(1, usize::from)).min(MAX_DEFAULT_JOBS)
        };
        self.options
            .jobs
            .map(usize::from)
            .or(self.file.execution.parallelism)
            .unwrap_or_else(by_machine)
            .max(1)
    }
}

/// For a suite, `record` and `replay` name folders, with a file for each run.
pub(super) fn tape(gateway: &mut GatewayOptions, name: &str) {
    gateway
        .record
        .iter_mut()
        .chain(&mut gateway.replay)
        .for_each(|folder| folder.push(format!("{name}.json")));
}

fn check_min_pass_rate(options: &SuiteOptions, judges: &[Judge]) -> Result<(), ConfigError> {
    match options.min_pass_rate {
        Some(rate) if !(0.0..=1.0).contains(&rate) => {
            Err(refuse("--min-pass-rate", "it is from 0 to 1"))
        }
        Some(_) if !judges.iter().any(Judge::may_be_boolean) => Err(refuse(
            "--min-pass-rate",
            "no judge of the suite says pass or fail, so it has no pass rate",
        )),
        _ => Ok(()),
    }
}

fn answers<'a>(setting: &'a Setting, secrets: impl Iterator<Item = &'a PathBuf>) -> Answers {
    let Setting { source, options, .. } = setting;
    // A case can be a link to a folder elsewhere.
    let links = source
        .dataset
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
        .filter(|it| it.is_symlink());
    let tapes = options.run.gateway.clone().over(&setting.runner.defaults().gateway);
    let hidden = source
        .layers
        .iter()
        .chain(secrets)
        .chain([&source.dataset, &source.runs])
        .chain(&options.run.out)
        .chain(&options.baseline)
        .cloned();
    // Some are yet to be made.
    let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
    hidden
        .chain(links)
        .chain([tapes.script, tapes.record, tapes.replay].into_iter().flatten())
        .map(|path| real(source.root.join(path)))
        .filter(|path| *path != source.root)
        .collect()
}

/// Options with the variables of every step and judge, for the secrets among them.
fn every_secret(invocation: &Invocation, judges: &[Judge]) -> RunOptions {
    let mut options = invocation.options.clone();
    let steps = invocation.steps.iter().filter(|step| step.id.is_some()).map(|step| &step.options);
    for (place, other) in steps.chain(judges.iter().filter_map(Judge::options)).enumerate() {
        options.env.extend(
            other.env.iter().map(|(name, value)| (format!("S{place}_{name}"), value.clone())),
        );
        options.env_from_host.extend(
            other
                .env_from_host
                .iter()
                .map(|(name, source)| (format!("S{place}_{name}"), source.clone())),
        );
    }
    options
}

/// Of a folder with several contenders, the same one.
fn baseline(
    folder: &std::path::Path,
    invocation: &Invocation,
    cases: &[Case],
) -> Result<SuiteResult, ConfigError> {
    let mut all = SuiteResult::load_all(folder)?;
    let found = all.swap_remove(SuiteResult::counterpart(
        &all,
        invocation.agent.name(),
        invocation.options.agent.model.as_deref(),
    )?);
    if found
        .trials
        .iter()
        .any(|trial| cases.binary_search_by(|case| case.id.cmp(&trial.case)).is_ok())
    {
        Ok(found)
    } else {
        Err(refuse("--baseline", "it has none of this run's cases"))
    }
}

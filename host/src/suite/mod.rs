//! Suites in the `eval.yaml` format: each case in a sandbox of its own, scored by judges, and gated.

mod baseline;
mod case;
mod events;
mod file;
mod fingerprint;
mod hooks;
mod invocation;
mod judges;
mod options;
mod outputs;
mod plan;
mod result;
mod stage;
mod store;
mod template;
mod trial;
mod verdict;
mod yaml;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::result::SCHEMA_VERSION;
use crate::sandbox::SandboxError;
use crate::{Canceller, ConfigError, Runner, Workspace};
use hooks::{Handed, Hooks, Phase};
use judges::Python;
pub use options::{Shard, SuiteOptions};
use plan::Plan;
pub use result::{Gate, JudgeSummary, Mark, Outcome, PassRate, Scored, SuiteResult, Trial};
use store::Store;
use trial::Leg;

/// Of those that trials give. Each trial's own result has all of its own.
const MAX_WARNINGS: usize = 50;

/// A suite that has been read, with its chosen trials.
pub struct Suite {
    plan: Arc<Plan>,
    cancel: CancellationToken,
}

impl Runner {
    /// Reads a suite and all its cases. Its paths are relative to the environment's current folder.
    pub fn suite(&self, path: &Path, options: SuiteOptions) -> Result<Suite, ConfigError> {
        Ok(Suite {
            plan: Arc::new(Plan::new(self, path, options)?),
            cancel: CancellationToken::new(),
        })
    }
}

impl Suite {
    /// How many trials it has.
    pub fn trial_count(&self) -> usize {
        self.plan.cases.len() * self.plan.repeat() as usize
    }

    /// What was passed over in reading it.
    pub fn warnings(&self) -> &[String] {
        &self.plan.warnings
    }

    /// Stops its run. The trials that have ended stand, and the rest are missing.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.cancel.clone())
    }

    /// Checks every case's request, the keys and the judges' code. It starts no agent and spends nothing.
    pub async fn check(&self) -> Result<(), SandboxError> {
        self.plan.cases.iter().try_for_each(|case| self.rehearse(case))?;
        match Python::start(&self.plan).await? {
            Some(python) => python.close().await,
            None => Ok(()),
        }
    }

    /// Runs what is still to do. `on_trial` is given each trial as it ends, and how many have in all.
    pub async fn run(
        self,
        mut on_trial: impl FnMut(&Trial, usize),
    ) -> Result<SuiteResult, SandboxError> {
        let (plan, began) = (&*self.plan, Instant::now());
        self.rehearse(&plan.cases[0])?;
        let python = Python::start(plan).await?;
        let (store, mut handed) = (Store::open(plan)?, Handed::default());
        let hooks = Hooks::new(self.plan.clone(), &store.folder, self.cancel.clone());
        let hooks = hooks
            .map_err(|source| ConfigError::RunFolder { path: store.folder.clone(), source })?;
        let unready = hooks.run(Phase::BeforeAll, None, &mut handed).await.err();
        let leg = Leg {
            plan: self.plan.clone(),
            store,
            python,
            hooks,
            handed,
            cancel: self.cancel.clone(),
        };

        let all = || {
            (1..=plan.repeat())
                .flat_map(|attempt| (0..plan.cases.len()).map(move |index| (index, attempt)))
        };
        let key = |&(index, attempt): &(usize, u32)| store::key(&plan.cases[index].id, attempt);
        let (mut trials, mut to_do, mut warnings) = (Vec::new(), Vec::new(), BTreeSet::new());
        for trial in all() {
            match leg.store.finished(&key(&trial)) {
                Some(finished) => trials.push(finished),
                None => to_do.extend(unready.is_none().then_some(trial)),
            }
        }
        let running = stream::iter(to_do)
            .take_until(leg.cancel.cancelled())
            .map(|(index, attempt)| leg.run(index, attempt));
        running
            .buffer_unordered(plan.jobs())
            .for_each(|ended| {
                if let Some((trial, own)) = ended {
                    on_trial(&trial, trials.len() + 1);
                    trials.push(trial);
                    warnings
                        .extend(own.into_iter().take(MAX_WARNINGS.saturating_sub(warnings.len())));
                }
                std::future::ready(())
            })
            .await;

        let Leg { store, python, hooks, mut handed, .. } = leg;
        warnings.extend(unready);
        for phase in [Phase::AfterAll, Phase::BeforeReport] {
            warnings.extend(hooks.run(phase, None, &mut handed).await.err());
        }
        if let Some(python) = python {
            warnings.extend(python.close().await.err().map(|error| error.to_string()));
        }
        let ended: BTreeSet<_> = trials.iter().map(Trial::key).collect();
        let missing: Vec<_> = all().map(|it| key(&it)).filter(|key| !ended.contains(key)).collect();
        let discarded_cost_usd = store.discarded_cost(&missing);
        let mut result = SuiteResult {
            discarded_cost_usd,
            duration_s: began.elapsed().as_secs_f64(),
            ..self.sum_up(trials, missing, &store.folder)
        };
        result.warnings.extend(warnings);
        let saved = store.conclude(&result);
        result
            .warnings
            .extend(saved.err().map(|error| format!("cannot save the suite's result: {error}")));
        Ok(result)
    }

    fn rehearse(&self, case: &case::Case) -> Result<(), ConfigError> {
        let plan = &*self.plan;
        let workspace = stage::workspace(plan, case)
            .map_err(|source| ConfigError::Workspace { path: case.folder.clone(), source })?;
        let ((prompt, mut options), key) =
            (plan.invocation.for_case(&plan.file, case)?, store::key(&case.id, 1));
        options.workspace = Some(Workspace::Dir(workspace.path().into()));
        trial::tape(&mut options.gateway, &key);
        plan.runner.check(plan.invocation.agent, prompt.into(), options)?;
        plan.judges.iter().try_for_each(|judge| judge.rehearse(plan, &key))
    }

    fn sum_up(
        &self,
        mut trials: Vec<Trial>,
        missing_trials: Vec<String>,
        folder: &Path,
    ) -> SuiteResult {
        let plan = &*self.plan;
        trials.sort_by(|a, b| (&a.case, a.attempt).cmp(&(&b.case, b.attempt)));
        let gates = verdict::gates(&trials, missing_trials.len(), plan);
        // One with no model, or that never began, has no cost to be unknown.
        let spenders = || {
            trials.iter().filter(|trial| {
                trial.token_usage.is_some_and(|it| it.total() > 0) || trial.cost_usd.is_some()
            })
        };
        SuiteResult {
            schema_version: SCHEMA_VERSION,
            name: plan.name.clone(),
            run_dir: folder.into(),
            agent: plan.invocation.agent.name().into(),
            model: plan.invocation.options.agent.model.clone(),
            outcome: gates.iter().map(|gate| gate.outcome).max().unwrap_or(Outcome::Error),
            gates,
            pass_rate: verdict::pass_rate(&trials, plan.repeat()),
            judges: plan
                .judges
                .iter()
                .map(|judge| (judge.name.clone(), verdict::summary(&judge.name, &trials)))
                .collect(),
            missing_trials,
            cost_usd: spenders().next().and_then(|_| spenders().map(|trial| trial.cost_usd).sum()),
            judge_cost_usd: trials
                .iter()
                .try_fold(0.0, |sum, trial| Some(sum + trial.judge_cost_usd?)),
            discarded_cost_usd: 0.0,
            token_usage: trials
                .iter()
                .filter_map(|trial| trial.token_usage)
                .reduce(|sum, more| sum + more),
            duration_s: 0.0,
            warnings: plan.warnings.clone(),
            trials,
        }
    }
}

fn refuse(option: &'static str, reason: impl Into<String>) -> ConfigError {
    ConfigError::Option { option, reason: reason.into() }
}

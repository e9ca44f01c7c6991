//! One trial: its workspace, its agent, tried again after a passing fault, and its judges.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::case::Case;
use super::events::Events;
use super::hooks::{Handed, Hooks, Phase, Place};
use super::judges::{Hearing, Python};
use super::plan::Plan;
use super::result::{Mark, Outcome, Scored, Trial};
use super::store::{self, Store};
use super::{outputs, stage};
use crate::agent::Task;
use crate::context::blocking;
use crate::result::{ErrorKind, RunError};
use crate::{GatewayOptions, Run, RunResult, Status, Workspace};

const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// What all the trials of one leg share.
pub(super) struct Leg {
    pub(super) plan: Arc<Plan>,
    pub(super) store: Store,
    pub(super) python: Option<Python>,
    pub(super) hooks: Hooks,
    /// By the hooks before all trials.
    pub(super) handed: Handed,
    pub(super) cancel: CancellationToken,
}

struct Attempt {
    workspace: TempDir,
    folder: PathBuf,
    events: Events,
    handed: Handed,
    run: RunResult,
}

impl Leg {
    /// `None` if it was cancelled, and so is still to do. With the agent's warnings.
    pub(super) async fn run(&self, index: usize, attempt: u32) -> Option<(Trial, Vec<String>)> {
        let case = &self.plan.cases[index];
        let (key, mut delays) = (store::key(&case.id, attempt), RETRY_DELAYS.into_iter());
        let attempted = loop {
            let attempted = self.attempt(index, &key).await;
            let may_pass =
                attempted.as_ref().is_ok_and(|it| it.run.error.as_ref().is_some_and(may_pass));
            match delays.next().filter(|_| may_pass) {
                Some(delay) => self.cancel.run_until_cancelled(tokio::time::sleep(delay)).await?,
                None => break attempted,
            }
        };
        let (mut run, judges, judge_runs) = match attempted {
            Ok(attempt)
                if attempt.run.status == Status::Infrastructure || self.cancel.is_cancelled() =>
            {
                (attempt.run, BTreeMap::new(), Vec::new())
            }
            Ok(attempt) => self.score(index, &key, attempt).await,
            Err(reason) => {
                let mut run = RunResult::begin();
                run.fail(RunError::new(ErrorKind::Host, self.plan.scrubber.text(&reason)));
                (run, BTreeMap::new(), Vec::new())
            }
        };
        if self.cancel.is_cancelled() {
            return None;
        }
        let trial = conclude(case, attempt, &run, judges, &judge_runs);
        run.warnings.extend(
            self.store
                .save(&trial)
                .err()
                .map(|error| format!("a trial could not be saved: {error}")),
        );
        Some((trial, run.warnings))
    }

    async fn attempt(&self, index: usize, key: &str) -> Result<Attempt, String> {
        let (plan, case) = (self.plan.clone(), &self.plan.cases[index]);
        let folder = self
            .store
            .begin(key)
            .map_err(|error| format!("cannot set an earlier attempt aside: {error}"))?;
        let workspace = blocking(move || stage::workspace(&plan, &plan.cases[index]))
            .await
            .map_err(|error| format!("cannot make the workspace: {error}"))?;
        let (place, mut handed) =
            (Place { case, key, workspace: workspace.path() }, self.handed.clone());
        let ran = match self.hooks.run(Phase::BeforeEach, Some(&place), &mut handed).await {
            Ok(()) => self.run_agent(&place, &folder, &handed).await,
            Err(reason) => Err(reason),
        };
        let untidy = self.hooks.run(Phase::AfterEach, Some(&place), &mut handed).await.err();
        let (mut run, events) = ran?;
        run.warnings.extend(untidy);
        Ok(Attempt { workspace, folder, events, handed, run })
    }

    async fn run_agent(
        &self,
        &Place { case, key, workspace }: &Place<'_>,
        folder: &Path,
        handed: &Handed,
    ) -> Result<(RunResult, Events), String> {
        let (prompt, mut options) = self
            .plan
            .invocation
            .for_case(&self.plan.file, case)
            .map_err(|error| error.to_string())?;
        (options.workspace, options.out) =
            (Some(Workspace::Dir(workspace.into())), Some(folder.into()));
        options
            .env
            .extend(handed.env.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
        options.telemetry.trace_metadata.insert("trial".into(), key.into());
        tape(&mut options.gateway, key);

        let events = Arc::new(Mutex::new(Events::default()));
        let gathered = events.clone();
        let task = Task::new(prompt).on_message(move |message| {
            gathered.lock().unwrap_or_else(PoisonError::into_inner).add(message)
        });
        let run = finish(
            self.plan
                .runner
                .run(self.plan.invocation.agent, task, options)
                .map_err(|error| error.to_string())?,
            &self.cancel,
        )
        .await;
        let events = std::mem::take(&mut *events.lock().unwrap_or_else(PoisonError::into_inner));
        Ok((run, events))
    }

    async fn score(
        &self,
        index: usize,
        key: &str,
        attempt: Attempt,
    ) -> (RunResult, BTreeMap<String, Scored>, Vec<RunResult>) {
        let (plan, Attempt { workspace, folder, events, handed, run }) =
            (self.plan.clone(), attempt);
        let (outputs, workspace, folder, mut run) = blocking(move || {
            (
                outputs::gather(
                    &plan,
                    &plan.cases[index],
                    workspace.path(),
                    &folder,
                    &run,
                    events.finish(run.spending.cost_usd),
                ),
                workspace,
                folder,
                run,
            )
        })
        .await;
        let outputs = outputs.map(|mut outputs| {
            outputs["hook_outputs"] = handed.data.into();
            self.plan.scrubber.with(&[]).json(&mut outputs["hook_outputs"]);
            outputs
        });
        let (judges, judge_runs) = match &outputs {
            Ok(outputs) => {
                let (plan, case) = (&*self.plan, &self.plan.cases[index]);
                Hearing {
                    plan,
                    case,
                    key,
                    workspace: workspace.path(),
                    folder: &folder,
                    outputs,
                    cancel: &self.cancel,
                }
                .score(self.python.as_ref())
                .await
            }
            Err(error) => {
                run.fail(RunError::new(
                    ErrorKind::Host,
                    format_args!("cannot gather the outputs: {error}"),
                ));
                Default::default()
            }
        };
        blocking(move || drop(workspace)).await;
        (run, judges, judge_runs)
    }
}

/// A wrong key or model would be as wrong the next time.
fn may_pass(error: &RunError) -> bool {
    matches!(error.kind, ErrorKind::Provider | ErrorKind::Engine | ErrorKind::Bridge)
        && !error.message.contains("; check ")
}

/// For a suite, `record` and `replay` name folders, with a file for each run.
pub(super) fn tape(gateway: &mut GatewayOptions, name: &str) {
    gateway.is_for_a_suite = true;
    gateway
        .record
        .iter_mut()
        .chain(&mut gateway.replay)
        .for_each(|folder| folder.push(format!("{name}.json")));
}

pub(super) async fn finish(run: Run, cancel: &CancellationToken) -> RunResult {
    let (canceller, mut finishing) = (run.canceller(), std::pin::pin!(run.finish()));
    if let Some(result) = cancel.run_until_cancelled(&mut finishing).await {
        return result;
    }
    canceller.cancel();
    finishing.await
}

fn conclude(
    case: &Case,
    attempt: u32,
    run: &RunResult,
    judges: BTreeMap<String, Scored>,
    judge_runs: &[RunResult],
) -> Trial {
    let refusal = judges
        .iter()
        .find(|it| it.1.value == Some(Mark::Passed(false)))
        .map(|(name, said)| format!("{name}: {}", said.rationale));
    let fault = judges.iter().find_map(|(name, said)| {
        Some(format!("the judge {name} failed: {}", said.error.as_ref()?))
    });
    let (outcome, reason) = match (
        run.error.as_ref().map(|error| format!("{}: {error}", run.status)),
        refusal,
        fault,
    ) {
        (reason, ..) if run.status == Status::Infrastructure => (Outcome::Error, reason),
        (reason @ Some(_), ..) | (_, reason @ Some(_), _) => (Outcome::Fail, reason),
        (.., reason @ Some(_)) => (Outcome::Error, reason),
        _ => (Outcome::Pass, None),
    };
    let called = judge_runs.iter().filter(|it| !it.spending.models_used.is_empty());
    Trial {
        case: case.id.clone(),
        attempt,
        outcome,
        status: run.status,
        reason,
        judges,
        cost_usd: run.spending.cost_usd,
        judge_cost_usd: called
            .map(|it| it.spending.cost_usd)
            .try_fold(0.0, |sum, usd| Some(sum + usd?)),
        token_usage: run.spending.token_usage,
        duration_s: run.duration_s,
    }
}

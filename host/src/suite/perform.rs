//! The first half of a trial: its workspace, its hooks and its agent, tried again after a passing fault.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::collect::{self, Harvest, Ran};
use super::events::Events;
use super::hooks::{AtStep, Handed, Phase, Place};
use super::invocation::Step;
use super::leg::{Leg, Unit};
use super::score::Ready;
use super::store::{self, Work};
use super::tools::Desk;
use super::{Event, stage};
use crate::agent::Task;
use crate::context::blocking;
use crate::result::{ErrorKind, RunError};
use crate::{RunOptions, Status, Workspace};

const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// Of a step's last words, as later steps get them.
const STEP_OUTPUT_CHARS: usize = 4000;

struct Attempt {
    workspace: TempDir,
    handed: Handed,
    runs: Vec<Ran>,
}

impl Leg<'_> {
    /// Gives the unit's trials, saved, or none if it was stopped and so is still to do.
    pub(super) async fn perform(&self, unit: &Unit) -> Vec<Ready> {
        let Some(attempted) = self.persist(unit).await else { return Vec::new() };
        let (plan, cases) = (self.plan.clone(), unit.cases.clone());
        let folders: Vec<_> =
            cases.clone().map(|case| self.store.of(&self.key(case, unit.attempt))).collect();
        let (works, workspace) = blocking(move || {
            let gathered = attempted.and_then(|Attempt { workspace, handed, runs }| {
                let works = Harvest {
                    plan: &plan,
                    cases: &plan.cases[cases],
                    folders: &folders,
                    workspace: workspace.path(),
                    runs: &runs,
                    handed: &handed,
                }
                .save();
                Ok((
                    works.map_err(|error| format!("cannot gather the outputs: {error}"))?,
                    plan.judges.iter().any(|it| it.needs_workspace()).then_some(workspace),
                ))
            });
            gathered.unwrap_or_else(|reason| {
                let work = Work::of_fault(plan.scrubber.text(&reason));
                // If even this cannot be saved, neither can the trial, which then says so.
                folders.iter().for_each(|folder| drop(work.save(folder)));
                (vec![work; folders.len()], None)
            })
        })
        .await;
        let workspace = workspace.map(|folder| Arc::new(tokio::sync::Mutex::new(folder)));
        unit.cases
            .clone()
            .zip(works)
            .map(|(case, work)| Ready {
                case,
                attempt: unit.attempt,
                work,
                earlier: None,
                workspace: workspace.clone(),
            })
            .collect()
    }

    async fn persist(&self, unit: &Unit) -> Option<Result<Attempt, String>> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let slot = self
                .cancel
                .run_until_cancelled(self.pace.enter())
                .await
                .filter(|_| self.plan.pool.exhaustion().is_none())?;
            let attempted = self.attempt(unit).await;
            slot.leave().into_iter().for_each(|at_once| (self.tell)(Event::Slowed(at_once)));
            let error =
                attempted.as_ref().ok().and_then(|it| it.runs.last()?.result.error.as_ref());
            if self.cancel.is_cancelled() || error.is_some_and(|it| it.kind == ErrorKind::Cancelled)
            {
                return None;
            }
            match delays.next().filter(|_| error.is_some_and(may_pass)) {
                Some(delay) => self.cancel.run_until_cancelled(tokio::time::sleep(delay)).await?,
                None => return Some(attempted),
            }
        }
    }

    async fn attempt(&self, unit: &Unit) -> Result<Attempt, String> {
        let (plan, cases, is_batch) =
            (self.plan.clone(), unit.cases.clone(), self.plan.file.is_batch());
        let key = if is_batch {
            store::key(store::BATCH, unit.attempt)
        } else {
            self.key(cases.start, unit.attempt)
        };
        let folder = if is_batch { self.store.folder.join(&key) } else { self.store.of(&key) };
        (self.tell)(Event::Began(&key));
        let mut earlier = cases
            .clone()
            .map(|case| self.store.of(&self.key(case, unit.attempt)))
            .chain([folder.clone()]);
        earlier
            .try_for_each(|folder| self.store.clear(&folder))
            .map_err(|error| format!("cannot set an earlier attempt aside: {error}"))?;
        let prepared = is_batch.then(|| self.hooks.shared().to_owned());
        let workspace =
            blocking(move || stage::workspace(&plan, &plan.cases[cases], prepared.as_deref()))
                .await
                .map_err(|error| format!("cannot make the workspace: {error}"))?;

        let (place, mut handed) = (
            Place {
                case: &self.plan.cases[unit.cases.start],
                key: &key,
                workspace: workspace.path(),
                step: None,
            },
            self.handed.clone(),
        );
        let hooks = async |phase, handed: &mut Handed| {
            if is_batch { Ok(()) } else { self.hooks.run(phase, Some(&place), handed).await }
        };
        let runs = match hooks(Phase::BeforeEach, &mut handed).await {
            Ok(()) => self.take_steps(unit, place, &folder, &mut handed).await,
            Err(reason) => Err(reason),
        };
        self.warn(hooks(Phase::AfterEach, &mut handed).await.err());
        Ok(Attempt { runs: runs?, workspace, handed })
    }

    async fn take_steps(
        &self,
        unit: &Unit,
        place: Place<'_>,
        folder: &Path,
        handed: &mut Handed,
    ) -> Result<Vec<Ran>, String> {
        let (mut runs, mut earlier) = (Vec::new(), json!({}));
        for (index, step) in self.plan.invocation.steps.iter().enumerate() {
            let Some(id) = &step.id else {
                return Ok(vec![
                    self.run_step(unit, step, place, folder.into(), handed, &earlier).await?,
                ]);
            };
            let at = |exit_code| Place {
                step: Some(AtStep { id, number: index + 1, exit_code }),
                ..place
            };
            let ran = match self.hooks.run(Phase::BeforeStep, Some(&at(None)), handed).await {
                Ok(()) => {
                    self.run_step(
                        unit,
                        step,
                        place,
                        folder.join(store::STEPS).join(id),
                        handed,
                        &earlier,
                    )
                    .await
                }
                Err(reason) => Err(reason),
            };
            let exit_code = ran.as_ref().ok().map(|ran| collect::exit_code(&ran.result));
            self.warn(self.hooks.run(Phase::AfterStep, Some(&at(exit_code)), handed).await.err());
            let ran = ran?;
            let output: String = ran
                .result
                .report
                .output
                .iter()
                .flat_map(|text| text.chars())
                .take(STEP_OUTPUT_CHARS)
                .collect();
            let files: Vec<_> = self
                .plan
                .file
                .output_paths()
                .flat_map(|path| collect::files_of(place.workspace, path))
                .collect();
            earlier[id] = json!({"output": output, "exit_code": exit_code, "files": files});
            let ends = ran.decides();
            runs.push(ran);
            if ends {
                break;
            }
        }
        Ok(runs)
    }

    async fn run_step(
        &self,
        unit: &Unit,
        step: &Step,
        Place { case, key, workspace, .. }: Place<'_>,
        folder: PathBuf,
        handed: &Handed,
        earlier: &Value,
    ) -> Result<Ran, String> {
        let (prompt, mut options) =
            step.for_case(&self.plan.file, case, earlier).map_err(|error| error.to_string())?;
        (options.workspace, options.out) =
            (Some(Workspace::Dir(workspace.into())), Some(folder.clone()));
        options
            .env
            .extend(handed.env.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
        options.telemetry.trace_metadata.insert("trial".into(), key.into());
        super::plan::tape(&mut options.gateway, &step.name(key));

        let events = Arc::new(Mutex::new(Events::default()));
        let gathered = events.clone();
        let mut task = Task::new(prompt).on_message(move |message| {
            gathered.lock().unwrap_or_else(PoisonError::into_inner).add(message)
        });
        let desk = self.plan.handlers.as_ref().filter(|it| it.concern(step.agent)).map(|_| {
            let name = step.name(key);
            Arc::new(Desk {
                plan: self.plan.clone(),
                case: unit.cases.start,
                env: self.variables(&options),
                name,
                folder: folder.clone(),
                notes: Mutex::default(),
            })
        });
        if let Some(desk) = desk.clone() {
            task = task.on_tool_call(move |call| desk.clone().decide(call));
        }
        let mut result = super::finish(
            self.plan.runner.run(step.agent, task, options).map_err(|error| error.to_string())?,
            self.cancel,
        )
        .await;
        let unanswered = desk.and_then(|desk| {
            desk.notes.lock().unwrap_or_else(PoisonError::into_inner).fault.take()
        });
        unanswered.into_iter().for_each(|fault| result.fail(fault));
        self.warn(std::mem::take(&mut result.warnings));
        let events = std::mem::take(&mut *events.lock().unwrap_or_else(PoisonError::into_inner))
            .finish(result.spending.cost_usd);
        Ok(Ran { id: step.id.clone(), may_fail: step.may_fail, folder, events, result })
    }

    /// Those that the agent is given by name.
    fn variables(&self, options: &RunOptions) -> std::collections::BTreeMap<String, String> {
        let RunOptions { env, env_from_host, forward_env, .. } =
            options.clone().over(self.plan.runner.defaults());
        let named =
            forward_env.into_iter().flatten().map(|name| (name.clone(), name)).chain(env_from_host);
        let of_host = named.filter_map(|(name, source)| {
            Some((name, self.plan.runner.environment().get(&source)?.to_owned()))
        });
        of_host.chain(env.into_iter().map(|(name, value)| (name, value.expose().into()))).collect()
    }
}

impl Work {
    fn of_fault(reason: String) -> Self {
        let (status, runs) = (Status::Infrastructure, Vec::new());
        Self {
            status,
            reason: Some(format!("{status}: {reason}")),
            cost_usd: None,
            token_usage: None,
            duration_s: 0.0,
            runs,
            can_be_rebuilt: false,
        }
    }
}

/// A wrong key or model would be as wrong the next time.
fn may_pass(error: &RunError) -> bool {
    matches!(error.kind, ErrorKind::Provider | ErrorKind::Engine | ErrorKind::Bridge)
        && !error.message.contains("; check ")
}

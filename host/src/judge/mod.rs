//! Has a model score a finished run. The verdict is checked here, and one that does not fit the rubric
//! is an error, never a score.

mod evidence;
mod options;
mod produced;
mod rubric;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::agent::{Task, VERDICT_TOOL};
use crate::gateway::Question;
use crate::result::SCHEMA_VERSION;
use crate::run_folder::{self, JUDGES, PROMPT, VERDICT};
use crate::secret::MARK;
use crate::telemetry::{Outlet, Score};
use crate::{
    Canceller, ConfigError, Message, Run, RunOptions, RunResult, Runner, Status, Workspace, text,
};
pub use evidence::Shortening;
pub use options::JudgeOptions;
use options::refuse;
use produced::Produced;
pub(crate) use produced::check_is_not_the_runs;
pub use rubric::{Rubric, ScoreField};

/// Above the longest prompt, with its follow-ups.
const MAX_TASK_BYTES: u64 = 256 << 20;

/// What came of judging one run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "judgment")]
#[non_exhaustive]
pub struct Judgment {
    /// [`SCHEMA_VERSION`] when it was written.
    pub schema_version: u32,
    /// The run that was judged.
    pub run_id: String,
    /// The verdict, or why there is none.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The judge's own answer, structured or not.
    pub raw: Option<String>,
    /// How the evidence was shortened, if it was.
    pub shortened: Option<Shortening>,
    /// The judge's own run, with its cost, its warnings and its folder.
    pub judge: RunResult,
}

/// A judge that fails has said nothing of the run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Outcome {
    /// It gave every score, each within its range.
    Verdict(Verdict),
    /// It did not.
    Error {
        /// Why.
        error: JudgeError,
    },
}

/// A judge's scores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// By name.
    pub scores: BTreeMap<String, f64>,
    /// Its reasons.
    pub reasoning: String,
}

/// Why a judge has no verdict. The text can quote the judge: print it through [`text::one_line`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", content = "message", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JudgeError {
    /// Its own run did not succeed. That has the status.
    #[error("the judge did not finish: {0}")]
    Unfinished(String),
    /// It answered in prose, left a field out, or gave a score out of range.
    #[error("{0}")]
    Invalid(String),
}

impl Judgment {
    /// The outcome, for `?`.
    pub fn verdict(&self) -> Result<&Verdict, JudgeError> {
        match &self.outcome {
            Outcome::Verdict(verdict) => Ok(verdict),
            Outcome::Error { error } => Err(error.clone()),
        }
    }
}

impl Runner {
    /// Starts a judge on the run in this folder. Whatever goes wrong after this returns is in the judgment.
    pub fn judge(
        &self,
        folder: &Path,
        rubric: &Rubric,
        asked: &JudgeOptions,
    ) -> Result<Judging, ConfigError> {
        let judged = RunResult::load(folder)?;
        let Some(judged_agent) = &judged.agent else {
            return Err(refuse("this run", "it is of a command, and has no transcript"));
        };
        if judged.status == Status::Infrastructure {
            return Err(refuse(
                "this run",
                "it ended as infrastructure, which says nothing of the agent: run it again",
            ));
        }
        [&asked.gateway.script, &asked.gateway.replay]
            .into_iter()
            .flatten()
            .try_for_each(|file| check_is_not_the_runs(file, &judged))?;
        let agent = asked.agent.as_deref().map(|name| self.agent(name)).transpose()?;
        let mut options = asked.for_run(self, &judged, agent)?;
        options.out.get_or_insert_with(|| folder.join(JUDGES).join(RunResult::begin().run_id));
        let (scrubber, outlet) = self.channels(&options)?;
        let task = asked
            .task
            .clone()
            .map_or_else(|| text::read_file(&folder.join(PROMPT), MAX_TASK_BYTES), Ok)?;
        let (prompt, shortened) =
            evidence::gather(folder, &judged, task, asked.evidence_bytes()?, &scrubber)?;

        let (runner, is_veiled) = (
            self.clone().with_defaults(RunOptions::default()),
            options.telemetry.redact == Some(true),
        );
        let system = |has_files| scrubber.with(&[]).text(&rubric.system_prompt(has_files));
        let mut warnings = Vec::new();
        let run = match agent {
            Some(agent) => {
                let Produced { workspace, exhibit, warnings: of_files } =
                    produced::find(folder, &judged, asked.workspace.clone())?;
                warnings.extend(of_files.iter().map(|it| scrubber.text(it)));
                options.agent.system_prompt = Some(system(workspace != Workspace::None));
                (options.workspace, options.exhibit) = (Some(workspace), Some(exhibit));
                runner.run(
                    agent,
                    Task { verdict_schema: Some(rubric.schema()), ..Task::new(prompt) },
                    options,
                )?
            }
            None => {
                let model =
                    options.agent.model.clone().ok_or_else(|| {
                        refuse("this run's model", "it is not known: pass --model")
                    })?;
                let (dialect, prefers_litellm) = asked.route(&model, self.agent(judged_agent).ok());
                let (system, schema) = (system(false), rubric.schema());
                runner.ask(
                    Question {
                        dialect,
                        prefers_litellm,
                        model,
                        system,
                        prompt,
                        images: Vec::new(),
                        tool: VERDICT_TOOL,
                        schema,
                    },
                    options,
                )?
            }
        };
        Ok(Judging { run, rubric: rubric.clone(), judged, shortened, outlet, is_veiled, warnings })
    }
}

/// A judge at work: a stream of messages, and then a judgment. Dropping it cancels the judge.
#[must_use = "dropping it cancels the judge"]
pub struct Judging {
    run: Run,
    rubric: Rubric,
    judged: RunResult,
    shortened: Option<Shortening>,
    outlet: Option<Outlet>,
    is_veiled: bool,
    warnings: Vec<String>,
}

impl Judging {
    /// The judge's next message, or `None` when it is done. Safe to cancel.
    pub async fn next(&mut self) -> Option<Message> {
        self.run.next().await
    }

    /// Stops the judge, from here or elsewhere.
    pub fn canceller(&self) -> Canceller {
        self.run.canceller()
    }

    /// Waits for the end, checks the verdict and saves it. With telemetry, its scores are queued for the run's trace.
    pub async fn finish(self) -> Judgment {
        let Self { run, rubric, judged, shortened, outlet, is_veiled, warnings } = self;
        let mut judge = run.finish().await;
        judge.warnings.extend(warnings);
        let answer = judge.report.structured_output.as_ref();
        let checked = match (&judge.error, answer) {
            (Some(error), _) => Err(JudgeError::Unfinished(error.message.clone())),
            (None, None) => Err(JudgeError::Invalid(
                "the judge answered in prose, and gave no structured verdict".into(),
            )),
            (None, Some(answer)) => rubric.check(answer).map_err(JudgeError::Invalid),
        };
        let raw = answer.map(ToString::to_string).or(judge.report.output.clone());
        if let (Some(outlet), Ok(Verdict { scores, reasoning })) = (outlet, &checked) {
            let comment = Some(if is_veiled { MARK.into() } else { reasoning.clone() });
            let scores = scores.iter().map(|(name, &value)| Score {
                name: name.clone(),
                value,
                comment: comment.clone(),
            });
            outlet.post(
                &judged,
                scores.collect(),
                Some(judge.report.resolved_model.as_deref().unwrap_or("judge")),
            );
            judge.warnings.extend(
                judged
                    .trace_id
                    .is_none()
                    .then(|| "the run has no trace, so its scores were not posted".into()),
            );
        }
        let outcome = checked.map_or_else(|error| Outcome::Error { error }, Outcome::Verdict);
        let mut judgment = Judgment {
            schema_version: SCHEMA_VERSION,
            run_id: judged.run_id,
            outcome,
            raw,
            shortened,
            judge,
        };
        let saved: io::Result<()> = judgment
            .judge
            .run_dir
            .iter()
            .try_for_each(|folder| run_folder::save(folder, VERDICT, &judgment));
        judgment
            .judge
            .warnings
            .extend(saved.err().map(|error| format!("cannot save {VERDICT}: {error}")));
        judgment
    }
}

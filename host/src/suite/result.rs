//! What came of a trial, and of a suite. A figure that is not known is absent, never zero.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Status;
use crate::message::TokenUsage;

/// One attempt at one case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "trial")]
#[non_exhaustive]
pub struct Trial {
    /// The case's name.
    pub case: String,
    /// Counted from 1.
    pub attempt: u32,
    /// How it counts.
    pub outcome: Outcome,
    /// How the agent's run ended.
    pub status: Status,
    /// Why it did not pass.
    pub reason: Option<String>,
    /// What each judge said. One that did not apply is absent.
    pub judges: BTreeMap<String, Scored>,
    /// What the agent cost, in US dollars.
    pub cost_usd: Option<f64>,
    /// What its judges did.
    pub judge_cost_usd: Option<f64>,
    /// The agent's tokens.
    pub token_usage: Option<TokenUsage>,
    /// The agent's time, with its sandbox.
    pub duration_s: f64,
}

impl Trial {
    /// Its folder under `cases`: the case's name, and from the second attempt on `@` and the number.
    pub fn key(&self) -> String {
        super::store::key(&self.case, self.attempt)
    }
}

/// How a trial, a gate or a suite came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// For a trial: the agent succeeded, and no judge said false.
    Pass,
    /// The infrastructure or a judge failed, and left it undecided. It says nothing of the agent.
    Error,
    /// It did not pass, whatever else went wrong.
    Fail,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What one judge said of one trial: a value, or else an error.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scored {
    /// Its value.
    pub value: Option<Mark>,
    /// Its reasons.
    pub rationale: String,
    /// `builtin`, `check`, `code`, `llm` or `command`.
    pub judge_type: String,
    /// Why it has no value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A judge's value.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Mark {
    /// Pass or fail.
    Passed(bool),
    /// A number.
    Score(f64),
}

/// A suite's run, over all of its legs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "suite_result")]
#[non_exhaustive]
pub struct SuiteResult {
    /// [`SCHEMA_VERSION`](crate::result::SCHEMA_VERSION) when it was written.
    pub schema_version: u32,
    /// The suite's name.
    pub name: String,
    /// Its folder.
    pub run_dir: PathBuf,
    /// The agent.
    pub agent: String,
    /// The model that was asked for.
    pub model: Option<String>,
    /// The verdict.
    pub outcome: Outcome,
    /// What decided it.
    pub gates: Vec<Gate>,
    /// Absent where no judge said pass or fail.
    pub pass_rate: Option<PassRate>,
    /// Each judge's figures.
    pub judges: BTreeMap<String, JudgeSummary>,
    /// The keys of the trials that never ended, since the run was stopped.
    pub missing_trials: Vec<String>,
    /// What the agent cost in the trials below.
    pub cost_usd: Option<f64>,
    /// What their judges did.
    pub judge_cost_usd: Option<f64>,
    /// What is known to have been spent on attempts that were cut short or run again.
    pub discarded_cost_usd: f64,
    /// The agent's tokens in the trials below.
    pub token_usage: Option<TokenUsage>,
    /// How long this leg took.
    pub duration_s: f64,
    /// Things to know.
    pub warnings: Vec<String>,
    /// By case and attempt.
    pub trials: Vec<Trial>,
}

/// One condition of the verdict.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gate {
    /// Such as `correct.min_pass_rate`.
    pub name: String,
    /// Whether it holds.
    pub outcome: Outcome,
    /// The figure against its limit.
    pub detail: String,
}

/// Of the trials that passed or failed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PassRate {
    /// From 0 to 1.
    pub rate: f64,
    /// Wilson's 95% interval. Its sample is the cases, since trials of one case are not independent.
    pub interval: [f64; 2],
    /// The trials of each case.
    pub k: u32,
    /// The share of cases with a trial that passed, of those with no error.
    pub pass_at_k: Option<f64>,
    /// The share whose trials all did.
    pub pass_all_k: Option<f64>,
}

/// One judge over all trials.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JudgeSummary {
    /// Of its values, where a pass is 1.
    pub mean: Option<f64>,
    /// The same, if they are all pass or fail.
    pub pass_rate: Option<f64>,
    /// The trials that it gave a value.
    pub scored_cases: usize,
    /// Those where it failed.
    pub errored_cases: usize,
}

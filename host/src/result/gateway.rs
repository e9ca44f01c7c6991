//! What the gateway saw of a run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::TokenUsage;

/// The meter's account of every model call that left the sandbox, whoever made it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Spending {
    /// The model replies, subagents' included. Absent if the run had no model.
    pub num_turns: Option<u64>,
    /// The tokens of every model. Absent if the run had no model.
    pub token_usage: Option<TokenUsage>,
    /// The cost in US dollars. Absent if a price is unknown, or a script or a recording answered.
    pub cost_usd: Option<f64>,
    /// Whether any call was cut short or gave no usage, so that its share was estimated.
    pub is_estimate: bool,
    /// Whether these figures are the agent's own account, since the gateway saw no call.
    pub is_self_reported: bool,
    /// Every model that was charged for.
    pub models_used: Vec<String>,
    /// Tokens and cost, by model.
    pub per_model_usage: BTreeMap<String, ModelUsage>,
    /// Replies, by model.
    pub per_model_turns: BTreeMap<String, u64>,
}

/// One model's share of a run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ModelUsage {
    /// Its tokens.
    #[serde(flatten)]
    pub tokens: TokenUsage,
    /// Its cost in US dollars, where that is known.
    pub cost_usd: Option<f64>,
    /// Whether any of its calls was estimated.
    pub is_estimate: bool,
}

/// What the gateway allowed and refused.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GatewayReport {
    /// The budget that was in force, in US dollars.
    pub budget_usd: Option<f64>,
    /// The models that it could not count, for lack of a price.
    pub unpriced_models: Vec<String>,
    /// The first 50 hosts that the proxy refused.
    pub refused_hosts: Vec<RefusedHost>,
    /// How the run kept to its recording, if one answered.
    pub replay: Option<ReplayReport>,
}

/// A host that the proxy refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedHost {
    /// As `HOST:PORT`.
    pub host: String,
    /// How often it was asked for.
    pub count: u64,
    /// The flag that would allow it.
    pub allow_with: String,
}

/// How a run kept to its recording.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReplayReport {
    /// The calls in the recording.
    pub recorded_calls: usize,
    /// Those that the run made.
    pub replayed_calls: usize,
    /// The first 100 tool results that were not as recorded.
    pub drift: Vec<Drift>,
}

/// A tool's result that differs from the recorded one, from shortly before the difference.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The index of the recorded call that carried it.
    pub call: usize,
    /// As it was.
    pub recorded: String,
    /// As it is.
    pub now: String,
}

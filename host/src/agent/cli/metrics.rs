//! `metrics.json`: a command's own account of what it spent. Every field is optional.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::message::TokenUsage;
use crate::result::{ModelUsage, Spending};

#[derive(Deserialize)]
pub(super) struct Metrics {
    token_usage: Option<Usage>,
    cost_usd: Option<f64>,
    num_turns: Option<u64>,
    pub(super) model: Option<String>,
    models_used: Option<Vec<String>>,
    per_model_usage: Option<BTreeMap<String, Usage>>,
    per_model_turns: Option<BTreeMap<String, u64>>,
}

#[derive(Deserialize, Clone, Copy)]
struct Usage {
    input: Option<u64>,
    output: Option<u64>,
    cache_read: Option<u64>,
    #[serde(alias = "cache_create")]
    cache_write: Option<u64>,
    cost_usd: Option<f64>,
}

impl Usage {
    fn tokens(self) -> TokenUsage {
        let [input, output, cache_read, cache_write] =
            [self.input, self.output, self.cache_read, self.cache_write]
                .map(Option::unwrap_or_default);
        TokenUsage { input, output, cache_read, cache_write }
    }
}

impl Metrics {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let metrics: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| error.to_string())?;
        let costs = metrics.per_model_usage.iter().flatten().map(|(_, usage)| usage.cost_usd);
        if costs.chain([metrics.cost_usd]).flatten().any(|usd| usd < 0.0) {
            return Err("a cost is below 0".into());
        }
        if metrics.token_usage.is_some_and(|it| it.input.or(it.output).is_none()) {
            return Err("token_usage has neither input nor output".into());
        }
        Ok(metrics)
    }

    pub(super) fn spending(&self) -> Spending {
        let by_model = |(model, usage): (&String, &Usage)| {
            (
                model.clone(),
                ModelUsage { tokens: usage.tokens(), cost_usd: usage.cost_usd, is_estimate: false },
            )
        };
        Spending {
            num_turns: self.num_turns,
            token_usage: self.token_usage.map(Usage::tokens),
            cost_usd: self.cost_usd,
            models_used: self
                .models_used
                .clone()
                .unwrap_or_else(|| self.model.iter().cloned().collect()),
            per_model_usage: self.per_model_usage.iter().flatten().map(by_model).collect(),
            per_model_turns: self.per_model_turns.clone().unwrap_or_default(),
            ..Spending::default()
        }
    }
}

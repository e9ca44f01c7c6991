//! What pi must be told of its model. Each name is also taken as pi itself spells it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::agent::{AgentOptions, refuse};
use crate::{ConfigError, Price, Rates};

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    #[serde(alias = "contextWindow")]
    context_window: Option<std::num::NonZeroU64>,
    #[serde(alias = "maxTokens")]
    max_tokens: Option<std::num::NonZeroU64>,
    reasoning: Option<bool>,
    input: Option<Vec<Modality>>,
    cost: Option<Cost>,
}

#[derive(Deserialize, Serialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Modality {
    Text,
    Image,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(deny_unknown_fields)]
struct Cost {
    input: f64,
    output: f64,
    #[serde(alias = "cacheRead")]
    cache_read: Option<f64>,
    #[serde(alias = "cacheWrite")]
    cache_write: Option<f64>,
}

impl Settings {
    pub(super) fn read(options: &AgentOptions) -> Result<Self, ConfigError> {
        let mut settings: Self = options.settings()?;
        let is_negative = |Rates { input, output, cache_read, cache_write }| {
            [input, output, cache_read, cache_write].iter().any(|&it| it < 0.0)
        };
        let fault = if settings.price("").is_some_and(|price| is_negative(price.rates)) {
            "a cost cannot be below 0"
        } else if settings.input.as_ref().is_some_and(|input| !input.contains(&Modality::Text)) {
            "input must include text"
        } else if options.effort.is_some() && !*settings.reasoning.get_or_insert(true) {
            "--effort needs reasoning"
        } else {
            return Ok(settings);
        };
        Err(refuse("--agent-setting", fault))
    }

    /// The model's entry in `models.json`.
    pub(super) fn declare(&self, model: &str) -> Value {
        json!({
            "id": model,
            "contextWindow": self.context_window.map_or(128_000, u64::from),
            "maxTokens": self.max_tokens.map_or(8192, u64::from),
            "reasoning": self.reasoning.unwrap_or(false),
            "input": self.input.as_deref().unwrap_or(&[Modality::Text]),
        })
    }

    pub(super) fn price(&self, model: &str) -> Option<Price> {
        let Cost { input, output, cache_read, cache_write } = self.cost?;
        let rates = Rates {
            input,
            output,
            cache_read: cache_read.unwrap_or(input),
            cache_write: cache_write.unwrap_or(input),
        };
        Some(Price { model: model.into(), rates })
    }
}

//! What a run may spend and reach. Each field is a flag and a key of `cofferdam.toml`.

use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{AllowedHost, Pool, Price};
use crate::Limit;
use crate::value::text_or_number;

const DEFAULT_BUDGET: Usd = Usd(20.0);

/// An amount of US dollars. As text it may start with `$`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Usd(pub f64);

impl FromStr for Usd {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim()
            .trim_start_matches('$')
            .parse()
            .map(Self)
            .map_err(|_| "expected US dollars, such as 2.50")
    }
}

/// The budget, the hosts and what answers in the model's place. A field that is `None` has its default.
#[derive(Debug, Clone, Default, PartialEq, Args, Deserialize, JsonSchema)]
#[command(next_help_heading = "Gateway", about = None, long_about = None)]
#[serde(default)]
#[non_exhaustive]
pub struct GatewayOptions {
    /// The most to spend on models, in US dollars, or none (default: 20)
    #[arg(long, value_name = "USD")]
    #[schemars(schema_with = "text_or_number")]
    pub budget: Option<Limit<Usd>>,
    /// The most tokens of all kinds, over all calls (default: none)
    #[arg(long, value_name = "N")]
    #[schemars(schema_with = "text_or_number")]
    pub max_tokens: Option<Limit<u64>>,
    /// The most model replies, subagents' included (default: none)
    #[arg(long, value_name = "N")]
    #[schemars(schema_with = "text_or_number")]
    pub max_turns: Option<Limit<u64>>,
    /// A model's price for a million tokens: input, output, and perhaps cache reads and writes. Repeatable
    #[arg(long = "price", value_name = "MODEL=IN,OUT")]
    #[schemars(with = "Option<Vec<String>>")]
    pub prices: Option<Vec<Price>>,
    /// Let the sandbox reach a host, *.suffix or a preset such as @pypi, through a proxy. Repeatable
    #[arg(long = "allow-host", value_name = "HOST[:PORT]")]
    #[schemars(with = "Option<Vec<String>>")]
    pub allow_hosts: Option<Vec<AllowedHost>>,
    /// The same, for setup commands alone. Repeatable
    #[arg(long = "setup-allow-host", value_name = "HOST[:PORT]")]
    #[schemars(with = "Option<Vec<String>>")]
    pub setup_allow_hosts: Option<Vec<AllowedHost>>,
    /// Let requests use a tool or field that acts at the provider, such as web_search. Repeatable
    #[arg(long = "allow-provider-feature", value_name = "NAME")]
    pub allow_provider_features: Option<Vec<String>>,
    /// OpenRouter's routing settings, added to each request as its `provider`
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    pub openrouter_routing: Option<Map<String, Value>>,
    /// Answer from this file of replies in the model's place. Needs no key
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// Save the model's replies in this file, for --replay
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Answer from this recording in the model's place. Needs no key
    #[arg(long, value_name = "FILE")]
    pub replay: Option<PathBuf>,
    /// Set in a suite.
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) pool: Option<Pool>,
}

impl GatewayOptions {
    /// These options, with `defaults` for what they leave open. A list replaces a list.
    #[must_use]
    pub fn over(self, defaults: &Self) -> Self {
        let mut defaults = defaults.clone();
        if self.replay.is_some() {
            (defaults.script, defaults.record) = (None, None);
        }
        defaults.replay.take_if(|_| self.script.is_some() || self.record.is_some());
        Self {
            budget: self.budget.or(defaults.budget),
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            max_turns: self.max_turns.or(defaults.max_turns),
            prices: self.prices.or(defaults.prices),
            allow_hosts: self.allow_hosts.or(defaults.allow_hosts),
            setup_allow_hosts: self.setup_allow_hosts.or(defaults.setup_allow_hosts),
            allow_provider_features: self
                .allow_provider_features
                .or(defaults.allow_provider_features),
            openrouter_routing: self.openrouter_routing.or(defaults.openrouter_routing),
            script: self.script.or(defaults.script),
            record: self.record.or(defaults.record),
            replay: self.replay.or(defaults.replay),
            pool: self.pool,
        }
    }

    pub(crate) fn budget_usd(&self) -> Option<f64> {
        self.budget.map_or(Some(DEFAULT_BUDGET), Limit::amount).map(|usd| usd.0)
    }

    /// Whether the user set one, for the run or for its suite.
    pub(crate) fn asks_for_budget(&self) -> bool {
        matches!(self.budget, Some(Limit::At(_)))
            || self.pool.as_ref().is_some_and(Pool::has_budget)
    }

    pub(crate) fn names_hosts(&self) -> bool {
        self.allow_hosts.iter().chain(&self.setup_allow_hosts).any(|hosts| !hosts.is_empty())
    }
}

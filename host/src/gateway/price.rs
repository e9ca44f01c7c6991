//! What one call costs: by the user's prices, else by the `genai-prices` table.

use std::str::FromStr;

use genai_prices::{PriceRequest, Usage, UsageKey};

use super::call::OPENROUTER_SCHEME;
use super::dialect::Used;
use crate::value::as_in_flags;

/// The agents' own models that are newer than the table, from a later release of the same data.
const NEWER_THAN_THE_TABLE: [(&str, Rates); 6] = [
    ("claude-fable-5-2", Rates { input: 8.0, output: 40.0, cache_read: 0.2, cache_write: 10.0 }),
    ("claude-opus-5-6", Rates { input: 4.0, output: 20.0, cache_read: 0.2, cache_write: 5.0 }),
    ("claude-sonnet-5-6", Rates { input: 2.0, output: 10.0, cache_read: 0.1, cache_write: 2.5 }),
    ("gpt-6.2-astra", Rates { input: 8.0, output: 40.0, cache_read: 0.4, cache_write: 10.0 }),
    ("gpt-6.2-sol", Rates { input: 2.0, output: 10.0, cache_read: 0.1, cache_write: 2.5 }),
    ("gpt-6.3-astra", Rates { input: 8.0, output: 40.0, cache_read: 0.4, cache_write: 10.0 }),
];

/// Past this much input, those of OpenAI cost twice as much for it and half as much again for output.
const LONG_REQUEST_TOKENS: u64 = 272_000;

/// A write that lasts an hour costs twice the input, where the usual one costs 1.25 times.
const LONG_WRITE_FACTOR: f64 = 1.6;

/// Anthropic's fee for one search, with any model.
const WEB_SEARCH_USD: f64 = 0.01;

/// A model's price. As text it is `MODEL=INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Price {
    /// The model, as a request or a reply names it.
    pub model: String,
    /// What its tokens cost.
    pub rates: Rates,
}

/// US dollars for a million tokens of each kind.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "they are the kinds of `TokenUsage`")]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

as_in_flags!(text: Price);

impl FromStr for Price {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "expected MODEL=INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]], in US dollars for a million tokens";
        let (model, rates) =
            text.rsplit_once('=').filter(|it| !it.0.trim().is_empty()).ok_or(SHAPE)?;
        let rate = |text: &str| {
            text.trim().trim_start_matches('$').parse().ok().filter(|it| (0.0..1e9).contains(it))
        };
        let rates = match rates.split(',').map(rate).collect::<Option<Vec<f64>>>().ok_or(SHAPE)?[..]
        {
            [input, output] => Rates { input, output, cache_read: input, cache_write: input },
            [input, output, cache_read] => Rates { input, output, cache_read, cache_write: input },
            [input, output, cache_read, cache_write] => {
                Rates { input, output, cache_read, cache_write }
            }
            _ => return Err(SHAPE),
        };
        Ok(Self { model: model.trim().into(), rates })
    }
}

impl Rates {
    /// Assumed for a name with no price, whose reply may yet give one.
    pub(super) const DEAREST: Self =
        Self { input: 30.0, output: 180.0, cache_read: 30.0, cache_write: 30.0 };

    /// The usual proportions, by which one call's cost tells of another's.
    pub(super) const TYPICAL: Self =
        Self { input: 1.0, output: 5.0, cache_read: 0.1, cache_write: 1.25 };

    pub(super) fn cost(self, used: &Used) -> f64 {
        let (tokens, long) = (used.tokens, used.long_cache_write.min(used.tokens.cache_write));
        let parts = [
            (tokens.input, self.input),
            (tokens.output, self.output),
            (tokens.cache_read, self.cache_read),
            (tokens.cache_write - long, self.cache_write),
            (long, self.cache_write * LONG_WRITE_FACTOR),
        ];
        parts.into_iter().map(|(tokens, rate)| tokens as f64 * rate).sum::<f64>() / 1e6
            + used.web_searches as f64 * WEB_SEARCH_USD
    }
}

#[derive(Clone, Default)]
pub(super) struct Prices(pub(super) Vec<Price>);

impl Prices {
    /// Reading the table takes some tens of milliseconds, which no request should wait for.
    pub(super) fn load_table() {
        let _ = genai_prices::Calculator::bundled();
    }

    /// `names` are the model's, from the most exact to the least.
    pub(super) fn cost(&self, names: &[&str], used: &Used) -> Option<f64> {
        let listed = || names.iter().find_map(|name| listed(plain(name), used));
        self.own(names).map(|price| price.rates.cost(used)).or_else(listed)
    }

    pub(super) fn own(&self, names: &[&str]) -> Option<&Price> {
        let is = |name: &str, model: &str| {
            plain(name)
                .trim_start_matches(OPENROUTER_SCHEME)
                .eq_ignore_ascii_case(model.trim_start_matches(OPENROUTER_SCHEME))
        };
        names.iter().rev().find_map(|name| self.0.iter().rfind(|price| is(name, &price.model)))
    }

    pub(super) fn knows(&self, model: &str) -> bool {
        self.cost(&[model], &Used::default()).is_some()
    }
}

/// Claude Code's mark for a long context is no part of the name.
fn plain(name: &str) -> &str {
    name.split('[').next().unwrap_or(name)
}

fn listed(name: &str, used: &Used) -> Option<f64> {
    let tokens = used.tokens;
    let counts = [
        (UsageKey::INPUT_TOKENS, tokens.total() - tokens.output),
        (UsageKey::OUTPUT_TOKENS, tokens.output),
        (UsageKey::CACHE_READ_TOKENS, tokens.cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, tokens.cache_write),
        (UsageKey::CACHE_WRITE_1H_TOKENS, used.long_cache_write.min(tokens.cache_write)),
        (UsageKey::WEB_SEARCHES, used.web_searches),
    ];
    let usage: Usage = counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(key, count)| (key, count as f64))
        .collect();
    let ask = |provider: Option<&str>, model: &str| {
        let mut request = PriceRequest::new(model, &usage);
        request.provider_id = provider;
        request.price_context.extend(
            used.tier
                .iter()
                .flat_map(|tier| ["service_tier", "speed"].map(|key| (key, tier.as_str()))),
        );
        genai_prices::calculate(&request).ok().map(|price| price.total_price)
    };
    if let Some(model) = name.strip_prefix(OPENROUTER_SCHEME) {
        return ask(Some("openrouter"), model);
    }
    // LiteLLM and OpenRouter put the maker or the cloud first.
    let (maker, bare) =
        name.rsplit_once('/').map_or((None, name), |(maker, bare)| (Some(maker), bare));
    let newer = || {
        let (_, Rates { input, output, cache_read, cache_write }) =
            *NEWER_THAN_THE_TABLE.iter().find(|it| it.0 == bare)?;
        let is_long =
            bare.starts_with("gpt") && tokens.total() - tokens.output > LONG_REQUEST_TOKENS;
        let (more_in, more_out) = if is_long { (2.0, 1.5) } else { (1.0, 1.0) };
        let [input, cache_read, cache_write] =
            [input, cache_read, cache_write].map(|rate| rate * more_in);
        Some(Rates { input, output: output * more_out, cache_read, cache_write }.cost(used))
    };
    maker.and_then(|maker| ask(Some(maker), bare)).or_else(|| ask(None, bare)).or_else(newer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::TokenUsage;

    fn cost(prices: &[&str], model: &str, [input, cache_read, output]: [u64; 3]) -> Option<String> {
        let used = Used {
            tokens: TokenUsage { input, output, cache_read, cache_write: 0 },
            ..Used::default()
        };
        Prices(prices.iter().map(|it| it.parse().unwrap()).collect())
            .cost(&[model], &used)
            .map(|it| format!("{it:.5}"))
    }

    #[test]
    fn the_table_prices_cached_and_long_requests_and_the_user_goes_over_it() {
        assert_eq!(cost(&[], "claude-sonnet-4-5[1m]", [400, 600, 50]).unwrap(), "0.00213");
        assert_eq!(cost(&[], "openai/gpt-5.4", [400, 600, 50]).unwrap(), "0.00190");
        assert_eq!(cost(&[], "gpt-5.4", [300_000, 0, 1000]).unwrap(), "1.52250");
        assert_eq!(cost(&["GPT-5.4 = 10, $20, 1"], "gpt-5.4", [400, 600, 50]).unwrap(), "0.00560");
        assert_eq!(cost(&[], "gpt-6.3-astra", [300_000, 0, 1000]).unwrap(), "4.86000");
        assert_eq!(cost(&[], "my-alias", [1, 1, 1]), None);
    }

    #[test]
    fn a_price_is_added_only_until_the_table_has_it() {
        for (model, _) in NEWER_THAN_THE_TABLE {
            assert!(
                genai_prices::calculate(&PriceRequest::new(model, &Usage::new())).is_err(),
                "{model}"
            );
        }
    }
}

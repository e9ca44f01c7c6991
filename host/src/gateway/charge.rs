//! What one call is charged: by the provider's own account where there is one, else by estimate.

use std::time::{Instant, SystemTime};

use serde_json::Value;

use super::Shared;
use super::call::{Call, tokens_in};
use super::dialect::{Dialect, Step, Used};
use super::meter::Charge;
use super::price::Rates;
use super::reply::Answer;
use super::tap::Tapped;
use crate::message::TokenUsage;
use crate::telemetry::ModelCall;
use crate::text;

/// How fast a model is taken to write, since it may think where a stream shows nothing.
const UNSEEN_TOKENS_PER_S: u64 = 50;

/// What is kept of a call once its body has gone.
pub(super) struct Sent {
    pub(super) dialect: Dialect,
    pub(super) model: String,
    pub(super) began: Instant,
    pub(super) hides_usage: bool,
    /// The subagent that it is for, which Codex names.
    thread: Option<String>,
    /// Its place among the main agent's, once it is being answered.
    number: Option<u64>,
    bytes: u64,
    most_output: u64,
    is_stream: bool,
}

impl Sent {
    pub(super) fn new(call: &Call) -> Self {
        Self {
            dialect: call.route.dialect,
            model: call.model().into(),
            began: Instant::now(),
            hides_usage: call.hides_usage,
            thread: call
                .headers
                .get("x-openai-subagent")
                .and(call.headers.get("thread-id"))
                .map(|it| format!("{it:?}")),
            number: None,
            bytes: call.bytes,
            most_output: call.most_output(),
            is_stream: call.is_stream(),
        }
    }

    pub(super) fn charge(
        &self,
        shared: &Shared,
        tapped: &Tapped,
        answer: Option<&Answer>,
    ) -> Charge {
        let (used, is_guess) = self.used(tapped);
        // LiteLLM's reply has the alias, and its headers the model.
        let header = |name| answer?.headers.get(name)?.to_str().ok();
        let replied = tapped.reply["model"].as_str().filter(|model| !model.is_empty());
        let names: Vec<_> = [header("x-litellm-model-name"), replied, Some(&self.model)]
            .into_iter()
            .flatten()
            .collect();
        let listed = |used: &Used| shared.plan.prices.cost(&names, used);

        // It says 0 for a model that it has no price for, and a stream's headers come too early.
        let is_litellm = answer
            .iter()
            .flat_map(|it| it.headers.keys())
            .any(|name| name.as_str().starts_with("x-litellm-"));
        let in_header =
            || header("x-litellm-response-cost").filter(|_| !self.is_stream)?.parse().ok();
        let is_credible =
            |&usd: &f64| usd.is_finite() && (usd > 0.0 || (usd == 0.0 && !is_litellm));
        let reported = used
            .cost_usd
            .or_else(in_header)
            .filter(|usd| is_credible(usd) && !is_guess)
            .or(answer.and_then(|it| it.recorded_usd));

        let known = reported.or_else(|| listed(&used));
        let misses_tier = reported.is_none()
            && used.tier.is_some()
            && known == listed(&Used { tier: None, ..used.clone() });
        let mut record = shared.record();
        record.has_used_own_price |= shared.plan.prices.own(&names).is_some();
        if let Some(usd) = known.filter(|_| !is_guess) {
            record.priced(&self.model, usd / Rates::TYPICAL.cost(&used));
        }
        let cost_usd =
            known.or_else(|| Some(record.dearness(&self.model)? * Rates::TYPICAL.cost(&used)));
        // Only a whole reply shows that a model has no price.
        let may_have_price = tapped.step != Step::Whole && !record.unpriced.contains(&self.model);
        drop(record);
        if cost_usd.is_none() && !may_have_price {
            shared.unpriced(&self.model);
        }
        Charge {
            model: text::one_line(
                &shared.plan.keys.all.with(&[]).text(replied.unwrap_or(&self.model)),
                256,
            ),
            tokens: used.tokens,
            cost_usd,
            counted_usd: cost_usd.unwrap_or(if may_have_price {
                Rates::DEAREST.cost(&used)
            } else {
                0.0
            }),
            is_estimate: is_guess || (cost_usd.is_some() && (known.is_none() || misses_tier)),
        }
    }

    pub(super) fn answering(&mut self, shared: &Shared) {
        self.number = self.thread.is_none().then(|| shared.trace.answering()).flatten();
    }

    /// Tells the trace of the call, now that it is over. A fault is its kind and its words.
    pub(super) fn trace(
        &self,
        shared: &Shared,
        reply: &Value,
        charge: Option<&Charge>,
        fault: Option<(String, &str)>,
    ) {
        if !shared.trace.is_on() {
            return;
        }
        let (now, shown) =
            (SystemTime::now(), |text: &str| text::one_line(&shared.plan.keys.all.text(text), 300));
        shared.trace.call(ModelCall {
            number: self.number,
            time: now - self.began.elapsed()..now,
            provider: if self.dialect == Dialect::Messages { "anthropic" } else { "openai" },
            requested: shown(&self.model),
            model: charge.map(|it| it.model.clone()),
            reply_id: reply["id"].as_str().map(shown),
            finish_reason: self.dialect.stop_reason(reply).map(shown),
            tokens: charge.map(|it| it.tokens),
            cost_usd: charge.and_then(|it| it.cost_usd).filter(|_| shared.plan.upstream.spends()),
            is_estimate: charge.is_some_and(|it| it.is_estimate),
            fault: fault.map(|(kind, said)| (kind, shown(said))),
            thread: self.thread.clone(),
        });
    }

    /// With whether any of it is a guess.
    fn used(&self, Tapped { reply, step, written_bytes }: &Tapped) -> (Used, bool) {
        let is_whole = *step == Step::Whole;
        let mut used = match self.dialect.used(reply) {
            Some(used) if is_whole => return (used, false),
            Some(used) if used.tokens.total() > 0 => used,
            _ => Used {
                tokens: TokenUsage { input: tokens_in(self.bytes), ..TokenUsage::default() },
                ..Used::default()
            },
        };
        let unseen =
            if is_whole { 0 } else { self.began.elapsed().as_secs() * UNSEEN_TOKENS_PER_S };
        used.tokens.output =
            used.tokens.output.max(tokens_in(*written_bytes).max(unseen).min(self.most_output));
        (used, true)
    }
}

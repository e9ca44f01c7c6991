//! The most that a call can use, as far as that is known before it goes.

use super::Shared;
use super::call::Call;
use super::dialect::Used;
use super::meter::Bound;
use super::plan::no_price;
use super::price::Rates;
use crate::message::TokenUsage;
use crate::result::{ErrorKind, RunError};

/// A tier or a speed may multiply a price by this much.
const DEAREST_TIER: f64 = 6.0;

/// A proxy that reports costs may have sent the call somewhere dearer than the table knows.
const PROXY_MARGIN: f64 = 2.0;

/// The error is for a call that the user's own budget could not count.
pub(super) fn of(shared: &Shared, call: &Call, is_unbounded: bool) -> Result<Bound, RunError> {
    let (plan, model, input, output) =
        (&shared.plan, call.model(), call.most_input(), call.most_output());
    let used = |tokens: TokenUsage| Used {
        tokens,
        long_cache_write: tokens.cache_write,
        ..Used::default()
    };
    let fresh = used(TokenUsage { input, output, ..TokenUsage::default() });
    let written = used(TokenUsage { cache_write: input, output, ..TokenUsage::default() });
    let listed = plan.prices.cost(&[model], &fresh).zip(plan.prices.cost(&[model], &written));

    let may_report = plan.upstream.may_report_cost(call.route, model);
    let names_tier =
        ["service_tier", "speed", "inference_geo"].iter().any(|name| !call.body[name].is_null());
    let margin = if names_tier { DEAREST_TIER } else { 1.0 }
        * if may_report && plan.upstream.spends() { PROXY_MARGIN } else { 1.0 };
    let record = shared.record();
    let is_unpriced = record.unpriced.contains(model);
    let as_seen = record.dearness(model).filter(|_| may_report).unwrap_or(0.0)
        * Rates::TYPICAL.cost(&written);
    let usd = match listed {
        None if plan.is_budget_asked_for && (is_unpriced || !may_report) => {
            return Err(RunError::new(ErrorKind::Price, no_price(model)));
        }
        None if !plan.upstream.spends() || is_unpriced => 0.0,
        _ if is_unbounded => f64::INFINITY,
        None => Rates::DEAREST.cost(&fresh).max(as_seen),
        Some((fresh, written)) => (fresh.max(written) * margin).max(as_seen),
    };
    Ok(Bound { usd, tokens: if is_unbounded { f64::INFINITY } else { (input + output) as f64 } })
}

//! What the gateways of one suite have in common: its budget, and word of rate limits.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::meter::{Bound, Limits, Meter, Ticket};
use crate::result::{ErrorKind, RunError};

#[derive(Clone)]
pub(crate) struct Pool {
    budget_usd: Option<f64>,
    meter: Arc<Meter>,
    rate_limits: Arc<AtomicU64>,
}

impl Pool {
    pub(crate) fn new(budget_usd: Option<f64>) -> Self {
        let meter = Meter::new(Limits {
            usd: budget_usd,
            usd_option: "--budget",
            tokens: None,
            turns: None,
        });
        Self { budget_usd, meter, rate_limits: Arc::default() }
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.budget_usd.is_some()
    }

    /// Counts what earlier legs have spent.
    pub(crate) fn carry_over(&self, usd: f64) {
        self.meter.carry_over(usd);
    }

    /// Why nothing more may be spent, once that is so. It is no failure of the agent that meets it.
    pub(crate) fn exhaustion(&self) -> Option<RunError> {
        let limit = self.budget_usd.filter(|&limit| self.meter.spent_usd() >= limit)?;
        Some(RunError::new(
            ErrorKind::Cancelled,
            format_args!("the suite's budget of ${limit} is spent: raise --budget, and --resume"),
        ))
    }

    pub(super) async fn admit(&self, bound: Bound) -> Result<Ticket, RunError> {
        self.meter.admit(bound).await.map_err(|limit| self.exhaustion().unwrap_or(limit))
    }

    pub(super) fn note_rate_limit(&self) {
        self.rate_limits.fetch_add(1, Ordering::Relaxed);
    }

    /// How many calls a provider has turned away so far.
    pub(crate) fn rate_limits(&self) -> u64 {
        self.rate_limits.load(Ordering::Relaxed)
    }
}

/// Without its budget, which a resumed suite may raise.
impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pool")
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.meter, &other.meter)
    }
}

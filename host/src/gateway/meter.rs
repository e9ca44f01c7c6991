//! What a run has used, and whether it may make another call.
//!
//! A call goes when the limits would still have room after the most that all those in flight can
//! use. So only the last call to go can pass a limit, and a lone one goes while anything is left.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use crate::message::TokenUsage;
use crate::result::{ErrorKind, ModelUsage, RunError, Spending};

/// Further models are counted together, since the sandbox chooses their names.
const MAX_MODELS: usize = 100;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) usd: Option<f64>,
    /// What sets it.
    pub(super) usd_option: &'static str,
    pub(super) tokens: Option<u64>,
    pub(super) turns: Option<u64>,
}

/// The most that a call can use. Infinity where that is not known.
#[derive(Clone, Copy, Default)]
pub(super) struct Bound {
    pub(super) usd: f64,
    pub(super) tokens: f64,
}

/// What a call did use.
pub(super) struct Charge {
    pub(super) model: String,
    pub(super) tokens: TokenUsage,
    pub(super) cost_usd: Option<f64>,
    /// What the budget counts, which is a high guess where the cost is yet to be known.
    pub(super) counted_usd: f64,
    pub(super) is_estimate: bool,
}

#[derive(Default)]
struct Account {
    in_flight: HashMap<u64, Bound>,
    admitted: u64,
    usd: f64,
    tokens: u64,
    turns: u64,
    models: BTreeMap<String, (ModelUsage, u64)>,
}

pub(super) struct Meter {
    limits: Limits,
    account: watch::Sender<Account>,
    /// Calls wait in the order in which they came.
    queue: Mutex<()>,
}

/// A call in flight. Dropping it charges nothing.
pub(super) struct Ticket {
    meter: Arc<Meter>,
    number: u64,
    /// The same call at its suite's meter.
    pub(super) pooled: Option<Box<Ticket>>,
}

impl Meter {
    pub(super) fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, account: watch::Sender::default(), queue: Mutex::default() })
    }

    /// Waits until the call may go, or gives the limit that has been reached.
    pub(super) async fn admit(self: &Arc<Self>, bound: Bound) -> Result<Ticket, RunError> {
        let (_turn, mut account) = (self.queue.lock().await, self.account.subscribe());
        let can_tell =
            |account: &Account| account.in_flight.is_empty() || self.reached(account).is_none();
        let reached =
            account.wait_for(can_tell).await.ok().and_then(|account| self.reached(&account));
        if let Some(limit) = reached {
            return Err(limit);
        }
        let mut number = 0;
        self.account.send_modify(|account| {
            (account.admitted, number) = (account.admitted + 1, account.admitted);
            account.in_flight.insert(number, bound);
        });
        Ok(Ticket { meter: self.clone(), number, pooled: None })
    }

    /// The limit that would be reached if each call in flight used its most.
    fn reached(&self, account: &Account) -> Option<RunError> {
        let held = |part: fn(&Bound) -> f64| account.in_flight.values().map(part).sum::<f64>();
        let Limits { usd, usd_option, tokens, turns } = self.limits;
        let (kind, message) =
            if let Some(limit) = usd.filter(|&limit| account.usd + held(|it| it.usd) >= limit) {
                (
                    ErrorKind::Budget,
                    format!("the budget of ${limit} is spent; raise it with {usd_option}"),
                )
            } else if let Some(limit) =
                tokens.filter(|&limit| account.tokens as f64 + held(|it| it.tokens) >= limit as f64)
            {
                (
                    ErrorKind::Budget,
                    format!("the limit of {limit} tokens is reached; raise it with --max-tokens"),
                )
            } else {
                let limit = turns
                    .filter(|&limit| account.turns + account.in_flight.len() as u64 >= limit)?;
                (
                    ErrorKind::MaxTurns,
                    format!("the limit of {limit} turns is reached; raise it with --max-turns"),
                )
            };
        Some(RunError::new(kind, message))
    }

    pub(super) fn carry_over(&self, usd: f64) {
        self.account.send_modify(|account| account.usd += usd);
    }

    pub(super) fn spent_usd(&self) -> f64 {
        self.account.borrow().usd
    }

    pub(super) fn spending(&self) -> Spending {
        let account = self.account.borrow();
        let usages = || account.models.values().map(|(usage, _)| usage);
        Spending {
            num_turns: Some(account.turns),
            token_usage: Some(usages().fold(TokenUsage::default(), |sum, it| sum + it.tokens)),
            cost_usd: usages().all(|it| it.cost_usd.is_some()).then_some(account.usd),
            is_estimate: usages().any(|it| it.is_estimate),
            is_self_reported: false,
            models_used: account.models.keys().cloned().collect(),
            per_model_usage: account
                .models
                .iter()
                .map(|(model, (usage, _))| (model.clone(), *usage))
                .collect(),
            per_model_turns: account
                .models
                .iter()
                .map(|(model, (_, turns))| (model.clone(), *turns))
                .collect(),
        }
    }
}

impl Ticket {
    /// A reply that the provider broke off is paid for, and is no turn.
    pub(super) fn charge(mut self, charge: &Charge, is_turn: bool) {
        self.pooled.take().into_iter().for_each(|ticket| ticket.charge(charge, is_turn));
        self.meter.account.send_modify(|account| {
            account.usd += charge.counted_usd;
            account.tokens = account.tokens.saturating_add(charge.tokens.total());
            account.turns += u64::from(is_turn);
            let has_room =
                account.models.len() < MAX_MODELS || account.models.contains_key(&charge.model);
            let blank = ModelUsage {
                tokens: TokenUsage::default(),
                cost_usd: Some(0.0),
                is_estimate: false,
            };
            let (usage, turns) = account
                .models
                .entry(if has_room { charge.model.clone() } else { "others".into() })
                .or_insert((blank, 0));
            *turns += u64::from(is_turn);
            *usage = ModelUsage {
                tokens: usage.tokens + charge.tokens,
                cost_usd: usage.cost_usd.zip(charge.cost_usd).map(|(so_far, more)| so_far + more),
                is_estimate: usage.is_estimate || charge.is_estimate,
            };
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.meter.account.send_modify(|account| _ = account.in_flight.remove(&self.number));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn calls_go_together_while_the_budget_covers_them_and_then_one_at_a_time() {
        let meter =
            Meter::new(Limits { usd: Some(1.0), usd_option: "", tokens: None, turns: None });
        let ask = || meter.admit(Bound { usd: 0.4, tokens: 0.0 }).now_or_never();
        let cost = |usd| Charge {
            model: "m".into(),
            tokens: TokenUsage::default(),
            cost_usd: Some(usd),
            counted_usd: usd,
            is_estimate: false,
        };

        let first: Vec<_> = std::iter::from_fn(ask).map(Result::unwrap).collect();
        assert_eq!(first.len(), 3);
        first.into_iter().for_each(|ticket| ticket.charge(&cost(0.3), true));
        let lone = ask().unwrap().unwrap();
        assert!(ask().is_none());
        lone.charge(&cost(0.3), true);
        assert_eq!(ask().unwrap().err().unwrap().kind, ErrorKind::Budget);
    }
}

//! What all of one gateway's connections share, and what they note for the result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::audit::Audit;
use super::meter::{Bound, Meter, Ticket};
use super::plan::no_price;
use super::price::Prices;
use super::reply::{Response, refusal};
use super::{Outcome, Plan, server};
use crate::context::Context;
use crate::result::{ErrorKind, GatewayReport, RefusedHost, RunError, Spending};
use crate::run_folder::RunFolder;
use crate::telemetry::Trace;
use crate::{Progress, text};

/// Of each kind of note. The sandbox can cause any number, and the audit log has them all.
const MAX_NOTES: usize = 50;

const QUEUE_TICK: Duration = Duration::from_millis(100);

pub(super) struct Shared {
    pub(super) plan: Plan,
    pub(super) meter: Arc<Meter>,
    pub(super) audit: Audit,
    pub(super) trace: Trace,
    pub(super) room: Arc<Semaphore>,
    pub(super) exchanges: TaskTracker,
    pub(super) closing: CancellationToken,
    pub(super) stop: watch::Sender<Option<RunError>>,
    record: Mutex<Record>,
    context: Context,
}

/// What has happened at the gateway. An agent's own account of that is not trusted.
#[derive(Default)]
pub(super) struct Record {
    has_answered: bool,
    /// In the latest call.
    pub(super) fault: Option<RunError>,
    pub(super) silence: Duration,
    pub(super) queued: Duration,
    /// The provider runs the agent's commands, and is silent while one lasts.
    pub(super) runs_tools: bool,
    /// For each model as it is asked for, its latest cost over that at typical rates.
    dearness: BTreeMap<String, f64>,
    /// For each model as it answered, the name that it was asked by.
    pub(super) asked_as: BTreeMap<String, String>,
    pub(super) has_used_own_price: bool,
    warnings: Vec<String>,
    pub(super) unpriced: BTreeSet<String>,
    /// How often each host was refused, by its name and the flag that would allow it.
    refused: BTreeMap<(String, String), u64>,
}

impl Record {
    /// A run that ends while it waits for its very first answer has not tested the agent.
    pub(super) fn asked(&mut self) {
        if !self.has_answered {
            self.fault.get_or_insert_with(|| {
                RunError::new(ErrorKind::Provider, "the provider never answered")
            });
        }
    }

    pub(super) fn answered(&mut self) {
        (self.has_answered, self.fault, self.silence) = (true, None, Duration::ZERO);
    }

    pub(super) fn failed(&mut self, fault: &str) {
        self.fault = Some(RunError::new(ErrorKind::Provider, fault));
    }

    pub(super) fn priced(&mut self, model: &str, dearness: f64) {
        if dearness.is_finite()
            && (self.dearness.len() < MAX_NOTES || self.dearness.contains_key(model))
        {
            self.dearness.insert(model.into(), dearness);
        }
    }

    pub(super) fn named(&mut self, answered: &str, asked: &str) {
        if self.asked_as.len() < MAX_NOTES
            && !asked.is_empty()
            && !self.asked_as.contains_key(answered)
        {
            self.asked_as.insert(answered.into(), asked.into());
        }
    }

    pub(super) fn dearness(&self, model: &str) -> Option<f64> {
        self.dearness.get(model).copied()
    }

    /// Beside a model that works, a stray call to another must not void the run.
    pub(super) fn uncounted(&mut self, error: RunError) {
        if self.dearness.is_empty() {
            self.fault = Some(error);
        }
    }

    pub(super) fn refused(&mut self, host: String, flag: String) {
        let key = (host, flag);
        if self.refused.len() < MAX_NOTES || self.refused.contains_key(&key) {
            *self.refused.entry(key).or_default() += 1;
        }
    }
}

impl Shared {
    pub(super) fn new(plan: Plan, context: &Context, folder: Arc<RunFolder>, trace: Trace) -> Self {
        if plan.has_model() {
            tokio::task::spawn_blocking(Prices::load_table);
        }
        Self {
            meter: Meter::new(plan.limits),
            plan,
            audit: Audit::new(folder),
            trace,
            room: Arc::new(Semaphore::new(server::MAX_HELD_BYTES)),
            exchanges: TaskTracker::new(),
            closing: CancellationToken::new(),
            stop: watch::Sender::default(),
            record: Mutex::default(),
            context: context.clone(),
        }
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the run's limits and its suite's budget both have room for the call.
    pub(super) async fn admit(&self, bound: Bound) -> Result<Ticket, RunError> {
        let mut ticket = self.meter.admit(bound).await?;
        if let Some(pool) = self.plan.pool.as_ref().filter(|pool| pool.has_budget()) {
            let mut admitting = std::pin::pin!(pool.admit(bound));
            // Counted as it goes, since the run may end while the call still waits.
            let admitted = loop {
                match tokio::time::timeout(QUEUE_TICK, &mut admitting).await {
                    Ok(admitted) => break admitted?,
                    Err(_) => self.record().queued += QUEUE_TICK,
                }
            };
            ticket.pooled = Some(Box::new(admitted));
        }
        Ok(ticket)
    }

    pub(super) fn stopped(&self) -> Option<RunError> {
        self.stop.borrow().clone()
    }

    /// Ends the run, unless something has already, and gives the refusal that tells the caller.
    pub(super) fn stop(&self, error: RunError) -> Response {
        let is_limit = matches!(error.kind, ErrorKind::Budget | ErrorKind::MaxTurns);
        let response = refusal(
            if is_limit { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::PAYMENT_REQUIRED },
            &error.message,
        );
        self.audit.write(serde_json::json!({"type": "refused", "status": response.status().as_u16(), "reason": error.message}));
        self.stop.send_modify(|stop| _ = stop.get_or_insert(error));
        response
    }

    /// Told at once, and only once.
    pub(super) fn warn(&self, warning: String) {
        let (warning, mut record) = (self.plan.keys.all.text(&warning), self.record());
        if record.warnings.len() < MAX_NOTES && !record.warnings.contains(&warning) {
            record.warnings.push(warning.clone());
            drop(record);
            (self.context.on_progress)(Progress::Warning(warning));
        }
    }

    /// A call to this model has been made, and its cost is not known.
    pub(super) fn unpriced(&self, model: &str) {
        if self.record().unpriced.len() < MAX_NOTES {
            self.record().unpriced.insert(model.into());
        } else if self.plan.is_budget_asked_for {
            self.stop(RunError::new(
                ErrorKind::Budget,
                "too many models with no price were called",
            ));
        }
        if self.plan.is_budget_asked_for {
            self.warn(no_price(model));
        } else if self.plan.limits.usd.is_some() && self.plan.upstream.spends() {
            let price = text::shell_word(&format!("{model}=INPUT,OUTPUT"));
            self.warn(format!("{model:?} has no known price, so the default budget does not count it; give one with --price {price}, or set --max-tokens"));
        }
    }

    pub(super) fn outcome(&self) -> Outcome {
        let (record, plan) = (self.record(), &self.plan);
        let mut spending =
            if plan.has_model() { self.meter.spending() } else { Spending::default() };
        if !plan.upstream.spends() {
            spending.cost_usd = None;
            spending.per_model_usage.values_mut().for_each(|usage| usage.cost_usd = None);
        }
        let refused = record.refused.iter().map(|((host, flag), &count)| RefusedHost {
            host: host.clone(),
            count,
            allow_with: flag.clone(),
        });
        let report = GatewayReport {
            budget_usd: plan.limits.usd.filter(|_| plan.has_model()),
            unpriced_models: record.unpriced.iter().cloned().collect(),
            refused_hosts: refused.collect(),
            replay: plan.upstream.player().map(|player| player.report()),
        };
        let called = spending.models_used.join(", ");
        let has_idle_prices =
            !plan.prices.0.is_empty() && !record.has_used_own_price && !called.is_empty();
        let idle_prices =
            has_idle_prices.then(|| format!("no --price applied: the calls went to {called}"));
        Outcome {
            spending,
            report,
            warnings: record
                .warnings
                .iter()
                .cloned()
                .chain(idle_prices)
                .chain(self.audit.fault())
                .collect(),
        }
    }
}

//! Traces and scores, for Langfuse, MLflow and any OTLP collector.
//!
//! It reads messages that have been redacted, and the gateway's account of each call. It never makes
//! a run wait or fail, and it leaves the application's global tracer alone.

mod destination;
mod exporter;
mod options;
mod score;
mod span;
mod trace;
mod tracking;
mod transport;
mod tree;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::join_all;

use crate::environment::Variables;
use crate::http::Network;
use crate::secret::Scrubber;
use crate::{ConfigError, RunResult};
pub(crate) use destination::secrets;
pub use destination::{Destination, Experiment, Product};
use exporter::{Item, Link, Settings};
pub use options::TelemetryOptions;
pub use score::Score;
pub(crate) use span::ModelCall;
pub(crate) use trace::{Subject, Trace};
pub(crate) use tracking::{Logbook, Tracker};

/// Spans and scores that did not arrive. No run's result depends on them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("telemetry lost {count} of its spans and scores: {reason}")]
#[non_exhaustive]
pub struct Undelivered {
    /// How many, over all destinations.
    pub count: u64,
    /// Where, and why.
    pub reason: String,
}

/// A runner's share in the process's exporters.
#[derive(Clone, Default)]
pub(crate) struct Telemetry {
    pub(crate) destinations: Vec<Destination>,
    links: Arc<Mutex<Vec<Link>>>,
}

/// Where one run's spans and scores go.
#[derive(Clone)]
pub(crate) struct Outlet(Vec<Link>);

impl Telemetry {
    /// `None` where it is off.
    pub(crate) fn open(
        &self,
        options: &TelemetryOptions,
        variables: &Variables<'_>,
        scrubber: &Scrubber,
    ) -> Result<Option<Outlet>, ConfigError> {
        if !options
            .telemetry
            .unwrap_or(!self.destinations.is_empty() || options.telemetry_to.is_some())
        {
            return Ok(None);
        }
        let (network, resource) =
            (Network::from_environment(variables.host), options.resource(variables));
        let resource: BTreeMap<_, _> =
            resource.into_iter().map(|(name, value)| (name, scrubber.text(&value))).collect();
        let mut links = self.links();
        let link = |target| {
            let settings =
                Settings { target, network: network.clone(), resource: resource.clone() };
            let at = links.iter().position(|link| link.has(&settings)).unwrap_or(links.len());
            if at == links.len() {
                links.push(Link::to(settings));
            }
            links[at].deadline = options.deadline();
            links[at].clone()
        };
        let targets =
            destination::choose(&self.destinations, options.telemetry_to.as_deref(), variables)?;
        Ok(Some(Outlet(targets.into_iter().map(link).collect())))
    }

    pub(crate) async fn flush(&self) -> Result<(), Undelivered> {
        let links = self.links().clone();
        flush(&links).await
    }

    pub(crate) async fn shutdown(&self) -> Result<(), Undelivered> {
        let links = std::mem::take(&mut *self.links());
        flush(&links).await
    }

    fn links(&self) -> MutexGuard<'_, Vec<Link>> {
        self.links.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Outlet {
    /// `judge` is the model that gave them, if one did. A run with no trace takes none.
    pub(crate) fn post(&self, run: &RunResult, scores: Vec<Score>, judge: Option<&str>) {
        let posted = scores.into_iter().filter_map(|score| score::Posted::new(score, run, judge));
        self.send(posted.map(Item::Score).collect());
        self.hurry();
    }

    fn send(&self, items: Vec<Item>) {
        if let Some((last, others)) = self.0.split_last() {
            others.iter().for_each(|link| link.send(items.clone()));
            last.send(items);
        }
    }

    fn hurry(&self) {
        self.0.iter().for_each(Link::hurry);
    }
}

async fn flush(links: &[Link]) -> Result<(), Undelivered> {
    let losses = join_all(links.iter().map(Link::flush)).await.into_iter().filter_map(Result::err);
    let both = |all: Undelivered, more: Undelivered| Undelivered {
        count: all.count + more.count,
        reason: format!("{}; {}", all.reason, more.reason),
    };
    losses.reduce(both).map_or(Ok(()), Err)
}

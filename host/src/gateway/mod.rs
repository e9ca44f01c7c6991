//! The only way out of a sandbox: a model API on its loopback, served from inside this process.
//!
//! The sandbox holds a placeholder that dies with the run. The real key is added here.

mod policy;
mod provider;
mod reply;
mod script;
mod server;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cofferdam_protocol::client::{self, Client};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use provider::{Credential, Provider};
pub(crate) use script::Script;

/// What answers the sandbox's requests.
pub(crate) enum Upstream {
    Provider(Box<Provider>),
    Script(Script),
}

/// How a program in the sandbox reaches its model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The base URL of the Anthropic Messages API, on the sandbox's loopback.
    pub base_url: String,
    /// The placeholder that stands for the key.
    pub token: String,
}

impl Endpoint {
    /// The variables that point the usual clients at it.
    pub fn variables(&self) -> [(String, String); 2] {
        [
            ("ANTHROPIC_BASE_URL".into(), self.base_url.clone()),
            ("ANTHROPIC_API_KEY".into(), self.token.clone()),
        ]
    }
}

/// Serves one sandbox until it is dropped.
pub(crate) struct Gateway {
    endpoint: Endpoint,
    record: Record,
    _serving: AbortOnDropHandle<()>,
}

impl Gateway {
    pub(crate) async fn open(
        client: &Client,
        upstream: Upstream,
        token: String,
    ) -> Result<Self, client::Error> {
        let listener = client.listen(0).await?;
        let endpoint = Endpoint {
            base_url: format!("http://127.0.0.1:{}", listener.port()),
            token: token.clone(),
        };
        let record = Record::default();
        let server = server::Server::new(upstream, token, record.clone());
        Ok(Self {
            endpoint,
            record,
            _serving: AbortOnDropHandle::new(tokio::spawn(server.serve(listener))),
        })
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Stops serving. If the provider failed the last request for a reply, says how.
    pub(crate) fn close(self) -> Option<String> {
        self.record.state().fault.take()
    }
}

/// How the provider has behaved. An agent's own account of that is not trusted.
#[derive(Clone, Default)]
struct Record(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    has_answered: bool,
    /// In the latest exchange.
    fault: Option<String>,
}

impl Record {
    /// A run that ends while it waits for its very first answer has not tested the agent.
    fn asked(&self) {
        let mut state = self.state();
        if !state.has_answered {
            state.fault.get_or_insert_with(|| "the provider never answered".into());
        }
    }

    fn answered(&self) {
        *self.state() = State { has_answered: true, fault: None };
    }

    fn failed(&self, fault: impl Into<String>) {
        self.state().fault = Some(fault.into());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! The way in for the host's own calls, which are metered like any other. A hosted agent also
//! manages its containers with the account's key.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::HeaderValue;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::call::{Call, Route};
use super::reply::{Response, refusal};
use super::upstream::{Provider, Providers};
use super::{Dialect, Shared, server};
use crate::ConfigError;
use crate::environment::Variables;
use crate::http::Network;

pub(crate) struct Direct(pub(super) Arc<Shared>);

impl Direct {
    pub(crate) async fn respond(&self, request: Value) -> Response {
        self.call(Route::to(Dialect::Responses), &request).await
    }

    /// The request is our own, so no policy is applied to it.
    pub(super) async fn call(&self, route: Route, request: &Value) -> Response {
        let mut head = hyper::Request::new(()).into_parts().0;
        if route.dialect == Dialect::Messages {
            head.headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        match Call::read(route, head, &request.to_string().into()) {
            Ok(call) => {
                server::pass_on(&self.0, call, true, None).await.unwrap_or_else(|refusal| *refusal)
            }
            Err(reason) => refusal(StatusCode::BAD_REQUEST, &reason),
        }
    }
}

/// An OpenAI account.
#[derive(Clone)]
pub(crate) struct Account(Arc<Provider>);

impl Account {
    pub(crate) fn find(variables: &Variables<'_>) -> Result<Self, ConfigError> {
        let provider = Providers::openai(variables, &Network::from_environment(variables.host))?;
        provider
            .map(|it| Self(it.into()))
            .ok_or(ConfigError::variable("OPENAI_API_KEY", "this agent needs it to be set"))
    }

    /// `path` is below the base URL's `/v1`.
    pub(crate) async fn request(
        &self,
        method: Method,
        path: &str,
    ) -> Result<RequestBuilder, String> {
        self.0.request(method, path).await
    }

    /// Tells it from another, and gives nothing of the key away.
    pub(crate) fn id(&self) -> String {
        self.0.fingerprint()
    }

    /// With connections of its own, for another runtime.
    pub(crate) fn reconnected(&self) -> Self {
        Self(self.0.as_openai().into())
    }
}

//! The real provider: adds the key, and passes the reply on as it arrives.

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use reqwest::Url;
use tokio::sync::OnceCell;

use super::Record;
use super::reply::{self, Response};
use super::server::Route;
use crate::http::{self, Network};
use crate::secret::Scrubber;
use crate::{ConfigError, Secret, text};

const DEFAULT_BASE_URL: &str = "https://api.anthropic.com";

/// Longer than any reply that is not streamed may take.
const READ_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// How much of an error's body is passed on.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// What a stream holds when the provider fails after it has said 200.
const ERROR_EVENT: &[u8] = b"event: error";

pub(crate) enum Credential {
    ApiKey(Secret),
    AuthToken(Secret),
}

pub(crate) struct Provider {
    base_url: Url,
    credential: (HeaderName, HeaderValue),
    network: Network,
    /// Made on first use: loading the system's certificates is slow.
    client: OnceCell<reqwest::Client>,
    /// For headers and errors, where a provider may quote the key.
    any_key: Scrubber,
    /// For the model's own words, which a key such as `test` must not be cut out of.
    distinctive_key: Scrubber,
}

impl Provider {
    pub(crate) fn new(
        base_url: Option<&str>,
        credential: &Credential,
        network: Network,
    ) -> Result<Self, ConfigError> {
        let refuse = |name: &str, reason| ConfigError::Variable { name: name.into(), reason };
        let base_url = Url::parse(base_url.unwrap_or(DEFAULT_BASE_URL).trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let base_url = base_url.ok_or_else(|| {
            refuse("ANTHROPIC_BASE_URL", "it must be a URL that starts with http:// or https://")
        })?;
        let (variable, name, prefix, key) = match credential {
            Credential::ApiKey(key) => {
                ("ANTHROPIC_API_KEY", HeaderName::from_static("x-api-key"), "", key.expose())
            }
            Credential::AuthToken(key) => {
                ("ANTHROPIC_AUTH_TOKEN", AUTHORIZATION, "Bearer ", key.expose())
            }
        };
        let mut value = HeaderValue::try_from(format!("{prefix}{key}"))
            .map_err(|_| refuse(variable, "a key holds no line break or control character"))?;
        value.set_sensitive(true);
        Ok(Self {
            base_url,
            credential: (name, value),
            network,
            client: OnceCell::new(),
            any_key: Scrubber::new([key]),
            distinctive_key: Scrubber::new(
                Some(key).filter(|key| crate::secret::is_distinctive(key)),
            ),
        })
    }

    pub(super) async fn forward(
        &self,
        route: Route,
        head: &Parts,
        body: Bytes,
        record: Record,
    ) -> Response {
        let upstream = match self.send(route, head, body).await {
            Ok(upstream) => upstream,
            Err(error) => {
                let host = self.base_url.host_str().unwrap_or_default();
                let fault =
                    format!("cannot reach the provider at {host}: {}", http::describe(error));
                record.set(Some(fault.clone()));
                return reply::error(StatusCode::BAD_GATEWAY, &fault);
            }
        };
        let (status, headers) = (upstream.status(), self.response_headers(upstream.headers()));
        let mut response = if status.is_success() {
            record.set(None);
            self.stream(upstream, record)
        } else {
            let body = self.any_key.text(&error_body(upstream).await);
            record.set(is_providers_fault(status).then(|| describe(status, &body)));
            reply::whole(status, reply::JSON, body)
        };
        *response.status_mut() = status;
        response.headers_mut().extend(headers);
        response
    }

    async fn send(
        &self,
        route: Route,
        head: &Parts,
        body: Bytes,
    ) -> reqwest::Result<reqwest::Response> {
        let client = self.client.get_or_try_init(async || {
            // A redirect would take the key to another host.
            self.network
                .client()?
                .redirect(reqwest::redirect::Policy::none())
                .read_timeout(READ_TIMEOUT)
                .build()
        });
        let mut url = self.base_url.clone();
        url.set_path(&format!(
            "{}{}",
            self.base_url.path().trim_end_matches('/').trim_end_matches("/v1"),
            route.path()
        ));
        url.set_query(
            head.uri.query().filter(|&query| query == "beta=true").or(self.base_url.query()),
        );

        // An allowlist: a proxy upstream may take routing orders from headers of its own.
        let is_passed = |name: &str| {
            matches!(
                name,
                "accept" | "user-agent" | "x-app" | "anthropic-version" | "anthropic-beta"
            ) || ["x-stainless-", "x-claude-code-"].iter().any(|prefix| name.starts_with(prefix))
        };
        let mut headers = pick(&head.headers, |name, _| is_passed(name));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(reply::JSON));
        headers.insert(self.credential.0.clone(), self.credential.1.clone());
        client.await?.post(url).headers(headers).body(body).send().await
    }

    fn response_headers(&self, headers: &HeaderMap) -> HeaderMap {
        pick(headers, |name, value| {
            let is_passed = matches!(name, "content-type" | "request-id" | "x-should-retry")
                || ["retry-after", "anthropic-ratelimit-"]
                    .iter()
                    .any(|prefix| name.starts_with(prefix));
            is_passed
                && (name == "content-type" || !self.any_key.is_in(value.as_bytes()))
                && !self.distinctive_key.is_in(value.as_bytes())
        })
    }

    fn stream(&self, upstream: reqwest::Response, record: Record) -> Response {
        let state = Some((upstream, self.distinctive_key.writer(Vec::new()), record));
        let frames = stream::try_unfold(state, async |state| {
            let Some((mut upstream, mut scrubbed, record)) = state else { return Ok(None) };
            let chunk = upstream.chunk().await.map_err(|error| {
                let fault = format!("the provider's reply was cut: {}", http::describe(error));
                record.set(Some(fault.clone()));
                io::Error::other(fault)
            })?;
            match &chunk {
                Some(chunk) => scrubbed.write_all(chunk)?,
                None => scrubbed.finish()?,
            }
            let ready = Bytes::from(std::mem::take(scrubbed.get_mut()));
            // The model's own text is inside JSON, so it cannot start a line.
            if ready.split(|&byte| byte == b'\n').any(|line| line.trim_ascii_end() == ERROR_EVENT) {
                record.set(Some("the provider failed in the middle of a reply".into()));
            }
            Ok(Some((Frame::data(ready), chunk.map(|_| (upstream, scrubbed, record)))))
        });
        Response::new(StreamBody::new(frames).boxed_unsync())
    }
}

fn pick(headers: &HeaderMap, keep: impl Fn(&str, &HeaderValue) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, value)| keep(name.as_str(), value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Any other status is about the request, which is the agent's.
fn is_providers_fault(status: StatusCode) -> bool {
    status.is_server_error()
        || status.is_redirection()
        || matches!(status.as_u16(), 401..=404 | 407 | 408 | 429)
}

async fn error_body(mut upstream: reqwest::Response) -> String {
    let mut body = Vec::new();
    while let Ok(Some(chunk)) = upstream.chunk().await {
        body.extend_from_slice(&chunk);
        // Not a part of it: the cut could fall inside a key, which the scrubber would then miss.
        if body.len() > MAX_ERROR_BYTES {
            return "the provider's error is too long to pass on".into();
        }
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn describe(status: StatusCode, body: &str) -> String {
    let parsed: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let said = text::one_line(parsed["error"]["message"].as_str().unwrap_or(body), 300);
    let advice = match status.as_u16() {
        401 | 403 => "; check the key",
        404 => "; check --model and ANTHROPIC_BASE_URL",
        _ => "",
    };
    format!("the provider answered {}: {said}{advice}", status.as_u16())
}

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
use crate::secret::{Scrubbed, Scrubber};
use crate::{ConfigError, Secret, text};

const DEFAULT_BASE_URL: &str = "https://api.anthropic.com";

/// Longer than any reply that is not streamed may take.
const READ_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// How much of an error's body is passed on.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// What a stream holds when the provider fails after it has said 200.
const ERROR_EVENT: &[u8] = b"\nevent: error";

/// What a whole reply holds, streamed and not. Neither is longer than `ERROR_EVENT`.
const STREAM_END: &[u8] = b"message_stop";
const MESSAGE_FIELD: &[u8] = b"\"stop_reason\"";

/// What a 400 says when the account is at fault, and not the request.
const ACCOUNT_FAULTS: [&str; 4] =
    ["billing_error", "credit balance", "usage limit", "budget_exceeded"];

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
        record.asked();
        let upstream = match self.send(route, head, body).await {
            Ok(upstream) => upstream,
            Err(error) => {
                let host = self.base_url.host_str().unwrap_or_default();
                let fault =
                    format!("cannot reach the provider at {host}: {}", http::describe(error));
                record.failed(&fault);
                return reply::error(StatusCode::BAD_GATEWAY, &fault);
            }
        };
        let (status, headers) = (upstream.status(), self.response_headers(upstream.headers()));
        let mut response = if status.is_success() {
            record.answered();
            self.stream(upstream, record)
        } else {
            let body = self.any_key.text(&error_body(upstream).await);
            match fault(status, &body) {
                Some(fault) => record.failed(fault),
                None => record.answered(),
            }
            reply::whole(status, reply::JSON, body)
        };
        *response.status_mut() = status;
        response.headers_mut().extend(headers);
        if status == StatusCode::UNAUTHORIZED {
            // The agent would retry in the hope of a fresh key, and ours never changes.
            reply::forbid_retry(&mut response);
        }
        response
    }

    async fn send(
        &self,
        route: Route,
        head: &Parts,
        body: Bytes,
    ) -> reqwest::Result<reqwest::Response> {
        let mut url = self.url(route.path());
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
        self.client().await?.post(url).headers(headers).body(body).send().await
    }

    /// Asks for the list of models, which is free. Says how that went, or what to fix.
    pub(crate) async fn try_key(&self) -> Result<String, String> {
        let host = self.base_url.host_str().unwrap_or_default();
        let ask = async {
            let request =
                self.client().await?.get(self.url("/v1/models")).timeout(Duration::from_secs(30));
            request
                .header("anthropic-version", "2023-06-01")
                .header(&self.credential.0, &self.credential.1)
                .send()
                .await
        };
        let status = ask.await.map(|response| response.status()).map_err(|error| {
            format!(
                "cannot reach {host}: {}; check ANTHROPIC_BASE_URL, HTTPS_PROXY and SSL_CERT_FILE",
                http::describe(error)
            )
        })?;
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(format!(
                "{host} refuses the key with {status}; check ANTHROPIC_API_KEY and ANTHROPIC_AUTH_TOKEN"
            )),
            _ if status.is_success() => Ok(format!("{host} accepts the key")),
            _ if status.is_server_error() => {
                Err(format!("{host} answers {status}; try again later"))
            }
            _ => Ok(format!(
                "{host} answers, but with {status} for its list of models, so the key is untried"
            )),
        }
    }

    async fn client(&self) -> reqwest::Result<&reqwest::Client> {
        // A redirect would take the key to another host.
        let build = async || {
            self.network
                .client()?
                .redirect(reqwest::redirect::Policy::none())
                .read_timeout(READ_TIMEOUT)
                .build()
        };
        self.client.get_or_try_init(build).await
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!(
            "{}{path}",
            self.base_url.path().trim_end_matches('/').trim_end_matches("/v1")
        ));
        url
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
        let is_stream = upstream
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let awaited = Some(if is_stream { STREAM_END } else { MESSAGE_FIELD });
        let relay = Relay {
            awaited,
            upstream,
            scrubbed: self.distinctive_key.writer(Vec::new()),
            recent: b"\n".into(),
            record,
        };
        let frames = stream::try_unfold(Some(relay), async |relay| {
            let Some(mut relay) = relay else { return Ok(None) };
            let goes_on = relay.advance().await?;
            let ready = Bytes::from(std::mem::take(relay.scrubbed.get_mut()));
            Ok(Some((Frame::data(ready), goes_on.then_some(relay))))
        });
        Response::new(StreamBody::new(frames).boxed_unsync())
    }
}

/// A reply on its way to the sandbox.
struct Relay {
    upstream: reqwest::Response,
    scrubbed: Scrubbed<Vec<u8>>,
    /// The last few bytes, since an event can be split between chunks.
    recent: Vec<u8>,
    /// What a whole reply holds, until it has been seen.
    awaited: Option<&'static [u8]>,
    record: Record,
}

impl Relay {
    /// Takes the next chunk, and says whether there was one.
    async fn advance(&mut self) -> io::Result<bool> {
        let chunk = self.upstream.chunk().await.map_err(|error| {
            let fault = format!("the provider's reply was cut: {}", http::describe(error));
            self.record.failed(&fault);
            io::Error::other(fault)
        })?;
        let Some(chunk) = chunk else {
            if self.awaited.is_some() {
                self.record.failed(
                    "the provider's reply is not a whole Messages reply; check ANTHROPIC_BASE_URL",
                );
            }
            return self.scrubbed.finish().map(|()| false);
        };
        self.recent.extend_from_slice(&chunk);
        // The model's own text is inside JSON, so it cannot start a line.
        if memchr::memmem::find(&self.recent, ERROR_EVENT).is_some() {
            self.record.failed("the provider failed in the middle of a reply");
            self.awaited = None;
        }
        self.awaited.take_if(|sign| memchr::memmem::find(&self.recent, sign).is_some());
        self.recent.drain(..self.recent.len().saturating_sub(ERROR_EVENT.len() - 1));
        self.scrubbed.write_all(&chunk).map(|()| true)
    }
}

fn pick(headers: &HeaderMap, keep: impl Fn(&str, &HeaderValue) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, value)| keep(name.as_str(), value))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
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

/// `None` for an error that is about the request, which is the agent's.
fn fault(status: StatusCode, body: &str) -> Option<String> {
    let is_about_request =
        status.is_client_error() && !matches!(status.as_u16(), 401..=405 | 407 | 408 | 429);
    if is_about_request && !ACCOUNT_FAULTS.iter().any(|sign| body.contains(sign)) {
        return None;
    }
    let parsed: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let said = text::one_line(parsed["error"]["message"].as_str().unwrap_or(body), 300);
    let advice = match status.as_u16() {
        401 | 403 => "; check the key",
        404 => "; check --model and ANTHROPIC_BASE_URL",
        _ => "",
    };
    Some(format!("the provider answered {}: {said}{advice}", status.as_u16()))
}

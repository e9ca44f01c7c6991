//! HTTP over the tunnel: checks the placeholder, the path and the body, and passes the request on.

use std::convert::Infallible;
use std::sync::Arc;

use cofferdam_protocol::client::Listener;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::reply::{Response, refusal};
use super::{Record, Upstream, policy};

/// Further connections wait in the sandbox's kernel.
const MAX_CONNECTIONS: usize = 128;

/// The provider's own limit.
const MAX_REQUEST_BYTES: usize = 32 << 20;

/// The requests that are held in memory at once. Further ones wait, unread.
const MAX_HELD_BYTES: usize = 4 * MAX_REQUEST_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Messages,
    CountTokens,
}

impl Route {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Messages => "/v1/messages",
            Self::CountTokens => "/v1/messages/count_tokens",
        }
    }
}

pub(super) struct Server {
    upstream: Upstream,
    token: String,
    record: Record,
    room: Semaphore,
}

impl Server {
    pub(super) fn new(upstream: Upstream, token: String, record: Record) -> Self {
        Self { upstream, token, record, room: Semaphore::new(MAX_HELD_BYTES) }
    }

    pub(super) async fn serve(self, mut listener: Listener) {
        let server = Arc::new(self);
        // Dropped with this future, which ends every request in flight.
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    let Ok(tunnel) = accepted else { return };
                    let server = server.clone();
                    connections.spawn(async move {
                        let answer = |request| async { Ok::<_, Infallible>(server.answer(request).await) };
                        http1::Builder::new().serve_connection(TokioIo::new(tunnel), hyper::service::service_fn(answer)).await
                    });
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let route = [Route::Messages, Route::CountTokens]
            .into_iter()
            .find(|route| route.path() == head.uri.path());
        let Some(route) = route.filter(|_| head.method == Method::POST) else {
            return refusal(
                StatusCode::NOT_FOUND,
                "the gateway serves only POST /v1/messages and /v1/messages/count_tokens",
            );
        };
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        let offered = [
            header("x-api-key"),
            header("authorization").and_then(|value| value.strip_prefix("Bearer ")),
        ];
        if !offered.contains(&Some(self.token.as_str())) {
            return refusal(StatusCode::UNAUTHORIZED, "send the key that is in ANTHROPIC_API_KEY");
        }
        let announced = body.size_hint().upper().and_then(|bytes| usize::try_from(bytes).ok());
        let needed = announced.unwrap_or(usize::MAX).min(MAX_REQUEST_BYTES);
        let _room = self.room.acquire_many(u32::try_from(needed).unwrap_or(u32::MAX)).await;
        let body = match Limited::new(body, MAX_REQUEST_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return refusal(StatusCode::PAYLOAD_TOO_LARGE, "the request is over 32 MiB");
            }
            Err(_) => return refusal(StatusCode::BAD_REQUEST, "the request was cut short"),
        };
        if let Err(reason) = policy::check(&body) {
            return refusal(StatusCode::BAD_REQUEST, &reason);
        }
        match &self.upstream {
            Upstream::Script(script) => script.answer(route, &body),
            Upstream::Provider(provider) => {
                // A failed count is not why a run ends.
                let record =
                    if route == Route::Messages { self.record.clone() } else { Record::default() };
                provider.forward(route, &head, body, record).await
            }
        }
    }
}

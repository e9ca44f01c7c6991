//! Replies on their way to the sandbox, and the errors that the gateway gives itself.

use std::io::{self, Write};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::call::Call;
use crate::secret::Scrubber;

pub(super) type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(super) const JSON: &str = "application/json";
pub(super) const EVENT_STREAM: &str = "text/event-stream";

/// What a provider, a script or a recording answers.
pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: BoxStream<'static, Result<Bytes, String>>,
    /// What it cost when it was recorded.
    pub(super) recorded_usd: Option<f64>,
}

impl Answer {
    /// A whole reply, streamed if the call asks for that.
    pub(super) fn of(call: &Call, status: StatusCode, reply: Value) -> Self {
        let is_stream = call.is_stream() && status.is_success() && !call.route.is_count;
        let (kind, body) = if is_stream {
            (EVENT_STREAM, call.route.dialect.stream(reply, true))
        } else {
            (JSON, reply.to_string())
        };
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
        Self { status, headers, body: stream::iter([Ok(body.into())]).boxed(), recorded_usd: None }
    }

    /// The start of a stream, and then silence.
    pub(super) fn unfinished(call: &Call, so_far: Value) -> Self {
        let start = Ok(call.route.dialect.stream(so_far, false).into());
        Self {
            body: stream::iter([start]).chain(stream::pending()).boxed(),
            ..Self::of(call, StatusCode::OK, Value::Null)
        }
    }

    /// For a credential that the run's own scrubbers do not know.
    pub(super) fn without(self, secret: &str) -> Self {
        let scrubber = Scrubber::new([secret]);
        let headers = self.headers.iter().filter(|(_, value)| !scrubber.is_in(value.as_bytes()));
        let mut scrubbed = scrubber.writer(Vec::new());
        let chunks = self.body.map(Some).chain(stream::iter([None])).map(move |chunk| {
            let _ = match chunk.transpose()? {
                Some(chunk) => scrubbed.write_all(&chunk),
                None => scrubbed.finish(),
            };
            Ok(std::mem::take(scrubbed.get_mut()).into())
        });
        Self {
            headers: headers.map(|(name, value)| (name.clone(), value.clone())).collect(),
            body: chunks.boxed(),
            ..self
        }
    }
}

pub(super) fn whole(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response =
        Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An error that the agent may try again after. Clients of all three APIs read this shape.
pub(super) fn error(status: StatusCode, message: &str) -> Response {
    let kind = match status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::NOT_FOUND => "not_found_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        // Ours is always a spent budget, and by this word agents know not to try again.
        StatusCode::TOO_MANY_REQUESTS => "insufficient_quota",
        status if status.is_client_error() => "invalid_request_error",
        _ => "api_error",
    };
    let error = json!({"type": kind, "code": kind, "message": format!("cofferdam: {message}")});
    whole(status, JSON, json!({"type": "error", "error": error}).to_string())
}

/// An error that would be the same the next time.
pub(super) fn refusal(status: StatusCode, message: &str) -> Response {
    let mut response = error(status, message);
    forbid_retry(&mut response);
    response
}

pub(super) fn forbid_retry(response: &mut Response) {
    response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
}

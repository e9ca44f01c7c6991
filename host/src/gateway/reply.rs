//! The responses that the gateway makes itself, in the Messages API's shape.

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::json;

pub(super) type Response = hyper::Response<UnsyncBoxBody<Bytes, std::io::Error>>;

pub(super) const JSON: &str = "application/json";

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

/// An error that the agent may try again after.
pub(super) fn error(status: StatusCode, message: &str) -> Response {
    let kind = match status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::NOT_FOUND => "not_found_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        status if status.is_client_error() => "invalid_request_error",
        _ => "api_error",
    };
    whole(status, JSON, json!({"type": "error", "error": {"type": kind, "message": format!("cofferdam: {message}")}}).to_string())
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

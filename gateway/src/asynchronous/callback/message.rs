//! What a callback says, and what its answer means.

use std::fmt::Display;

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CONTENT_LENGTH, EXPECT, FORWARDED, HOST, RETRY_AFTER, TE, TRAILER, USER_AGENT,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, response};
use http_body_util::Full;
use qfaas_transport::{Body, headers, platform_error};

use super::Refusal;
use super::url::CallbackUrl;

/// It only ever takes rights away, so it is believed from anyone.
const MARK: HeaderName = HeaderName::from_static("x-qfaas-callback");
/// A function that is the receiver gets no `X-Qfaas-*` header from an anonymous caller, so the id comes in this.
const FUNCTION_ASYNC_ID: HeaderName = HeaderName::from_static("x-function-async-id");

/// A gateway has addresses that it can't know: a service's, an ingress's, its siblings'. So its API also
/// turns away whatever says that it is a callback.
pub(crate) fn turn_away(fields: &HeaderMap) -> Option<Response<Body>> {
    let message = "A callback may call functions only. Send it to /function/NAME or /async-function/NAME.";
    fields.contains_key(MARK).then(|| platform_error(StatusCode::FORBIDDEN, "callback-refused", message))
}

pub(super) fn request(url: &CallbackUrl, mut fields: HeaderMap, body: Bytes) -> Request<Full<Bytes>> {
    headers::strip_hop_by_hop(&mut fields);
    // With no X-Callback-Url of its own, a callback can't cause another, so there is no loop.
    let is_dropped = |name: &&HeaderName| {
        [EXPECT, FORWARDED, TE, TRAILER].contains(name)
            || matches!(name.as_str(), "x-callback-url" | "x-qfaas-upgrade" | "x-real-ip")
            || name.as_str().starts_with("x-forwarded-")
    };
    for name in fields.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
        fields.remove(name);
    }
    if let Some(id) = fields.get(headers::ASYNC_ID).cloned() {
        fields.insert(FUNCTION_ASYNC_ID, id);
    }
    fields.insert(HOST, url.host_header.clone());
    fields.insert(CONTENT_LENGTH, body.len().into());
    fields.insert(USER_AGENT, HeaderValue::from_static(concat!("qfaas/", env!("CARGO_PKG_VERSION"))));
    fields.insert(MARK, HeaderValue::from_static("1"));
    if let Some(login) = &url.authorization {
        fields.insert(AUTHORIZATION, login.clone());
    }
    let mut request = Request::new(Full::new(body));
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
        (Method::POST, url.target.clone(), fields);
    request
}

pub(super) fn outcome(answer: &response::Parts) -> Result<StatusCode, Undelivered> {
    let status = answer.status;
    if status.is_success() {
        return Ok(status);
    }
    let remedy =
        if status.is_redirection() { ". Redirects are not followed: give the final URL" } else { "" };
    Err(Undelivered {
        retry: status.is_server_error() || matches!(status.as_u16(), 408 | 425 | 429),
        retry_after: answer.headers.get(RETRY_AFTER).cloned(),
        cause: format!("the receiver answered {}{remedy}", status.as_u16()),
    })
}

/// Its text holds nothing of the receiver's answer but the status, since the caller gets to read it.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Undelivered {
    /// Whether a later attempt could do better.
    pub retry: bool,
    pub retry_after: Option<HeaderValue>,
    cause: String,
}

impl Undelivered {
    pub(super) fn for_now(cause: impl Display) -> Self {
        Self { retry: true, retry_after: None, cause: cause.to_string() }
    }

    pub(super) fn broken(error: impl Display) -> Self {
        Self::for_now(format_args!("the receiver gave no usable answer: {error}"))
    }
}

impl From<Refusal> for Undelivered {
    fn from(refusal: Refusal) -> Self {
        Self { retry: false, ..Self::for_now(refusal) }
    }
}

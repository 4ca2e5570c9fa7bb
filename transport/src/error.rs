//! Why a call got no answer, and how a caller is told.

use std::fmt::Display;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use qfaas_api::protocol::Mismatch;

use crate::{Body, MAX_HEADER_BYTES, headers};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The peer is full or draining, and has promised never to run this call.
    #[error("it is full or stopping. The call did not run")]
    Rejected,
    /// Nothing of the call was sent.
    #[error("{0}. The call did not run")]
    Unreachable(String),
    /// The peer has no version of the protocol in common with this end.
    #[error("{0}. The call did not run")]
    Incompatible(Mismatch),
    /// The call was sent, and its answer never came.
    #[error("{0}. The call may have run")]
    Interrupted(String),
    /// The caller's own body failed while it was being sent.
    #[error("the request body broke off: {0}")]
    RequestBody(String),
    #[error("the request's headers pass the limit of {MAX_HEADER_BYTES} bytes. The call did not run")]
    HeadersTooLarge,
}

impl CallError {
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Interrupted(_) | Self::RequestBody(_))
    }

    /// The answer for whoever made the call. `peer` names the other end, such as "the gateway".
    pub fn into_response(self, peer: impl Display) -> Response<Body> {
        let (status, code, remedy) = match self {
            Self::Rejected => (StatusCode::SERVICE_UNAVAILABLE, "rejected", "Try again shortly."),
            Self::Unreachable(_) => (
                StatusCode::BAD_GATEWAY,
                "unreachable",
                "Check that it runs and can be reached, then try again.",
            ),
            Self::Incompatible(_) => {
                (StatusCode::BAD_GATEWAY, "protocol-version", "`qfaas-handler --version` shows a handler's.")
            }
            Self::Interrupted(_) => (
                StatusCode::BAD_GATEWAY,
                "may-have-run",
                "See its log, and repeat the call only if that is safe.",
            ),
            Self::RequestBody(_) => (StatusCode::BAD_REQUEST, "request-body", "Send the whole body."),
            Self::HeadersTooLarge => (
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "headers-too-large",
                "Move the data to the body.",
            ),
        };
        platform_error(status, code, format_args!("No answer from {peer}: {self}. {remedy}"))
    }
}

/// An error made by qfaas rather than by a function: a stable code for programs, text for people.
pub fn platform_error(status: StatusCode, code: &'static str, message: impl Display) -> Response<Body> {
    platform_error_text(status, code, message).map(Body::from)
}

/// The same, for a server with a body type of its own.
pub fn platform_error_text(
    status: StatusCode,
    code: &'static str,
    message: impl Display,
) -> Response<String> {
    let text = format!("{message}\n");
    let length = HeaderValue::from(text.len());
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let fields = response.headers_mut();
    fields.insert(headers::ERROR, HeaderValue::from_static(code));
    fields.insert(CONTENT_LENGTH, length);
    fields.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    // The message may quote a caller or a function's log.
    fields.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    fields.insert(HeaderName::from_static("x-openfaas-internal"), HeaderValue::from_static("proxy"));
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        fields.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// An error's message followed by those of its causes, which hyper keeps out of its own.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let messages: Vec<_> =
        std::iter::successors(Some(error), |e| e.source()).map(|e| e.to_string()).collect();
    messages.join(": ")
}

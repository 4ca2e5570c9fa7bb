//! Why a request about an async call is not carried out.

use std::time::Duration;

use axum::response::IntoResponse;
use http::header::ALLOW;
use http::{HeaderValue, Response, StatusCode};
use qfaas_api::asynchronous::CallState;
use qfaas_api::confidential;
use qfaas_api::function::FunctionId;
use qfaas_queue::Error;
use qfaas_transport::{Body, BoxError, platform_error_text};

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("This gateway has no queue for async calls. Give it a writable --queue-dir, or --nats-url.")]
    NoQueue,
    #[error("The queue did not do it: {0}")]
    Queue(Error),
    #[error(
        "Function {0} has {label}, and the queue would keep its call on disk in plain text. The call was not \
         queued. Call /function/{0} and wait for the answer.",
        label = confidential::LABEL
    )]
    Confidential(FunctionId),
    #[error("Only POST queues a call. GET and DELETE take a call's X-Qfaas-Async-Id in place of the name.")]
    Method,
    #[error("{0}")]
    BadQuery(String),
    #[error(
        "The body passes the limit of {0} bytes. The call was not queued. Pass a reference to the data, or \
         raise the gateway's QFAAS_ASYNC_MAX_BODY."
    )]
    TooLarge(usize),
    #[error("The body broke off, so the call was not queued: {0}. Send the whole body.")]
    Broken(BoxError),
    #[error("The body paused for {0:?}, so the call was not queued. Send it again.")]
    Stalled(Duration),
    #[error(
        "The body was not read within {0:?}, so the call was not queued. Send it again, or raise read_timeout."
    )]
    Slow(Duration),
    #[error(
        "There is no such call, or it ended long ago. Use the X-Qfaas-Async-Id of its 202: an X-Call-Id that the \
         caller chose names no call."
    )]
    NotFound,
    #[error("The call has ended, as {0}.")]
    Finished(CallState),
    #[error("The call is {0}. Cancel it first, or wait for its end.")]
    NotFinished(CallState),
    #[error("The call is {0}, and only a dead one can be replayed.")]
    NotDead(CallState),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::of(error, Self::Finished)
    }
}

impl Refusal {
    /// `wrong_state` says what it means if the call's state is in the way.
    pub fn of(error: Error, wrong_state: fn(CallState) -> Self) -> Self {
        match error {
            Error::NotFound => Self::NotFound,
            Error::WrongState(state) => wrong_state(state),
            other => Self::Queue(other),
        }
    }

    pub fn answer(self) -> Response<Body> {
        self.text().map(Body::from)
    }

    fn text(self) -> Response<String> {
        let (status, code) = match &self {
            Self::Queue(Error::Full(_)) => (StatusCode::SERVICE_UNAVAILABLE, "queue-full"),
            Self::Queue(Error::Busy) => (StatusCode::SERVICE_UNAVAILABLE, "queue-busy"),
            Self::Queue(Error::Damaged(_)) => (StatusCode::INTERNAL_SERVER_ERROR, "call-damaged"),
            Self::Queue(Error::Invalid(_)) | Self::BadQuery(_) => (StatusCode::BAD_REQUEST, "bad-request"),
            Self::NoQueue | Self::Queue(_) => (StatusCode::SERVICE_UNAVAILABLE, "queue-unavailable"),
            Self::Confidential(_) => (StatusCode::FORBIDDEN, "confidential"),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, "bad-request"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body-too-large"),
            Self::Broken(_) => (StatusCode::BAD_REQUEST, "request-body"),
            Self::Stalled(_) | Self::Slow(_) => (StatusCode::REQUEST_TIMEOUT, "request-body"),
            Self::NotFound => (StatusCode::NOT_FOUND, "call-not-found"),
            Self::Finished(_) => (StatusCode::CONFLICT, "call-finished"),
            Self::NotFinished(_) => (StatusCode::CONFLICT, "call-not-finished"),
            Self::NotDead(_) => (StatusCode::CONFLICT, "not-dead"),
        };
        let mut response = platform_error_text(status, code, &self);
        if matches!(self, Self::Method) {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST, GET, DELETE"));
        }
        response
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        self.text().into_response()
    }
}

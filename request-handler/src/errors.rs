//! The answers that the handler gives in the function's place, marked as OpenFaaS marks them.

use std::fmt::Display;

use http::header::ALLOW;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use qfaas_transport::{Body, platform_error};

const INTERNAL: HeaderName = HeaderName::from_static("x-openfaas-internal");

pub fn handler_error(status: StatusCode, code: &'static str, message: impl Display) -> Response<Body> {
    marked(platform_error(status, code, message))
}

pub fn marked(mut error: Response<Body>) -> Response<Body> {
    let maker =
        if error.status() == StatusCode::TOO_MANY_REQUESTS { "faas-middleware" } else { "of-watchdog" };
    error.headers_mut().insert(INTERNAL, HeaderValue::from_static(maker));
    error
}

pub fn bad_request(message: impl Display) -> Response<Body> {
    handler_error(StatusCode::BAD_REQUEST, "bad-request", message)
}

pub fn function_failed(message: impl Display) -> Response<Body> {
    handler_error(StatusCode::INTERNAL_SERVER_ERROR, "function-failed", message)
}

pub fn wrong_method(allowed: &'static str) -> Response<Body> {
    let message = format_args!("this method is not allowed here: use {allowed}");
    let mut response = handler_error(StatusCode::METHOD_NOT_ALLOWED, "bad-request", message);
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

//! `mode: http`. The function is one long-lived HTTP/1.1 server, and calls are proxied to it.

use std::rc::Weak;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use qfaas_transport::{Body, CallError, Http1Pool, Rejected, headers};
use tokio::time::timeout;

use super::buffer;
use crate::errors::{bad_request, marked};
use crate::fronted;
use crate::process::Group;

const EXIT_NOTICE: Duration = Duration::from_millis(250);

pub struct Proxy {
    pub(super) pool: Http1Pool,
    /// `None` if the server is in another container.
    pub(super) group: Option<Weak<Group>>,
    /// The server may be another handler, whose errors keep their codes.
    pub(super) fronts_a_watchdog: bool,
    pub(super) path_prefix: String,
    /// Set under `http_buffer_req_body`.
    pub(super) buffer_limit: Option<usize>,
}

impl Proxy {
    pub async fn run(&self, mut request: Request<Body>) -> Result<Response<Body>, Rejected> {
        if !self.path_prefix.is_empty() {
            match format!("{}{}", self.path_prefix, request.uri()).parse() {
                Ok(uri) => *request.uri_mut() = uri,
                Err(error) => {
                    let message = format_args!("the target does not fit behind upstream_url's path: {error}");
                    return Ok(bad_request(message));
                }
            }
        }
        if let Some(limit) = self.buffer_limit
            && let Err(error) = Box::pin(buffer::give_length(&mut request, limit)).await
        {
            return Ok(error.into_response());
        }
        match self.pool.send(request).await {
            Ok(mut response) => {
                match self.fronts_a_watchdog {
                    true => fronted::strip_claims(response.headers_mut()),
                    false => headers::strip_platform(response.headers_mut()),
                }
                Ok(response)
            }
            Err(CallError::Unreachable(_)) if Box::pin(self.is_exiting()).await => Err(Rejected),
            Err(error) => Ok(no_answer(error)),
        }
    }

    /// A process closes its sockets a moment before its exit is reported.
    async fn is_exiting(&self) -> bool {
        let Some(group) = self.group.as_ref().and_then(Weak::upgrade) else { return true };
        timeout(EXIT_NOTICE, group.exited()).await.is_ok()
    }
}

/// A 500, as from of-watchdog: the fault is the function's, not the way's to it.
fn no_answer(error: CallError) -> Response<Body> {
    let mut response = marked(error.into_response("the function"));
    if response.status() == StatusCode::BAD_GATEWAY {
        *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    }
    response
}

//! OpenFaaS's limits on a whole request have no default, so that a function's `exec_timeout` is enough.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode, request};
use http_body::{Body as HttpBody, Frame, SizeHint};
use qfaas_transport::{Body, BoxError, headers, platform_error, upgrade};
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};

use crate::ClientLimits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    /// For the request's body to arrive.
    pub read: Option<Duration>,
    /// For the answer to end.
    pub write: Option<Duration>,
    /// The same, for all but a stream of logs.
    pub upstream: Option<Duration>,
    /// The listeners enforce these.
    pub clients: ClientLimits,
}

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    name: &'static str,
    pub length: Duration,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {:?}", self.name, self.length)
    }
}

impl Timeouts {
    pub(crate) fn limit_requests(&self) -> bool {
        self.read.or(self.write).or(self.upstream).is_some()
    }

    /// The one that would end a function's answer first.
    pub(crate) fn on_answers(self) -> Option<Limit> {
        let limits = [("upstream_timeout", self.upstream), ("write_timeout", self.write)];
        let set = limits.into_iter().filter_map(|(name, length)| Some(Limit { name, length: length? }));
        set.min_by_key(|limit| limit.length)
    }

    pub(crate) async fn enforce(
        mut self,
        head: request::Parts,
        mut body: Body,
        serve: impl AsyncFnOnce(request::Parts, Body) -> Response<Body>,
    ) -> Response<Body> {
        let start = Instant::now();
        // An open WebSocket is no longer a request and its answer.
        let upgrades = upgrade::is_marked(&head.headers);
        if head.uri.path() == "/system/logs" {
            self.upstream = None;
        }
        let too_slow = Rc::new(Cell::new(false));
        if let Some(length) = self.read.filter(|_| !upgrades && !body.is_end_stream()) {
            let limit = Limit { name: "read_timeout", length };
            body = Limited::wrap(body, start, limit, Rc::clone(&too_slow));
        }
        let mut response = match self.on_answers() {
            None => serve(head, body).await,
            Some(limit) => match timeout_at(start + limit.length, serve(head, body)).await {
                Ok(response) if upgrade::is_marked(response.headers()) => response,
                Ok(response) => response.map(|body| Limited::wrap(body, start, limit, Rc::default())),
                Err(_) => no_answer(limit),
            },
        };
        if too_slow.get() && response.headers().get(headers::ERROR).is_some_and(|code| code == "request-body")
        {
            *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
        }
        response
    }
}

fn no_answer(limit: Limit) -> Response<Body> {
    let message = format_args!(
        "No answer came within the {limit}. The call may have run. Raise {}, or unset it to leave the limit \
         to the function's exec_timeout.",
        limit.name
    );
    platform_error(StatusCode::GATEWAY_TIMEOUT, "gateway-timeout", message)
}

/// A body that ends in an error if it is not over in time.
struct Limited {
    body: Body,
    limit: Limit,
    expiry: Pin<Box<Sleep>>,
    expired: Rc<Cell<bool>>,
}

impl Limited {
    fn wrap(body: Body, start: Instant, limit: Limit, expired: Rc<Cell<bool>>) -> Body {
        Body::boxed(Self { body, limit, expiry: Box::pin(sleep_until(start + limit.length)), expired })
    }
}

impl HttpBody for Limited {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        // A body that was all there, while its call waited for a replica, is not late.
        let is_over = matches!(frame, Poll::Ready(None | Some(Err(_)))) || self.body.is_end_stream();
        if is_over || self.expiry.as_mut().poll(cx).is_pending() {
            return frame;
        }
        self.expired.set(true);
        Poll::Ready(Some(Err(format!("it took longer than the {}", self.limit).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

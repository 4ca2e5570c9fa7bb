//! Taking a call to a stock provider, and its answer back.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::HOST;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use qfaas_api::credentials::Identity;
use qfaas_api::traffic::Awaited;
use qfaas_telemetry::Span;
use qfaas_transport::{Body, Call, CallError, Dialer, Link, Peer, Reply, headers, platform_error};
use tokio::time::timeout;

use super::StockProvider;
use crate::admission::{Kind, refusals};
use crate::context::Context;
use crate::directory::Function;
use crate::invoke::TIMEOUT_MARGIN;
use crate::metrics::Invocation;
use crate::upstream::{Failure, no_provider};

/// One thread's way to the provider.
pub(crate) struct StockCalls {
    provider: Arc<StockProvider>,
    scale_from_zero: bool,
    dialer: Rc<Dialer>,
    link: RefCell<Option<(SocketAddr, Rc<Link>)>>,
}

impl StockCalls {
    pub fn new(provider: Arc<StockProvider>, scale_from_zero: bool, dialer: Rc<Dialer>) -> Self {
        Self { provider, scale_from_zero, dialer, link: RefCell::default() }
    }

    pub async fn invoke(
        &self,
        kind: Kind,
        function: &Function,
        request: Request<Body>,
        context: &Context<'_>,
        mut invocation: Invocation,
    ) -> Response<Body> {
        let span = context.span.call(&function.id);
        // Nobody can prove who they are through a stock provider, so a private function takes no call.
        let response = match self.address_to_provider(function, request) {
            _ if function.state.load().callers.is_some() => context.not_allowed(function),
            Err(message) => platform_error(StatusCode::BAD_REQUEST, "bad-request", message),
            Ok(mut request) => {
                span.pass_on(request.headers_mut());
                self.deliver(kind, function, Call::new(request), &mut invocation, &span).await
            }
        };
        span.cover(invocation.answered(response))
    }

    async fn deliver(
        &self,
        kind: Kind,
        function: &Function,
        mut call: Call,
        invocation: &mut Invocation,
        span: &Span,
    ) -> Response<Body> {
        let arrived = Instant::now();
        let (mut waited, mut resent) = (false, false);
        loop {
            if self.must_wait(function) {
                let _waiting = (span.stage("wait"), invocation.cold_start());
                invocation.begin_wait();
                if let Some(refusal) = Box::pin(self.wait_for_replica(kind, function)).await {
                    return refusal;
                }
                waited = true;
            }
            let (sent, state) = (Instant::now(), function.state.load_full());
            if state.deleted {
                return refusals::not_found(&function.id);
            }
            if waited {
                invocation.restart_clock(sent);
            }
            let stand_in = state.replicas.first();
            let address = stand_in.map_or_else(|| self.provider.address(), |replica| replica.address);
            let exec_timeout = stand_in.and_then(|replica| replica.exec_timeout);
            let limit = exec_timeout.map_or(Duration::MAX, |limit| limit.saturating_add(TIMEOUT_MARGIN));
            let outcome = match (timeout(limit, self.link(address).send(&mut call)).await, stand_in) {
                (Ok(outcome), _) => outcome,
                (Err(_), Some(replica)) => return refusals::timed_out(function, replica),
                (Err(_), None) => Err(CallError::Interrupted("it gave no answer".to_owned())),
            };
            if !resent && may_be_outdated(&outcome) && call.can_be_sent_again() {
                resent = true;
                if Box::pin(self.has_changed(function, &outcome, address)).await {
                    continue;
                }
            }
            let Reply { mut response, via } = match outcome {
                Ok(reply) => reply,
                Err(error) => {
                    return error.into_response(format_args!("the provider at {}", self.provider.url()));
                }
            };
            invocation.travelled(via);
            span.travelled(via, sent, call.connected());
            *response.version_mut() = Version::HTTP_11;
            let fields = response.headers_mut();
            fields.insert(headers::TRANSPORT, HeaderValue::from_static(via.as_str()));
            fields.remove(headers::ATTESTATION);
            if waited {
                headers::add_timing(fields, "wait", sent - arrived, None);
            }
            headers::add_timing(fields, "to-provider", sent.elapsed(), Some(via.as_str()));
            return response;
        }
    }

    fn address_to_provider(
        &self,
        function: &Function,
        mut request: Request<Body>,
    ) -> Result<Request<Body>, &'static str> {
        if climbs_out(request.uri().path()) {
            return Err("The path leads out of the function, by its \"..\". The call did not run.");
        }
        let url = self.provider.url();
        let target = url.target(format_args!("/function/{}{}", function.id, request.uri()));
        *request.uri_mut() = target.ok_or("The path and query are too long. Move the data to the body.")?;
        request.headers_mut().insert(HOST, url.host_header());
        Ok(request)
    }

    fn must_wait(&self, function: &Function) -> bool {
        let state = function.state.load();
        self.scale_from_zero && state.replicas.is_empty() && !state.deleted
    }

    /// Returns the answer if there is none to be had.
    async fn wait_for_replica(&self, kind: Kind, function: &Function) -> Option<Response<Body>> {
        let (id, state, meter) = (&function.id, function.state.load_full(), &function.meter.traffic);
        let (traffic, awaited) = (state.policy.traffic, Awaited::Start);
        let _place = (kind == Kind::Synchronous).then(|| meter.wait());
        if kind == Kind::Synchronous && meter.waiting() > traffic.max_waiting(awaited) {
            return Some(refusals::no_place(function, &state, awaited));
        }
        let limit = traffic.wait_timeout(awaited);
        let scale_up = async {
            while self.must_wait(function) {
                self.provider.scale_up(id).await?;
            }
            Ok::<_, Failure>(())
        };
        match timeout(limit, scale_up).await {
            Ok(outcome) => {
                outcome.err().map(|failure| no_provider(self.provider.url(), &failure).map(Body::from))
            }
            Err(_) => Some(refusals::waited_out(function, &state, awaited, limit)),
        }
    }

    /// Whether the provider confirms that it had nowhere to send the call, or has moved.
    async fn has_changed(
        &self,
        function: &Function,
        outcome: &Result<Reply, CallError>,
        tried: SocketAddr,
    ) -> bool {
        let known = self.provider.discover(&function.id).await.is_ok();
        let is_idle = || function.state.load().deleted || self.must_wait(function);
        known && if outcome.is_ok() { is_idle() } else { self.provider.address() != tried }
    }

    fn link(&self, address: SocketAddr) -> Rc<Link> {
        let mut kept = self.link.borrow_mut();
        kept.take_if(|(earlier, _)| *earlier != address);
        // Plain TCP checks no identity.
        let new = || (address, Rc::new(self.dialer.link(Peer::new(address, Identity::Gateway))));
        Rc::clone(&kept.get_or_insert_with(new).1)
    }
}

/// A function can be scaled to zero or deleted behind the gateway's back. The provider's library then
/// answers a marked 503. A watchdog times every call that it ran, so such a function can't pass for it.
fn may_be_outdated(outcome: &Result<Reply, CallError>) -> bool {
    match outcome {
        Ok(Reply { response, .. }) => {
            response.status() == StatusCode::SERVICE_UNAVAILABLE
                && response.headers().get("x-openfaas-internal").is_some_and(|maker| maker == "proxy")
                && !response.headers().contains_key(headers::DURATION)
        }
        Err(error) => matches!(error, CallError::Unreachable(_)),
    }
}

/// A provider that cleans paths would take such a call to another function, or to its API.
pub(crate) fn climbs_out(path: &str) -> bool {
    if !path.contains("..") && !path.contains("%2") {
        return false;
    }
    let leaves = |path: &str| {
        let depth = path.split('/').try_fold(0_usize, |depth, segment| match segment {
            "" | "." => Some(depth),
            ".." => depth.checked_sub(1),
            _ => Some(depth + 1),
        });
        depth.is_none()
    };
    // Some decode slashes before they clean, and some after. Either reading can be the one that climbs.
    let path = path.to_ascii_lowercase().replace("%2e", ".");
    leaves(&path) || leaves(&path.replace("%2f", "/"))
}

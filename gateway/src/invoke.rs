//! Taking one call to a replica, and its answer back.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, Request, Response, StatusCode, Version};
use qfaas_api::provider::Provider;
use qfaas_telemetry::Span;
use qfaas_transport::{Body, Call, CallError, Dialer, Link, Reply, headers, platform_error};
use rustc_hash::FxHashMap;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub(crate) use crate::admission::refusals::not_found;
use crate::admission::refusals::{timed_out, too_late};
use crate::admission::{Kind, Progress, Wait, ejection, entry};
use crate::confidential::Guest;
use crate::context::Context;
use crate::directory::{Directory, Function, Replica};
use crate::live::Recorder;
use crate::metrics::Invocation;
use crate::stock::StockCalls;

/// The handler enforces `exec_timeout`, and says more about it. The gateway steps in this much later.
pub(crate) const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

pub(crate) struct Invoker {
    directory: Arc<Directory>,
    dialer: Rc<Dialer>,
    provider: Arc<dyn Provider>,
    /// A stock provider takes every call itself.
    stock: Option<StockCalls>,
    live: Rc<Recorder>,
    /// By the replica's serial.
    links: RefCell<FxHashMap<u64, KeptLink>>,
}

type KeptLink = (Arc<Replica>, Rc<Link>);

impl Invoker {
    pub fn new(
        directory: Arc<Directory>,
        dialer: Rc<Dialer>,
        provider: Arc<dyn Provider>,
        stock: Option<StockCalls>,
    ) -> Self {
        let live = Recorder::new(Arc::clone(&directory.live));
        Self { directory, dialer, provider, stock, live, links: RefCell::default() }
    }

    /// Closes the links to replicas that have left, and keeps TLS set-up out of the way of calls.
    pub async fn follow_directory(self: Rc<Self>) {
        let mut changes = self.directory.changes();
        loop {
            self.dialer.prepare();
            self.links.borrow_mut().retain(|_, (replica, _)| !replica.is_gone());
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn invoke(
        &self,
        function: &Function,
        request: Request<Body>,
        context: &Context<'_>,
    ) -> impl Future<Output = Response<Body>> {
        self.invoke_as(Kind::Synchronous, function, request, context)
    }

    /// Waits for a token and a replica without taking the place of a caller who waits for its answer.
    pub async fn invoke_queued(
        &self,
        function: &Function,
        request: Request<Body>,
        context: &Context<'_>,
        closing: &CancellationToken,
    ) -> Response<Body> {
        match closing.run_until_cancelled(entry::refusal_of_queued(function, context)).await {
            Some(Some(refusal)) => refusal,
            Some(None) => self.invoke_as(Kind::Queued, function, request, context).await,
            None => {
                let message = "The gateway is stopping. The call did not run, and stays queued.";
                platform_error(StatusCode::SERVICE_UNAVAILABLE, "rejected", message)
            }
        }
    }

    /// Every route to a function ends here, so this is where a private one is guarded.
    async fn invoke_as(
        &self,
        kind: Kind,
        function: &Function,
        request: Request<Body>,
        context: &Context<'_>,
    ) -> Response<Body> {
        let arrived = Instant::now();
        let mut hop = self.live.begin(kind, function, request.headers(), context, arrived);
        if kind == Kind::Synchronous
            && let Some(refusal) = entry::refusal(function, context, arrived)
        {
            hop.answered(refusal.status().as_u16(), refusal.headers());
            hop.end(arrived, &function.meter.recent);
            return refusal;
        }
        let mut invocation = function.meter.start(arrived, hop);
        if let Some(stock) = &self.stock {
            return Box::pin(stock.invoke(kind, function, request, context, invocation)).await;
        }
        let mut call = Call::new(request);
        let span = context.span.call(&function.id);
        span.pass_on(call.headers_mut());
        let mut progress = Progress::new(kind, arrived);
        let response =
            self.deliver(function, &mut call, &mut progress, &mut invocation, context, &span).await;
        span.cover(invocation.answered(response))
    }

    async fn deliver(
        &self,
        function: &Function,
        call: &mut Call,
        progress: &mut Progress,
        invocation: &mut Invocation,
        context: &Context<'_>,
        span: &Span,
    ) -> Response<Body> {
        let arrived = progress.arrived;
        let (mut sent, mut waited) = (arrived, false);
        let no_answer = |error: CallError| error.into_response(format_args!("function {}", function.id));
        loop {
            if !context.is_among(function.state.load().callers.as_deref()) {
                return context.not_allowed(function);
            }
            let slot = match function.gate.pass(|replica| progress.is_untried(replica)) {
                Some(slot) => slot,
                None => {
                    let wait =
                        Wait { function, provider: &self.provider, context, span, progress, invocation };
                    let slot = match Box::pin(wait.for_slot(call)).await {
                        Ok(slot) => slot,
                        Err(refusal) => return *refusal,
                    };
                    (sent, waited) = (Instant::now(), true);
                    invocation.restart_clock(sent);
                    // Another gateway hands each free place to its own calls at once. Only the replica
                    // can let this one have a turn.
                    if progress.has_met_full_replica() {
                        call.headers_mut().insert(headers::MAY_WAIT, HeaderValue::from_static("1"));
                    }
                    slot
                }
            };
            let replica = slot.replica();
            let link = self.link(replica);
            let limit =
                replica.exec_timeout.map_or(Duration::MAX, |limit| limit.saturating_add(TIMEOUT_MARGIN));
            let remaining = context.remaining();
            if let Some(remaining) = remaining {
                if remaining.as_millis() == 0 {
                    return too_late(function, "The call did not run");
                }
                call.headers_mut().insert(headers::DEADLINE, HeaderValue::from(remaining.as_millis() as u64));
            }
            let sooner = remaining.filter(|remaining| *remaining < limit);
            let error = match timeout(sooner.unwrap_or(limit), link.send(call)).await {
                Ok(Ok(Reply { response, .. }))
                    if is_not_listening(&response) && can_move(call, function, replica, progress) =>
                {
                    CallError::Unreachable("it accepts no connection".to_owned())
                }
                Ok(Ok(Reply { mut response, via })) => {
                    ejection::answered(function, &slot, &response);
                    invocation.travelled(via);
                    span.travelled(via, sent, call.connected());
                    *response.version_mut() = Version::HTTP_11;
                    let fields = response.headers_mut();
                    fields.insert(headers::TRANSPORT, HeaderValue::from_static(via.as_str()));
                    Guest::mark(slot.replica().guest.as_deref(), fields);
                    if waited {
                        headers::add_timing(fields, "wait", sent - arrived, None);
                    }
                    headers::add_timing(fields, "to-worker", sent.elapsed(), Some(via.as_str()));
                    return response.map(|body| body.holding(slot));
                }
                Ok(Err(error @ (CallError::RequestBody(_) | CallError::HeadersTooLarge))) => {
                    return no_answer(error);
                }
                Ok(Err(error @ CallError::Interrupted(_))) => {
                    ejection::fell_silent(function, replica, &link);
                    return no_answer(error);
                }
                Ok(Err(error)) => error,
                Err(_) if sooner.is_some() => return too_late(function, "The call may have run"),
                Err(_) => {
                    ejection::fell_silent(function, replica, &link);
                    return timed_out(function, replica);
                }
            };
            ejection::turned_away(function, replica, &link, &error);
            if !call.can_be_sent_again() {
                return no_answer(error);
            }
            if call.headers_mut().remove(headers::MAY_WAIT).is_some() {
                progress.forget_full_replicas();
            }
            progress.note(replica, error, sent);
            if let Some(error) = progress.final_error(&function.state.load(), Instant::now()) {
                return no_answer(error);
            }
        }
    }

    fn link(&self, replica: &Arc<Replica>) -> Rc<Link> {
        let mut links = self.links.borrow_mut();
        if let Some((_, link)) = links.get(&replica.serial) {
            return Rc::clone(link);
        }
        let link = Rc::new(self.dialer.link(Arc::clone(&replica.peer)));
        if !replica.is_gone() {
            links.insert(replica.serial, (Arc::clone(replica), Rc::clone(&link)));
        }
        link
    }
}

/// The handler could not connect to its function. It removes this header from a function's own answers.
fn is_not_listening(response: &Response<Body>) -> bool {
    response.status().is_server_error()
        && response.headers().get(headers::ERROR).is_some_and(|code| code == "unreachable")
}

fn can_move(call: &Call, function: &Function, from: &Replica, progress: &Progress) -> bool {
    let is_left = |other: &Arc<Replica>| other.serial != from.serial && !progress.has_failed(other);
    call.can_be_sent_again() && function.state.load().replicas.iter().any(is_left)
}

//! The answers for calls that got no replica, or no answer from it in time.

use std::fmt::{Arguments, Display};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderValue, Response, StatusCode};
use qfaas_api::provider::STOPPING;
use qfaas_api::traffic::{Awaited, MAX_WAITING_LABEL, RATE_LIMIT_LABEL, Rate, WAIT_TIMEOUT_LABEL};
use qfaas_transport::{Body, platform_error};

use crate::directory::{Function, Replica, Snapshot};
use crate::metrics::Refused;

/// The answer for every waiting call, if no replica is to be expected.
pub(crate) fn hopeless(function: &Function, state: &Snapshot) -> Option<Response<Body>> {
    let id = &function.id;
    if state.deleted {
        return Some(not_found(id));
    }
    let problem = state.problem.as_ref().filter(|_| state.replicas.is_empty())?;
    if problem == STOPPING {
        let message =
            format_args!("Function {id} has no replica, as {problem}. The call did not run. Try again.");
        return Some(platform_error(StatusCode::SERVICE_UNAVAILABLE, "not-ready", message));
    }
    if state.unattested {
        let message = format_args!(
            "Function {id} has no attested worker, so the call did not run: {problem}. \
             The function's status and the gateway's log say more."
        );
        return Some(platform_error(StatusCode::SERVICE_UNAVAILABLE, "attestation-failed", message));
    }
    let message = format_args!("Function {id} cannot start, so the call did not run: {problem}");
    Some(platform_error(StatusCode::SERVICE_UNAVAILABLE, "cannot-start", message))
}

pub(crate) fn no_place(function: &Function, state: &Snapshot, awaited: Awaited) -> Response<Body> {
    function.meter.traffic.refuse(Refused::LineFull);
    let places = state.policy.traffic.max_waiting(awaited);
    let cause = format_args!("no more than {places} calls may wait");
    unavailable(function, state, awaited, cause, MAX_WAITING_LABEL)
}

pub(crate) fn waited_out(
    function: &Function,
    state: &Snapshot,
    awaited: Awaited,
    limit: Duration,
) -> Response<Body> {
    function.meter.traffic.refuse(Refused::WaitTimeout);
    unavailable(function, state, awaited, format_args!("the call has waited {limit:?}"), WAIT_TIMEOUT_LABEL)
}

fn unavailable(
    function: &Function,
    state: &Snapshot,
    awaited: Awaited,
    cause: Arguments<'_>,
    label: &str,
) -> Response<Body> {
    let (id, limit) = (&function.id, max_inflight(state));
    match awaited {
        Awaited::Room => full(format_args!(
            "Each replica of function {id} has max_inflight={limit} calls open, and {cause}. The call did not \
             run. Try again, add replicas, or raise max_inflight or the label {label}."
        )),
        Awaited::Start => {
            let message = format_args!(
                "Function {id} has no ready replica, and {cause}. The call did not run. \
                 See the function's log and try again, or raise the label {label}."
            );
            platform_error(StatusCode::SERVICE_UNAVAILABLE, "not-ready", message)
        }
    }
}

pub(super) fn deadlock(function: &Function, state: &Snapshot) -> Response<Body> {
    function.meter.traffic.refuse(Refused::Deadlock);
    let (id, limit) = (&function.id, max_inflight(state));
    full(format_args!(
        "Each replica of function {id} has max_inflight={limit} calls open, and all of those wait for \
         further calls to the same function. The call did not run. Add replicas, or raise max_inflight."
    ))
}

fn full(message: Arguments<'_>) -> Response<Body> {
    platform_error(StatusCode::TOO_MANY_REQUESTS, "max-inflight", message)
}

fn max_inflight(state: &Snapshot) -> usize {
    state.replicas.iter().find_map(|replica| replica.load.limit()).map_or(0, usize::from)
}

pub(super) fn rate_limited(function: &Function, rate: Rate, wait: Duration) -> Response<Body> {
    function.meter.traffic.refuse(Refused::RateLimit);
    let (id, Rate { calls, period, burst }) = (&function.id, rate);
    let seconds = (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1);
    let message = format_args!(
        "Function {id} takes {calls} calls in {period:?}, in bursts of up to {burst}. The call did not run. \
         Try again in {seconds}s, or raise the label {RATE_LIMIT_LABEL}."
    );
    let mut response = platform_error(StatusCode::TOO_MANY_REQUESTS, "rate-limited", message);
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(seconds));
    response
}

pub(super) fn too_many_calls(function: &Function, most: usize) -> Response<Body> {
    function.meter.traffic.refuse(Refused::TooManyCalls);
    let message = format_args!(
        "Function {} has about {most} calls open, a third of the gateway's limit on open files. The call did \
         not run. Try again, see whether the function hangs, or raise the gateway's ulimit -n.",
        function.id
    );
    platform_error(StatusCode::TOO_MANY_REQUESTS, "too-many-calls", message)
}

pub(crate) fn timed_out(function: &Function, replica: &Replica) -> Response<Body> {
    let (id, limit) = (&function.id, replica.exec_timeout.unwrap_or_default());
    let message = format_args!(
        "Function {id} gave no answer within its exec_timeout of {limit:?}. The call may have run. \
         Raise exec_timeout in the function's environment."
    );
    platform_error(StatusCode::GATEWAY_TIMEOUT, "exec-timeout", message)
}

pub(crate) fn too_late(function: &Function, outcome: &str) -> Response<Body> {
    let message = format_args!(
        "The caller's deadline passed before function {} answered. {outcome}. \
         Raise the exec_timeout or X-Timeout of the calls before it in the chain.",
        function.id
    );
    platform_error(StatusCode::GATEWAY_TIMEOUT, "deadline-exceeded", message)
}

pub(crate) fn not_found(name: impl Display) -> Response<Body> {
    let message =
        format_args!("Function {name} is not deployed. Check its name and namespace, or deploy it.");
    platform_error(StatusCode::NOT_FOUND, "function-not-found", message)
}

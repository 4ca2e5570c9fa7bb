//! One call's wait for a place on a replica.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Response;
use qfaas_api::provider::Provider;
use qfaas_api::traffic::{Awaited, DEFAULT_WAIT_FOR_START};
use qfaas_telemetry::Span;
use qfaas_transport::{Body, Call, headers};
use rustc_hash::FxBuildHasher;
use tokio::time::sleep_until;

use super::line::Caller;
use super::{Kind, Progress, Slot, refusals};
use crate::context::Context;
use crate::directory::{Function, Replica, Snapshot};
use crate::metrics::Invocation;
use crate::wake;

/// On HTTP/1.1, that a caller has left shows only behind its body. So this much of it is read meanwhile.
const READ_AHEAD_BYTES: usize = 128 << 10;

/// How long chains may hold every place of a function that they wait for. A scale-up may begin meanwhile.
const DEADLOCK_PATIENCE: Duration = Duration::from_secs(1);

type Refusal = Box<Response<Body>>;

pub(crate) struct Wait<'a> {
    pub function: &'a Function,
    pub provider: &'a Arc<dyn Provider>,
    pub context: &'a Context<'a>,
    pub span: &'a Span,
    pub progress: &'a mut Progress,
    pub invocation: &'a mut Invocation,
}

impl Wait<'_> {
    pub async fn for_slot(mut self, call: &mut Call) -> Result<Slot<Replica>, Refusal> {
        let (function, caller) = (self.function, self.caller(call));
        let state = function.state.load_full();
        self.look_at(&state)?;
        function.demand.press();
        let (awaited, had_turn) = (self.awaited(&state), self.progress.error.is_some());
        let places = state.policy.traffic.max_waiting(awaited);
        let joined = function.gate.join(caller, self.progress.arrived, places, had_turn);
        let mut place = joined.ok_or_else(|| refusals::no_place(function, &state, awaited))?;
        drop(state);

        let _counted = function.meter.traffic.wait();
        self.invocation.begin_wait();
        let waiting = self.span.stage("wait");
        let mut cold_start = None;
        let mut body_failure = pin!(call.read_ahead(READ_AHEAD_BYTES));
        let mut may_deadlock = matches!(caller, Caller::Returning { .. });
        let mut is_deadlocked = false;
        loop {
            let alarm = function.gate.alarm.notified();
            let state = function.state.load_full();
            self.look_at(&state)?;
            if state.replicas.is_empty() {
                cold_start.get_or_insert_with(|| (waiting.stage("cold start"), self.invocation.cold_start()));
            }
            let mut until = self.time_left(&state)?;
            if may_deadlock {
                let was_deadlocked = std::mem::replace(&mut is_deadlocked, self.chains_hold_all(&state));
                if was_deadlocked && is_deadlocked {
                    return Err(refusals::deadlock(function, &state).into());
                }
                // Only the call that closes the ring has to give way.
                may_deadlock = is_deadlocked;
                until = if is_deadlocked { until.min(Instant::now() + DEADLOCK_PATIENCE) } else { until };
            }
            tokio::select! {
                biased;
                error = &mut body_failure => {
                    return Err(error.into_response(format_args!("function {}", function.id)).into());
                }
                slot = place.granted() => {
                    let state = function.state.load();
                    self.check_caller(&state)?;
                    return slot.ok_or_else(|| refusals::no_place(function, &state, self.awaited(&state)).into());
                }
                () = alarm => {}
                () = sleep_until(until.into()) => {}
            }
        }
    }

    /// Wakes the function if it sleeps, and fails if there is nothing to wait for.
    fn look_at(&mut self, state: &Arc<Snapshot>) -> Result<(), Refusal> {
        self.check_caller(state)?;
        if let Some(response) = refusals::hopeless(self.function, state) {
            return Err(response.into());
        }
        wake::if_asleep(&self.function.id, state, self.provider);
        self.progress.awaited_start |= state.replicas.is_empty();
        Ok(())
    }

    fn check_caller(&self, state: &Snapshot) -> Result<(), Refusal> {
        match self.context.is_among(state.callers.as_deref()) {
            true => Ok(()),
            false => Err(self.context.not_allowed(self.function).into()),
        }
    }

    fn awaited(&self, state: &Snapshot) -> Awaited {
        let can_fill =
            |replica: &Arc<Replica>| replica.load.limit().is_some() && !self.progress.has_failed(replica);
        if state.replicas.iter().any(can_fill) { Awaited::Room } else { Awaited::Start }
    }

    /// Returns when the wait ends.
    fn time_left(&self, state: &Snapshot) -> Result<Instant, Refusal> {
        let awaited = self.awaited(state);
        let limit = match self.progress.kind {
            Kind::Queued => DEFAULT_WAIT_FOR_START,
            Kind::Synchronous if self.progress.awaited_start => {
                state.policy.traffic.wait_timeout(Awaited::Start)
            }
            Kind::Synchronous => state.policy.traffic.wait_timeout(awaited),
        };
        let (now, own) = (Instant::now(), self.progress.arrived + limit);
        match self.context.deadline.filter(|callers| *callers < own) {
            Some(callers) if now < callers => Ok(callers),
            None if now < own => Ok(own),
            Some(_) => {
                Err(refusals::too_late(self.function, "It had no free replica, so the call did not run")
                    .into())
            }
            None => Err(refusals::waited_out(self.function, state, awaited, limit).into()),
        }
    }

    fn chains_hold_all(&self, state: &Snapshot) -> bool {
        let is_complete =
            !state.replicas.is_empty() && state.replicas.len() >= state.replicas_wanted as usize;
        is_complete && state.capacity().is_some_and(|places| self.function.gate.held_by_chains() >= places)
    }

    fn caller(&self, call: &mut Call) -> Caller {
        match (self.progress.kind, self.context.visits_to(self.function)) {
            (Kind::Queued, _) => Caller::Queue,
            (_, 0) => Caller::Named(identify(self.context.source())),
            (_, holds) => {
                // A caller that passes on no deadline passes on no id either, and its calls get new ones.
                let id = call.headers_mut().get(headers::CALL_ID).filter(|_| self.context.deadline.is_some());
                Caller::Returning { chain: hash(id), holds }
            }
        }
    }
}

/// One IPv6 host has a whole /64 to call from.
fn identify(source: &str) -> u64 {
    match source.parse() {
        Ok(IpAddr::V6(address)) => hash(address.to_bits() >> 64),
        _ => hash(source),
    }
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_an_address_or_an_ipv6_network() {
        assert_eq!(identify("2001:db8::1"), identify("2001:db8::ffff:2"));
        assert_ne!(identify("2001:db8::1"), identify("2001:db8:0:1::1"));
        assert_ne!(identify("192.0.2.1"), identify("192.0.2.2"));
    }
}

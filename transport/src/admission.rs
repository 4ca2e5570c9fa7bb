//! The checks between any transport and the service: who calls, and whether this send may run.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use qfaas_api::credentials::Identity;
use qfaas_api::link::LinkSettings;
use tokio::sync::Notify;

use crate::attested::{AttestedCaller, Callers, Desk, GuestCaller, Visit};
use crate::identity::Holder;
use crate::replay::{ATTEMPT, Attempt, Guard, Refusal, Sending};
use crate::stats::{ACCEPTED, Count, report};
use crate::{Body, Keyring, MAX_HEADER_BYTES, headers, platform_error, version};

/// Answers calls. Its future, or the response's body, is dropped when the caller leaves.
pub trait Service: 'static {
    /// `caller` is what the peer's certificate says. Plain TCP has none.
    fn call(
        self: Rc<Self>,
        request: Request<Body>,
        caller: Option<Rc<Identity>>,
    ) -> impl Future<Output = Result<Response<Body>, Rejected>>;
}

/// The service is full and has run nothing, so the caller may go to another replica.
#[derive(Clone, Copy, Debug)]
pub struct Rejected;

/// What all the listeners of one process share. Make one: it holds the replay guard.
pub struct Acceptor {
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) settings: LinkSettings,
    pub(crate) guests: Arc<Callers>,
    guard: Mutex<Guard>,
}

impl Acceptor {
    pub fn new(keyring: Arc<Keyring>, settings: LinkSettings) -> Arc<Self> {
        Arc::new(Self {
            keyring,
            settings,
            guests: Arc::default(),
            guard: Mutex::new(Guard::new(Instant::now())),
        })
    }
}

/// The authenticated other end of one connection.
#[derive(Clone)]
pub(crate) struct Caller {
    pub identity: Rc<Identity>,
    expires: SystemTime,
    accepted: Instant,
    early_data_accepted: bool,
    /// At a gateway, if a guest calls.
    pub guest: Option<Rc<GuestCaller>>,
    /// At a guest, if this connection may be attested.
    pub visit: Option<Rc<Visit>>,
}

impl Caller {
    pub fn new(holder: Holder, acceptor: &Acceptor, accepted: Instant, early_data_accepted: bool) -> Self {
        let guest = holder.guest.map(|key| Rc::new(acceptor.guests.find(key)));
        let (identity, expires) = (Rc::new(holder.identity), holder.expires);
        Self { identity, expires, accepted, early_data_accepted, guest, visit: None }
    }
}

/// One listener's way in to its service.
pub(crate) struct Admission<S> {
    pub acceptor: Arc<Acceptor>,
    pub activity: Rc<Activity>,
    pub service: Rc<S>,
    /// A confidential worker has one.
    pub desk: Option<Desk>,
}

impl<S: Service> Admission<S> {
    pub async fn admit(
        &self,
        mut request: Request<Body>,
        caller: Option<&Caller>,
    ) -> Result<Response<Body>, Refusal> {
        if !version::is_spoken(request.headers_mut()) {
            return Err(Refusal::Version);
        }
        let mut identity = caller.map(|caller| Rc::clone(&caller.identity));
        // The guard comes first: only an attempt that it has marked as seen may be rejected, because
        // the caller takes that as leave to run the call elsewhere.
        if let Some(caller) = caller {
            if let Some(desk) = self.desk.as_ref().filter(|_| !request.headers().contains_key(ATTEMPT)) {
                return Ok(Box::pin(desk.answer(request, caller.visit.as_deref())).await);
            }
            self.check(&mut request, caller)?;
            if let Some(guest) = &caller.guest {
                match guest.admit().await {
                    Ok(attested) => identity = Some(Rc::new(attested)),
                    Err(refusal) => return Ok(*refusal),
                }
                request.extensions_mut().insert(AttestedCaller);
            }
        }
        if self.activity.is_draining() {
            return Err(Refusal::Rejected);
        }
        let mut response =
            Rc::clone(&self.service).call(request, identity).await.map_err(|Rejected| Refusal::Rejected)?;
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            Refusal::disclaim(response.headers_mut());
        }
        let size = headers::section_size(response.headers());
        if caller.is_some_and(|caller| *caller.identity == Identity::Gateway)
            && crate::quic::fits_in_a_section(size + report::ROOM_BYTES)
        {
            report::attach(response.headers_mut());
        }
        if !crate::quic::fits_in_a_section(size) {
            let message = format_args!(
                "The answer's headers pass the limit of {MAX_HEADER_BYTES} bytes. Move the data to the body."
            );
            response = platform_error(StatusCode::BAD_GATEWAY, "headers-too-large", message);
        }
        Ok(response)
    }

    /// `admit` for the transports that hyper serves.
    pub async fn answer(self: Rc<Self>, request: Request<Body>, caller: Option<Caller>) -> Response<Body> {
        let call = self.activity.calls.mark();
        let (mut head, body) = request.into_parts();
        headers::to_origin_form(&mut head);
        let answered = self.admit(Request::from_parts(head, body), caller.as_ref()).await;
        answered.unwrap_or_else(Refusal::into_response).map(|body| body.holding(call))
    }

    fn check(&self, request: &mut Request<Body>, caller: &Caller) -> Result<(), Refusal> {
        let attempt = request.headers_mut().remove(ATTEMPT);
        let attempt = attempt.as_ref().and_then(Attempt::parse).ok_or(Refusal::Unmarked)?;
        if attempt.sending == Sending::Early && !caller.early_data_accepted {
            // quiche sends refused early data again by itself, with nothing to mark it as a resend.
            return Err(Refusal::Restarted);
        }
        if SystemTime::now() >= caller.expires {
            return Err(Refusal::Expired);
        }
        let meant_for_us =
            attempt.meant_for.is_some_and(|name| self.acceptor.keyring.keys().holds_ticket_key(name));
        let any_age = meant_for_us || request.method().is_safe();
        let verdict = self.acceptor.guard.lock().admit(attempt, any_age, caller.accepted, Instant::now());
        verdict.inspect_err(|refusal| ACCEPTED.add(counted_as(*refusal, attempt.sending), 1))
    }
}

/// For a refusal by the replay guard.
fn counted_as(refusal: Refusal, sending: Sending) -> Count {
    match (refusal, sending) {
        (Refusal::TooEarly, _) => Count::GuardFull,
        (Refusal::Restarted, _) => Count::Restarted,
        (_, Sending::Again { .. }) => Count::Resend,
        (_, Sending::Early | Sending::Late) => Count::Copy,
    }
}

/// How busy a listener is, and whether it still takes calls.
#[derive(Default)]
pub(crate) struct Activity {
    pub calls: Rc<Tally>,
    pub connections: Rc<Tally>,
    draining: Cell<bool>,
    drain_started: Notify,
}

impl Activity {
    pub fn is_draining(&self) -> bool {
        self.draining.get()
    }

    pub fn start_draining(&self) {
        self.draining.set(true);
        self.drain_started.notify_waiters();
    }

    /// When to close a TCP connection that opens now. One that opens during the drain gets time to
    /// have its call rejected: closing would leave the caller unsure whether the call ran.
    pub async fn time_to_close(&self) {
        if self.is_draining() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.draining().await;
    }

    pub async fn draining(&self) {
        while !self.is_draining() {
            self.drain_started.notified().await;
        }
    }
}

/// Counts things for as long as their marks are held.
#[derive(Default)]
pub(crate) struct Tally {
    count: Cell<usize>,
    emptied: Notify,
}

pub(crate) struct Mark(Rc<Tally>);

impl Tally {
    pub fn mark(self: &Rc<Self>) -> Mark {
        self.count.set(self.count.get() + 1);
        Mark(Rc::clone(self))
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    pub async fn empty(&self) {
        while self.count() > 0 {
            self.emptied.notified().await;
        }
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.0.count.set(self.0.count() - 1);
        if self.0.count() == 0 {
            self.0.emptied.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_data_that_meets_a_full_guard_counts_as_guard_full() {
        let now = Instant::now();
        let mut guard = Guard::new(now);
        let refusal = (0..1 << 20).find_map(|sender| {
            let attempt =
                Attempt { sender, sequence: 0, first_sent: 0, sending: Sending::Early, meant_for: None };
            guard.admit(attempt, false, now, now).err()
        });
        assert_eq!(refusal.map(|refusal| counted_as(refusal, Sending::Early)), Some(Count::GuardFull));
    }

    #[test]
    fn a_resend_that_meets_a_younger_process_counts_as_restarted() {
        let (now, sending) = (Instant::now(), Sending::Again { lead: Duration::from_secs(1) });
        let attempt = Attempt { sender: 1, sequence: 0, first_sent: 0, sending, meant_for: None };
        let refusal = Guard::new(now).admit(attempt, false, now, now).unwrap_err();
        assert_eq!(counted_as(refusal, sending), Count::Restarted);
    }
}

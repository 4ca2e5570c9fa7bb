//! Calls to one peer, over whichever transport is set and works.

mod delivery;
mod dialer;
#[cfg(test)]
mod model;
mod peer;
mod routes;
mod sends;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::{Request, Response};
use qfaas_api::link::Transport;

use delivery::Delivery;
pub use dialer::Dialer;
pub use peer::Peer;
pub(crate) use peer::{Ticket, is_current};
use routes::{Held, Route, Routes};
use sends::{Failure, Sends};

use crate::replay::{Attempt, Refusal, Sending};
use crate::stats::report;
use crate::{Body, Call, CallError, Http1Pool, Http1Target, headers};

/// How long `warm_up` waits for a ticket after its handshake.
const TICKET_WAIT: Duration = Duration::from_secs(1);
/// A stock watchdog closes an idle connection after its `read_timeout`, and a call that met that would fail.
const WATCHDOG_KEEPALIVE: Duration = Duration::from_millis(1500);

/// How a call travelled: the value of `X-Qfaas-Transport`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    QuicZeroRtt,
    QuicHandshake,
    QuicWarm,
    Tls,
    Tcp,
}

impl Via {
    pub const ALL: [Self; 5] = [Self::QuicZeroRtt, Self::QuicHandshake, Self::QuicWarm, Self::Tls, Self::Tcp];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::QuicZeroRtt => "quic-0rtt",
            Self::QuicHandshake => "quic-handshake",
            Self::QuicWarm => "quic-warm",
            Self::Tls => "tls",
            Self::Tcp => "tcp",
        }
    }
}

#[derive(Debug)]
pub struct Reply {
    pub response: Response<Body>,
    pub via: Via,
}

/// One thread's way to one peer. Dropping it lets the open calls finish.
pub struct Link {
    routes: Rc<Routes>,
    plain: Option<Http1Pool>,
    sender: u64,
    next_sequence: Cell<u64>,
}

impl Link {
    fn new(dialer: Rc<Dialer>, peer: Arc<Peer>) -> Self {
        let keepalive = dialer.settings.keepalive;
        let keepalive = if peer.is_plain { keepalive.min(WATCHDOG_KEEPALIVE) } else { keepalive };
        let plain = (peer.is_plain || dialer.settings.transport == Transport::Tcp && peer.record.is_none())
            .then(|| Http1Pool::new(Http1Target::Peer(peer.address), keepalive));
        let sender = u64::from_ne_bytes(crate::random_key().0.first_chunk().copied().unwrap_or_default());
        Self { routes: Routes::new(dialer, peer), plain, sender, next_sequence: Cell::new(0) }
    }

    /// Sends the call, more than once if need be, so that it runs at most once.
    pub async fn send(&self, call: &mut Call) -> Result<Reply, CallError> {
        let target_bytes = call.head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        if !crate::quic::fits_in_a_section(target_bytes + headers::section_size(&call.head.headers)) {
            return Err(CallError::HeadersTooLarge);
        }
        let mut outcome = match &self.plain {
            Some(pool) => send_plain(pool, call).await,
            None => Delivery::new(&self.routes, call, self.new_attempt()).run().await,
        };
        if let (Ok(reply), None) = (&mut outcome, &self.plain) {
            report::absorb(reply.response.headers_mut());
        }
        outcome.map_err(|error| call.body_failure().map_or(error, CallError::RequestBody))
    }

    /// Makes a full handshake now, so that later calls find a connection or at least a ticket.
    pub async fn warm_up(&self) -> Result<(), CallError> {
        // A guest's tickets come from its attestation.
        if self.plain.is_some() || self.routes.peer.record.is_some() {
            return Ok(());
        }
        let peer = &self.routes.peer;
        // A resumed connection would carry on under the certificates that its ticket remembers.
        peer.forget_tickets();
        self.routes.retire_all();
        let mut sends = Sends::new(Instant::now());
        loop {
            let held = Held::choose(&self.routes).await;
            let failure = match &held.route {
                Ok(Route::Quic(line)) => match line.connection.established().await {
                    Ok(_) => return await_ticket(peer.quic_ticket.filled()).await,
                    Err(closed) => self.routes.explain_unopened(closed).await,
                },
                Ok(Route::Tls(_)) => return await_ticket(peer.tls_ticket.filled()).await,
                Err(cause) => Failure::NotSent { cause: cause.clone(), passing: false },
            };
            sends.after(failure, Instant::now())?;
        }
    }

    fn new_attempt(&self) -> Attempt {
        Attempt {
            sender: self.sender,
            sequence: self.next_sequence.replace(self.next_sequence.get() + 1),
            first_sent: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            sending: Sending::Late,
            meant_for: *self.routes.peer.key_name.lock(),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.routes.shut_down();
    }
}

/// A peer that refuses our certificate does so after our side of the handshake, and gives no ticket.
async fn await_ticket(filled: impl Future<Output = ()>) -> Result<(), CallError> {
    let no_ticket =
        |_| CallError::Unreachable("it gave no session ticket: it may not trust our certificate".into());
    tokio::time::timeout(TICKET_WAIT, filled).await.map_err(no_ticket)
}

async fn send_plain(pool: &Http1Pool, call: &Call) -> Result<Reply, CallError> {
    let body = call.body().ok_or_else(|| CallError::Unreachable("the body can't be sent again".into()))?;
    let response = pool.send(Request::from_parts(call.head.clone(), body)).await?;
    match Failure::of(&response) {
        Some(Failure::Refused(Refusal::Rejected)) => Err(CallError::Rejected),
        Some(Failure::Incompatible(mismatch)) => Err(CallError::Incompatible(mismatch)),
        _ => Ok(Reply { response, via: Via::Tcp }),
    }
}

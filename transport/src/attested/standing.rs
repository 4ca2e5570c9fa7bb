//! What an attestation record allows at a given time, and the tickets that it holds. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::TICKETS;
use crate::identity::{KeyId, Protocol};
use crate::link::{Ticket, is_current};

/// With fewer tickets than this, lost handshakes are made up for before a call has to wait.
const FEW_TICKETS: usize = 4;

pub(super) type Session = Ticket<Arc<[u8]>>;

/// One process in one guest. A record is never for a second one, so no call is sent again to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Subject {
    pub key: KeyId,
    pub report_id: [u8; 32],
}

#[derive(Default)]
pub(super) struct Standing {
    pub subject: Option<Subject>,
    phase: Phase,
    /// Rises when tickets and connections lose their right to new calls.
    pub generation: u64,
    /// Rises when open calls lose theirs too.
    pub era: u64,
    /// The last attestation that tried QUIC had to take TLS.
    pub udp_blocked: bool,
    stocks: [Stock; 2],
}

#[derive(Default)]
enum Phase {
    #[default]
    Unproven,
    Live {
        expires: Instant,
    },
    /// Open calls go on. New ones fail with the cause, or without one wait for a fresh report.
    Suspended {
        expires: Instant,
        cause: Option<String>,
    },
    Void(String),
}

#[derive(Default)]
struct Stock {
    tickets: VecDeque<Session>,
    /// Handshakes under way, each of which should bring a ticket.
    lent: usize,
    asked_for: bool,
}

impl Standing {
    /// Must come before any other question.
    pub fn advance(&mut self, now: Instant) {
        if self.expires().is_some_and(|expires| expires <= now) {
            self.revoke("its attestation has expired".to_owned());
        }
    }

    /// When the open calls must end.
    pub fn expires(&self) -> Option<Instant> {
        match self.phase {
            Phase::Live { expires } | Phase::Suspended { expires, .. } => Some(expires),
            Phase::Unproven | Phase::Void(_) => None,
        }
    }

    /// Until when new calls may start. `None` while that waits for a report.
    pub fn live_until(&self) -> Result<Option<Instant>, &str> {
        match &self.phase {
            Phase::Live { expires } => Ok(Some(*expires)),
            Phase::Unproven | Phase::Suspended { cause: None, .. } => Ok(None),
            Phase::Void(cause) | Phase::Suspended { cause: Some(cause), .. } => Err(cause),
        }
    }

    pub fn grant(&mut self, expires: Instant, protocol: Protocol, tickets: Vec<Session>) {
        self.phase = Phase::Live { expires };
        let stock = self.stock(protocol);
        (stock.tickets, stock.asked_for) = (tickets.into(), false);
    }

    pub fn suspend(&mut self, cause: Option<String>) {
        match (self.expires(), cause) {
            (Some(expires), cause) => self.phase = Phase::Suspended { expires, cause },
            (None, Some(cause)) => self.phase = Phase::Void(cause),
            (None, None) => {}
        }
        self.next_generation();
    }

    pub fn revoke(&mut self, cause: String) {
        self.era += u64::from(self.expires().is_some());
        self.phase = Phase::Void(cause);
        self.next_generation();
    }

    /// The oldest goes first, so that none outlasts the key that sealed it.
    pub fn lend(&mut self, protocol: Protocol) -> Option<Session> {
        let stock = self.stock(protocol);
        let ticket = std::iter::from_fn(|| stock.tickets.pop_front()).find(|it| is_current(it.expires));
        stock.lent += usize::from(ticket.is_some());
        stock.take_stock();
        ticket
    }

    /// Ends a loan that was made in `generation`.
    pub fn repay(&mut self, generation: u64, protocol: Protocol, ticket: Option<Session>) {
        if generation == self.generation {
            let stock = self.stock(protocol);
            stock.lent -= 1;
            stock.tickets.extend(ticket.filter(|_| stock.tickets.len() < TICKETS));
            stock.take_stock();
        }
    }

    pub fn drop_tickets(&mut self, protocol: Protocol) {
        let stock = self.stock(protocol);
        stock.tickets.clear();
        stock.asked_for = true;
    }

    pub fn has_tickets(&mut self, protocol: Protocol) -> bool {
        let stock = self.stock(protocol);
        stock.tickets.len() + stock.lent > 0
    }

    /// TLS comes first: it is asked for only when a call has no other way.
    pub fn wanted(&self) -> Option<Protocol> {
        [Protocol::Tls, Protocol::Quic].into_iter().find(|protocol| self.stocks[*protocol as usize].asked_for)
    }

    /// So that the next attestation may take the other protocol.
    pub fn stop_asking(&mut self, protocol: Protocol) {
        self.stock(protocol).asked_for = false;
    }

    pub fn found_udp_blocked(&mut self) {
        self.udp_blocked = true;
        let stock = self.stock(Protocol::Quic);
        stock.tickets.clear();
        stock.asked_for = false;
    }

    fn next_generation(&mut self) {
        self.generation += 1;
        self.stocks = Default::default();
    }

    fn stock(&mut self, protocol: Protocol) -> &mut Stock {
        &mut self.stocks[protocol as usize]
    }
}

impl Stock {
    fn take_stock(&mut self) {
        self.asked_for |= self.tickets.len() + self.lent < FEW_TICKETS;
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::Protocol::{Quic, Tls};
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn ticket(number: usize) -> Session {
        Ticket::new([number as u8].into(), SystemTime::now() + 60 * MINUTE)
    }

    fn live(now: Instant) -> Standing {
        let mut standing = Standing::default();
        standing.grant(now + MINUTE, Quic, (0..TICKETS).map(ticket).collect());
        standing
    }

    #[test]
    fn a_ticket_is_lent_once_and_its_successor_ends_with_the_record() {
        let now = Instant::now();
        let mut standing = live(now);
        let lent: Vec<_> = std::iter::from_fn(|| standing.lend(Quic)).map(|it| it.session[0]).collect();
        assert_eq!(lent, (0..TICKETS as u8).collect::<Vec<_>>());
        assert!(standing.wanted().is_none(), "each handshake will bring one");
        standing.repay(0, Quic, Some(ticket(99)));
        standing.advance(now + MINUTE - Duration::from_nanos(1));
        assert_eq!((standing.live_until(), standing.era), (Ok(Some(now + MINUTE)), 0));
        standing.advance(now + MINUTE);
        assert_eq!((standing.live_until(), standing.era), (Err("its attestation has expired"), 1));
        assert!(standing.lend(Quic).is_none());
    }

    #[test]
    fn a_ticket_from_before_a_suspension_is_not_taken_back() {
        let now = Instant::now();
        let mut standing = live(now);
        standing.lend(Quic);
        standing.suspend(None);
        assert_eq!(
            (standing.live_until(), standing.expires(), standing.era),
            (Ok(None), Some(now + MINUTE), 0)
        );
        standing.grant(now + 2 * MINUTE, Tls, vec![ticket(1)]);
        standing.repay(0, Quic, Some(ticket(2)));
        assert!(standing.lend(Quic).is_none());
    }

    #[test]
    fn lost_tickets_are_asked_for_before_the_last_is_gone() {
        let mut standing = live(Instant::now());
        while standing.wanted().is_none() {
            standing.lend(Quic).unwrap();
            standing.repay(0, Quic, None);
        }
        assert_eq!(std::iter::from_fn(|| standing.lend(Quic)).count(), FEW_TICKETS - 1);
    }
}

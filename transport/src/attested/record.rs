//! A gateway's attestation record for one guest, which all its threads share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_api::credentials::Identity;
use tokio::sync::Notify;
use tokio::time::{timeout, timeout_at};

use super::standing::{Session, Standing, Subject};
use super::{AttestError, Callers};
use crate::Acceptor;
use crate::identity::Protocol;

/// How long a call waits for a report, in the rare case that it must.
const REPORT_WAIT: Duration = Duration::from_secs(10);

pub struct Record {
    pub(crate) identity: Identity,
    callers: Arc<Callers>,
    standing: Mutex<Standing>,
    /// Copies of what a warm call asks, so that it takes no lock. The time is nanoseconds from `created`.
    live_until: AtomicU64,
    generation: AtomicU64,
    created: Instant,
    /// Each has its own waiters, since a ticket comes back with every connection.
    phase_changed: Notify,
    stock_changed: Notify,
    ran_short: Notify,
}

impl Record {
    /// It allows nothing yet. While it is live, `acceptor` takes the guest's calls as `identity`'s.
    pub fn new(identity: Identity, acceptor: &Acceptor) -> Arc<Self> {
        let (standing, live_until, generation, phase_changed, stock_changed, ran_short) = Default::default();
        Arc::new(Self {
            identity,
            callers: Arc::clone(&acceptor.guests),
            standing,
            live_until,
            generation,
            created: Instant::now(),
            phase_changed,
            stock_changed,
            ran_short,
        })
    }

    pub fn is_live(&self) -> bool {
        self.created.elapsed().as_nanos() < self.live_until.load(SeqCst).into()
    }

    /// Drops the tickets, and retires the connections. Open calls go on, and new ones wait for a report.
    pub fn suspend(&self) {
        self.change(|standing| standing.suspend(None));
    }

    /// The same, but new calls fail with `cause`.
    pub fn withdraw(&self, cause: &str) {
        self.change(|standing| standing.suspend(Some(cause.to_owned())));
    }

    /// Cuts the open calls too, in both directions. New ones fail with `cause`.
    pub fn revoke(&self, cause: &str) {
        self.change(|standing| standing.revoke(cause.to_owned()));
    }

    /// Resolves when only a new attestation can bring the tickets that calls need.
    pub async fn short_of_tickets(&self) {
        self.wait(&self.ran_short, |standing| standing.wanted()).await;
    }

    pub(super) fn grant(
        self: &Arc<Self>,
        generation: u64,
        subject: Subject,
        expires: Instant,
        protocol: Protocol,
        tickets: Vec<Session>,
    ) -> Result<(), AttestError> {
        self.change(|standing| {
            if standing.generation != generation {
                return Err(AttestError::Undecided("its record changed during the attestation".to_owned()));
            }
            if *standing.subject.get_or_insert(subject) != subject {
                return Err(AttestError::Refused("another guest has taken over its address".to_owned()));
            }
            standing.udp_blocked &= protocol != Protocol::Quic;
            standing.grant(expires, protocol, tickets);
            Ok(())
        })?;
        self.callers.add(subject.key, self);
        Ok(())
    }

    pub(crate) fn drop_tickets(&self, protocol: Protocol) {
        self.change(|standing| standing.drop_tickets(protocol));
    }

    pub(crate) fn lend_now(self: &Arc<Self>, protocol: Protocol) -> Option<Loan> {
        self.change(|standing| self.lend_from(standing, protocol))
    }

    /// `None` if QUIC is asked for and does not reach the guest.
    pub(crate) async fn lend(self: &Arc<Self>, protocol: Protocol) -> Result<Option<Loan>, String> {
        let lending = self.wait(&self.stock_changed, |standing| match standing.live_until() {
            Err(cause) => Some(Err(cause.to_owned())),
            Ok(None) => None,
            Ok(Some(_)) if protocol == Protocol::Quic && standing.udp_blocked => Some(Ok(None)),
            Ok(Some(_)) => self.lend_from(standing, protocol).map(|loan| Ok(Some(loan))),
        });
        timeout(REPORT_WAIT, lending).await.unwrap_or_else(|_| Err(overdue()))
    }

    /// Waits out a suspension.
    pub(super) async fn live(&self) -> Result<(), String> {
        let settled = self.wait(&self.phase_changed, |standing| {
            standing.live_until().map(|until| until.map(drop)).map_err(str::to_owned).transpose()
        });
        timeout(REPORT_WAIT, settled).await.unwrap_or_else(|_| Err(overdue()))
    }

    pub(super) fn pass(self: &Arc<Self>) -> Pass {
        self.change(|standing| self.pass_from(standing))
    }

    fn pass_from(self: &Arc<Self>, standing: &Standing) -> Pass {
        Pass { record: Arc::clone(self), generation: standing.generation, era: standing.era }
    }

    fn lend_from(self: &Arc<Self>, standing: &mut Standing, protocol: Protocol) -> Option<Loan> {
        let ticket = standing.lend(protocol)?;
        Some(Loan { pass: self.pass_from(standing), protocol, ticket: Some(ticket) })
    }

    async fn wait<T>(&self, signal: &Notify, mut ready: impl FnMut(&mut Standing) -> Option<T>) -> T {
        loop {
            let signalled = signal.notified();
            if let Some(value) = self.change(&mut ready) {
                return value;
            }
            signalled.await;
        }
    }

    /// Every look at the standing goes through here, so none sees a record past its expiry.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Standing) -> T) -> T {
        let mut standing = self.standing.lock();
        let phase = |it: &Standing| (it.generation, it.live_until().ok().flatten(), it.udp_blocked);
        let (before, wanted_before) = (phase(&standing), standing.wanted());
        standing.advance(Instant::now());
        let result = change(&mut standing);
        let after @ (generation, live_until, _) = phase(&standing);
        if after != before {
            let nanos =
                live_until.map_or(0, |until| until.saturating_duration_since(self.created).as_nanos());
            self.live_until.store(nanos.try_into().unwrap_or(u64::MAX), SeqCst);
            self.generation.store(generation, SeqCst);
            self.phase_changed.notify_waiters();
            self.stock_changed.notify_waiters();
        }
        if standing.wanted().is_some() && wanted_before.is_none() {
            self.ran_short.notify_waiters();
        }
        result
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Some(subject) = self.standing.get_mut().subject {
            self.callers.forget(&subject.key);
        }
    }
}

fn overdue() -> String {
    format!("it was not attested again within {REPORT_WAIT:?}")
}

/// One connection's hold on a record.
#[derive(Clone)]
pub(crate) struct Pass {
    pub record: Arc<Record>,
    pub(super) generation: u64,
    era: u64,
}

impl Pass {
    pub fn takes_calls(&self) -> bool {
        self.record.generation.load(SeqCst) == self.generation && self.record.is_live()
    }

    /// Resolves when the connection must be cut. `retire` is called once it may take no new calls.
    pub async fn lapsed(&self, retire: impl Fn()) {
        loop {
            let changed = self.record.phase_changed.notified();
            let (generation, era, expires) = self.record.change(|it| (it.generation, it.era, it.expires()));
            if era != self.era {
                return;
            }
            if generation != self.generation {
                retire();
            }
            match expires {
                Some(expires) => drop(timeout_at(expires.into(), changed).await),
                None => changed.await,
            }
        }
    }
}

/// The right to one resumption. Whatever ticket it holds when it is dropped goes to the record.
pub(crate) struct Loan {
    pub pass: Pass,
    protocol: Protocol,
    ticket: Option<Session>,
}

impl Loan {
    pub fn spend(&mut self) -> Option<Session> {
        self.ticket.take()
    }

    /// With the ticket that the resumed connection gave.
    pub fn repay(mut self, ticket: Option<Session>) {
        self.ticket = ticket;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Pass { record, generation, .. } = &self.pass;
        record.change(|standing| standing.repay(*generation, self.protocol, self.ticket.take()));
        record.stock_changed.notify_waiters();
    }
}

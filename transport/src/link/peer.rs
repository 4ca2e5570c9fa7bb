//! The other end of a link, and the tickets that all threads use to reach it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use boring::ssl::SslSession;
use parking_lot::Mutex;
use qfaas_api::credentials::{Identity, TicketGrant};
use qfaas_api::link::{LinkSettings, Transport};
use tokio::sync::Notify;

use crate::identity::{Protocol, TicketKey};
use crate::stats::HeldTicket;
use crate::{CredentialsError, Keyring, Record, quic, tls};

/// A call that starts any later could arrive after the expiry.
const EXPIRY_MARGIN: Duration = Duration::from_millis(250);

pub struct Peer {
    pub(crate) address: SocketAddr,
    pub(crate) identity: Identity,
    /// The name of the ticket key that the provider gave this very process.
    pub(crate) key_name: Mutex<Option<u64>>,
    pub(crate) quic_ticket: TicketSlot<Arc<[u8]>>,
    pub(crate) tls_ticket: TicketSlot<SslSession>,
    /// For a guest, which is reached by this record's tickets and in no other way.
    pub(crate) record: Option<Arc<Record>>,
    pub(crate) is_plain: bool,
}

impl Peer {
    pub fn new(address: SocketAddr, identity: Identity) -> Arc<Self> {
        Arc::new(Self::with(address, identity, None))
    }

    /// A stock watchdog, which takes plain HTTP alone, and proves nothing of its `identity`.
    pub fn plain(address: SocketAddr, identity: Identity) -> Arc<Self> {
        Arc::new(Self { is_plain: true, ..Self::with(address, identity, None) })
    }

    /// A confidential worker. Calls reach it only while its record is live.
    pub fn guest(address: SocketAddr, record: Arc<Record>) -> Arc<Self> {
        Arc::new(Self::with(address, record.identity.clone(), Some(record)))
    }

    fn with(address: SocketAddr, identity: Identity, record: Option<Arc<Record>>) -> Self {
        Self {
            address,
            identity,
            key_name: Mutex::new(None),
            quic_ticket: TicketSlot::new(),
            tls_ticket: TicketSlot::new(),
            record,
            is_plain: false,
        }
    }

    /// Makes the ticket that this worker would give, so that even the first call to it resumes.
    /// It takes about a millisecond. Do it again when either side's credentials are renewed.
    pub fn mint(
        &self,
        keyring: &Keyring,
        settings: LinkSettings,
        grant: &TicketGrant,
    ) -> Result<(), CredentialsError> {
        let keys = keyring.keys();
        let expires = grant.expires.min(keys.expires);
        *self.key_name.lock() = Some(TicketKey::new(&grant.key)?.short_name());
        match settings.transport {
            Transport::Quic => {
                let session = quic::mint(&keys, settings.post_quantum, &grant.key)?.into();
                self.quic_ticket.set(Some(Ticket::new(session, expires)));
            }
            Transport::Tls => {
                let session = tls::mint(&keys, settings.post_quantum, &grant.key)?;
                self.tls_ticket.set(Some(Ticket::new(session, expires)));
            }
            Transport::Tcp => {}
        }
        Ok(())
    }

    /// After the peer has refused the certificate behind a connection over `protocol`.
    pub(crate) fn refused_expired(&self, protocol: Protocol) {
        self.record.as_ref().inspect(|record| record.drop_tickets(protocol));
        self.forget_tickets();
    }

    pub(crate) fn forget_tickets(&self) {
        self.quic_ticket.set(None);
        self.tls_ticket.set(None);
    }
}

#[derive(Clone)]
pub(crate) struct Ticket<T> {
    pub session: T,
    /// When the first of the two certificates behind it expires. Resuming checks neither.
    pub expires: SystemTime,
    _counted: HeldTicket,
}

impl<T> Ticket<T> {
    pub fn new(session: T, expires: SystemTime) -> Self {
        Self { session, expires, _counted: HeldTicket::new() }
    }
}

pub(crate) fn is_current(expires: SystemTime) -> bool {
    SystemTime::now() + EXPIRY_MARGIN < expires
}

pub(crate) struct TicketSlot<T> {
    ticket: Mutex<Option<Ticket<T>>>,
    changed: Notify,
}

impl<T: Clone> TicketSlot<T> {
    fn new() -> Self {
        Self { ticket: Mutex::new(None), changed: Notify::new() }
    }

    pub fn get(&self) -> Option<Ticket<T>> {
        self.ticket.lock().clone().filter(|ticket| is_current(ticket.expires))
    }

    pub fn set(&self, ticket: Option<Ticket<T>>) {
        *self.ticket.lock() = ticket;
        self.changed.notify_waiters();
    }

    pub async fn filled(&self) {
        loop {
            let changed = self.changed.notified();
            if self.get().is_some() {
                return;
            }
            changed.await;
        }
    }
}

//! What all the links of one thread share: sockets and TLS contexts.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use boring::ssl::SslContext;
use qfaas_api::link::{LinkSettings, Transport};

use super::peer::is_current;
use super::{Link, Peer, Ticket};
use crate::attested::{Loan, Pass, only_resume, resume_tls};
use crate::identity::{Derived, Keys, Protocol, expect_peer};
use crate::qlog::Tap;
use crate::quic::{self, Connection, EndpointHandle, Sockets};
use crate::{BoxError, Keyring, tls};

pub struct Dialer {
    keyring: Arc<Keyring>,
    pub(super) settings: LinkSettings,
    pub(super) sockets: Sockets,
    quic_config: Derived<quiche::Config>,
    tls_context: Derived<SslContext>,
}

/// A QUIC connection, and how long the certificates behind it last.
pub(super) struct QuicLine {
    pub connection: Rc<Connection>,
    pub tap: Tap,
    ticket_expiry: Option<SystemTime>,
    own_expiry: SystemTime,
    /// Known once the handshake has shown whether the ticket was taken.
    expires: Cell<Option<SystemTime>>,
    /// For a guest.
    pass: Option<Pass>,
    loan: Cell<Option<Loan>>,
}

impl Dialer {
    pub fn new(keyring: Arc<Keyring>, settings: LinkSettings) -> Rc<Self> {
        let (sockets, quic_config, tls_context) = Default::default();
        Rc::new(Self { keyring, settings, sockets, quic_config, tls_context })
    }

    /// Sends nothing until the link is used.
    pub fn link(self: &Rc<Self>, peer: Arc<Peer>) -> Link {
        Link::new(Rc::clone(self), peer)
    }

    /// Makes the TLS context ahead of the first call. A failure shows when that call is made.
    pub fn prepare(&self) {
        let (keys, post_quantum) = (self.keyring.keys(), self.settings.post_quantum);
        match self.settings.transport {
            Transport::Quic => drop(self.quic_config.get(&keys, || quic::client_config(&keys, post_quantum))),
            Transport::Tls => drop(self.tls_context.get(&keys, || tls::client_context(&keys, post_quantum))),
            Transport::Tcp => {}
        }
    }

    /// In TLS 1.3 a caller sends before it hears that its certificate is refused, and could then not
    /// promise that the call did not run. A guest's is judged by its record, and not by its date.
    fn current_keys(&self) -> Result<Arc<Keys>, BoxError> {
        let keys = self.keyring.keys();
        if SystemTime::now() >= keys.expires && !keys.is_guest {
            let cause = format!("the certificate of {} has expired", keys.identity);
            return Err(format!("{cause}: check the provider, which renews it, and both clocks").into());
        }
        Ok(keys)
    }

    /// A guest is dialled only with a `loan` of one of its record's tickets.
    pub(super) fn dial_quic(
        &self,
        endpoint: &EndpointHandle,
        peer: &Peer,
        mut loan: Option<Loan>,
    ) -> Result<Rc<QuicLine>, BoxError> {
        let keys = self.current_keys()?;
        let mut config =
            self.quic_config.get(&keys, || quic::client_config(&keys, self.settings.post_quantum))?;
        let ticket = match &peer.record {
            Some(_) => Some(loan.as_mut().and_then(Loan::spend).ok_or("there is no ticket for it")?),
            None => peer.quic_ticket.get(),
        };
        let session = ticket.as_ref().map(|ticket| &*ticket.session);
        let keepalive = Some(self.settings.keepalive).filter(|keepalive| !keepalive.is_zero());
        let connection = endpoint.dial(peer.address, &mut config, session, keepalive, |ssl| {
            let Some(record) = &peer.record else { return expect_peer(ssl, &peer.identity) };
            only_resume(ssl, record, Protocol::Quic);
            Ok(())
        })?;
        let ticket_expiry = ticket.map(|ticket| ticket.expires);
        Ok(Rc::new(QuicLine {
            tap: Tap::attach(&connection, &peer.identity, true),
            connection,
            ticket_expiry,
            own_expiry: keys.expires,
            expires: Cell::new(None),
            pass: loan.as_ref().map(|loan| loan.pass.clone()),
            loan: Cell::new(loan),
        }))
    }

    pub(super) async fn dial_tls(&self, peer: &Arc<Peer>) -> Result<Rc<tls::Line>, BoxError> {
        let keys = self.current_keys()?;
        let context =
            self.tls_context.get(&keys, || tls::client_context(&keys, self.settings.post_quantum))?.clone();
        match &peer.record {
            None => tls::Line::connect(context, keys.expires, peer, self.settings.keepalive).await,
            Some(_) if self.settings.transport == Transport::Tcp => Err("tcp can't be attested".into()),
            Some(record) => {
                Box::pin(resume_tls(&context, peer.address, record, self.settings.keepalive)).await
            }
        }
    }
}

impl QuicLine {
    pub fn takes_calls(&self) -> bool {
        self.connection.takes_calls()
            && self.expires().is_none_or(is_current)
            && self.pass.as_ref().is_none_or(Pass::takes_calls)
    }

    /// Stores the ticket that the peer gives on this connection.
    pub async fn keep_ticket(&self, peer: &Peer) {
        match self.loan.take() {
            Some(loan) => {
                self.connection.until(|status| status.has_ticket || status.abandoned).await;
                loan.repay(self.new_ticket());
            }
            None if self.connection.until(|status| status.has_ticket).await.has_ticket => {
                peer.quic_ticket.set(self.new_ticket());
            }
            None => {}
        }
    }

    /// Ends a connection to a guest no later than its record.
    pub async fn obey_record(&self) {
        let Some(pass) = &self.pass else { return };
        tokio::select! {
            _ = self.connection.until(|status| status.closed) => {}
            () = Box::pin(pass.lapsed(|| self.connection.retire())) => self.connection.close(),
        }
    }

    fn new_ticket(&self) -> Option<Ticket<Arc<[u8]>>> {
        Some(Ticket::new(self.connection.ticket()?.into(), self.expires()?))
    }

    fn expires(&self) -> Option<SystemTime> {
        if self.expires.get().is_none() && self.connection.status().established.is_some() {
            let resumed = self.ticket_expiry.filter(|_| self.connection.is_resumed());
            let shown = || {
                self.connection
                    .peer()
                    .map_or(SystemTime::UNIX_EPOCH, |peer| peer.expires.min(self.own_expiry))
            };
            self.expires.set(Some(resumed.unwrap_or_else(shown)));
        }
        self.expires.get()
    }
}

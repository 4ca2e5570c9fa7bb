//! A full handshake with a peer whose certificate is taken on trust, and the requests made on it.

use std::future::pending;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use boring::ssl::{SslRef, SslVerifyMode};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::TICKETS;
use crate::error::with_causes;
use crate::identity::{Keys, Protocol};
use crate::quic::{self, Connection, EndpointHandle, Exchange, Sockets};
use crate::{Body, BoxError, tls, version};

/// As long as a link waits before it tries TLS beside a silent QUIC, and then for QUIC again.
const TLS_DELAY: Duration = Duration::from_millis(350);
const LAST_CHANCE: Duration = Duration::from_millis(250);
const TICKET_WAIT: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 64 << 10;
const MAX_CAUSE_CHARS: usize = 400;

type Tickets = Vec<Arc<[u8]>>;

/// It closes when it is dropped.
pub(super) struct Channel {
    wire: Wire,
    /// They arrive before the peer has proved anything, and are dropped with the channel unless it does.
    tickets: watch::Receiver<Tickets>,
}

enum Wire {
    Quic { connection: Rc<Connection>, _endpoint: Rc<EndpointHandle> },
    Tls { line: Rc<tls::Line>, stream: tls::Handle },
}

impl Channel {
    /// Takes TLS if only that works.
    pub async fn by_quic_or_tls(address: SocketAddr, keys: &Keys, hybrid: bool) -> Result<Self, BoxError> {
        let mut quic = std::pin::pin!(Self::by_quic(address, keys, hybrid));
        let tls = async {
            sleep(TLS_DELAY).await;
            let Ok(channel) = Self::by_tls(address, keys, hybrid).await else { return pending().await };
            sleep(LAST_CHANCE).await;
            channel
        };
        let refusal = tokio::select! {
            biased;
            opened = &mut quic => match opened {
                Ok(channel) => return Ok(channel),
                Err(error) => error,
            },
            channel = tls => return Ok(channel),
        };
        // The peer is dead, unless a firewall said so.
        match refusal.downcast_ref() {
            Some(quic::Closed::NoListener) => Self::by_tls(address, keys, hybrid).await,
            _ => Err(refusal),
        }
    }

    async fn by_quic(address: SocketAddr, keys: &Keys, post_quantum: bool) -> Result<Self, BoxError> {
        let (keep, tickets) = ticket_tray();
        let mut config = quic::collecting_config(keys, post_quantum, keep)?;
        let endpoint = Sockets::new_port(address)?;
        let connection = endpoint.dial(address, &mut config, None, None, |ssl| {
            take_any_certificate(ssl);
            Ok(())
        })?;
        let wire = Wire::Quic { connection: Rc::clone(&connection), _endpoint: endpoint };
        let channel = Self { wire, tickets };
        connection.established().await?;
        Ok(channel)
    }

    pub async fn by_tls(address: SocketAddr, keys: &Keys, post_quantum: bool) -> Result<Self, BoxError> {
        let (keep, tickets) = ticket_tray();
        let sink = move |_: &SslRef, session: boring::ssl::SslSession| session.to_der().map_or((), &keep);
        let mut ssl = tls::new_client(&tls::client_context(keys, post_quantum)?, Box::new(sink))?;
        take_any_certificate(&mut ssl);
        let mut stream = tls::handshake(ssl, tls::connect(address).await?).await?;
        let handle = stream.handle();
        let line = tls::Line::start(stream, keys.expires, Duration::ZERO, None).await?;
        Ok(Self { wire: Wire::Tls { line, stream: handle }, tickets })
    }

    pub fn protocol(&self) -> Protocol {
        match self.wire {
            Wire::Quic { .. } => Protocol::Quic,
            Wire::Tls { .. } => Protocol::Tls,
        }
    }

    pub fn with_tls<T>(&self, read: impl FnOnce(&SslRef) -> Option<T>) -> Option<T> {
        match &self.wire {
            Wire::Quic { connection, .. } => connection.with_tls(read),
            Wire::Tls { stream, .. } => stream.with_tls(read)?,
        }
    }

    pub async fn tickets(&mut self) -> Tickets {
        drop(timeout(TICKET_WAIT, self.tickets.wait_for(|tickets| tickets.len() == TICKETS)).await);
        self.tickets.borrow().clone()
    }

    /// The body of a 200.
    pub async fn post(&self, path: &str, body: Bytes) -> Result<Bytes, String> {
        let answered = async {
            let reply = self.send(path, body.into()).await?;
            version::mismatch(&reply).map_or(Ok(()), Err)?;
            let (head, body) = reply.into_parts();
            Ok::<_, BoxError>((head.status, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
        };
        let (status, body) = answered.await.map_err(|error| with_causes(&*error))?;
        if status.is_success() {
            return Ok(body);
        }
        let said: String = String::from_utf8_lossy(&body).chars().take(MAX_CAUSE_CHARS).collect();
        Err(format!("it answered {} {said:?}", status.as_u16()))
    }

    async fn send(&self, path: &str, body: Body) -> Result<Response<Body>, BoxError> {
        match &self.wire {
            Wire::Quic { connection, .. } => {
                let (head, ()) = Request::post(path).header("host", "qfaas").body(())?.into_parts();
                Ok(Exchange::open(connection, &head, body, |_| None).await?.response().await?)
            }
            Wire::Tls { line, .. } => {
                let request = Request::post(format!("https://qfaas{path}")).body(body)?;
                let mut sender = line.sender().ok_or(quic::Closed::Ended)?;
                Ok(sender.send_request(request).await?.map(Body::from))
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        match &self.wire {
            Wire::Quic { connection, .. } => connection.close(),
            Wire::Tls { stream, .. } => stream.cut(),
        }
    }
}

/// The handshake still proves that the peer holds the certificate's key, which the report then names.
fn take_any_certificate(ssl: &mut SslRef) {
    ssl.set_custom_verify_callback(SslVerifyMode::PEER, |_| Ok(()));
}

fn ticket_tray() -> (impl Fn(Vec<u8>) + Send + Sync + 'static, watch::Receiver<Tickets>) {
    let (tray, tickets) = watch::channel(Tickets::new());
    let keep = move |ticket: Vec<u8>| {
        tray.send_modify(|tickets| tickets.extend((tickets.len() < TICKETS).then(|| ticket.into())));
    };
    (keep, tickets)
}

//! Dialling, and making one call on a connection.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use boring::error::ErrorStack;
use boring::ssl::SslRef;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, request};
use http_body::Body as _;
use quiche::{Config, ConnectionId, h3};

use super::closed::Closed;
use super::connection::Connection;
use super::datagrams::Path;
use super::endpoint::{EndpointHandle, random_id};
use super::halves::{Receiver, Upload, Uploaded, halves};
use super::streams::{Cut, Stream};
use super::{Quic, message, mtu, seal};
use crate::{Body, BoxError};

/// A thread's calling sockets: one for each kind of destination, shared by all its connections.
#[derive(Default)]
pub(crate) struct Sockets(RefCell<Vec<Rc<EndpointHandle>>>);

impl Sockets {
    pub fn shared(&self, peer: SocketAddr) -> io::Result<Rc<EndpointHandle>> {
        let mut endpoints = self.0.borrow_mut();
        if let Some(endpoint) = endpoints.iter().find(|endpoint| endpoint.local.ip() == source_for(peer)) {
            return Ok(Rc::clone(endpoint));
        }
        let endpoint = Self::new_port(peer)?;
        endpoints.push(Rc::clone(&endpoint));
        Ok(endpoint)
    }

    /// A NAT or firewall may hold a stale entry for the shared port, which a new port gets around.
    pub fn new_port(peer: SocketAddr) -> io::Result<Rc<EndpointHandle>> {
        let socket = crate::socket::bind_udp(SocketAddr::new(source_for(peer), 0))?;
        EndpointHandle::start(socket, None).map(Rc::new)
    }
}

/// Calls within one host open no port to the outside.
fn source_for(peer: SocketAddr) -> IpAddr {
    match (peer.is_ipv4(), peer.ip().is_loopback()) {
        (true, true) => Ipv4Addr::LOCALHOST.into(),
        (true, false) => Ipv4Addr::UNSPECIFIED.into(),
        (false, true) => Ipv6Addr::LOCALHOST.into(),
        (false, false) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

impl EndpointHandle {
    /// With a ticket, the connection takes calls at once, as early data.
    pub fn dial(
        &self,
        peer: SocketAddr,
        config: &mut Config,
        ticket: Option<&[u8]>,
        keepalive: Option<Duration>,
        expect: impl FnOnce(&mut SslRef) -> Result<(), ErrorStack>,
    ) -> Result<Rc<Connection>, BoxError> {
        config.set_max_send_udp_payload_size(mtu::route_limit(peer, Instant::now()));
        let id = random_id();
        let mut quic: Quic = quiche::connect_with_buffer_factory(
            None,
            &ConnectionId::from_ref(&id),
            self.local,
            peer,
            config,
        )?;
        expect(quic.as_mut())?;
        if ticket.is_some_and(|ticket| quic.set_session(ticket).is_ok()) {
            // A send with no room starts TLS and emits nothing, so that the request can join the hello.
            let _ = quic.send(&mut [0]);
        }
        let connection = Connection::start(self, quic, Path { peer, local_ip: None }, keepalive);
        connection.streams().start_http3();
        connection.schedule();
        Ok(connection)
    }
}

/// A request whose headers have been written.
pub(crate) struct Exchange {
    receiver: Receiver,
    upload: Option<Upload>,
    asked_for_head_only: bool,
    outcome: Option<Result<Vec<h3::Header>, Cut>>,
}

impl Exchange {
    /// Waits until the connection can take a request, and writes its headers. `extra` is asked for one
    /// more at each try, with when the connection was established: `None` means early data. Only a
    /// link's calls have one, and only their bodies are sealed.
    pub async fn open(
        connection: &Rc<Connection>,
        head: &request::Parts,
        body: Body,
        mut extra: impl FnMut(Option<Instant>) -> Option<(HeaderName, HeaderValue)>,
    ) -> Result<Self, Closed> {
        let bodiless = body.is_end_stream();
        let (id, is_sealed) = loop {
            if !connection.takes_calls() {
                return Err(connection.why_closed());
            }
            let extra = extra(connection.status().established);
            let mut fields = message::request_fields(head, extra.as_ref().map(|(name, value)| (name, value)));
            let is_sealed = !bodiless && extra.is_some() && seal::announce(&head.headers, &mut fields);
            match try_open(connection, &fields, bodiless)? {
                Some(id) => break (id, is_sealed),
                None => connection.progressed.notified().await,
            }
        };
        let (sender, receiver) = halves(connection, id, bodiless);
        let upload = (!bodiless).then(|| Upload::new(sender, body, is_sealed));
        Ok(Self { receiver, upload, asked_for_head_only: head.method == Method::HEAD, outcome: None })
    }

    /// Waits for the outcome, and says whether it came before the connection was abandoned.
    pub async fn is_settled_here(&mut self) -> bool {
        poll_fn(|cx| match self.poll_outcome(cx) {
            Poll::Pending if self.receiver.is_abandoned() => Poll::Ready(false),
            polled => polled.map(|()| true),
        })
        .await
    }

    /// Sends the body while it waits for the response, which may come before the body's end.
    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.outcome.is_some() {
            return Poll::Ready(());
        }
        let uploaded = self.upload.as_mut().map(|upload| Pin::new(upload).poll(cx));
        self.upload.take_if(|_| matches!(uploaded, Some(Poll::Ready(_))));
        self.outcome = Some(match uploaded {
            Some(Poll::Ready(Uploaded::BodyFailed)) => {
                Err(message::Malformed("the request body failed").into())
            }
            _ => ready!(self.receiver.poll_head(cx)),
        });
        Poll::Ready(())
    }

    pub async fn response(mut self) -> Result<Response<Body>, Cut> {
        poll_fn(|cx| self.poll_outcome(cx)).await;
        let head = message::read_response(&self.outcome.ok_or(Closed::Ended)??)?;
        let bodiless = self.asked_for_head_only
            || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let length = if bodiless { None } else { message::content_length(&head.headers)? };
        if let Some(upload) = self.upload {
            tokio::task::spawn_local(upload);
        }
        Ok(Response::from_parts(head, self.receiver.into_body(length)))
    }
}

fn try_open(
    connection: &Rc<Connection>,
    fields: &[h3::HeaderRef],
    last: bool,
) -> Result<Option<u64>, Closed> {
    let established = connection.status().established.is_some();
    connection.with_streams(|streams| {
        // Between a refusal of early data and the handshake's end, a request would be neither kind.
        let may_send = established || streams.quic.is_in_early_data();
        let Some(http3) = streams.http3.as_mut().filter(|_| may_send) else { return Ok(None) };
        match http3.send_request(&mut streams.quic, fields, last) {
            Ok(id) => {
                streams.open.insert(id, Stream::default());
                streams.wrote = true;
                Ok(Some(id))
            }
            Err(h3::Error::StreamBlocked | h3::Error::TransportError(quiche::Error::StreamLimit)) => {
                streams.opener_waits = true;
                Ok(None)
            }
            Err(error) => Err(Closed::Failed(error.to_string())),
        }
    })
}

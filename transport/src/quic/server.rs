//! Accepting connections, and answering the calls on them.

use std::cell::{Cell, RefMut};
use std::future::poll_fn;
use std::io;
use std::net::UdpSocket;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use boring::hash::hmac_sha256;
use http::Request;
use http_body::Body as _;
use qfaas_api::credentials::SymmetricKey;
use quiche::{Config, ConnectionId, Header, Type};

use super::connection::Connection;
use super::datagrams::Path;
use super::endpoint::{Endpoint, EndpointHandle, ID_BYTES, Route, destination_id, is_long_header, random_id};
use super::halves::{Receiver, Upload, halves};
use super::streams::Cut;
use super::{code, config, message, mtu, seal};
use crate::admission::{Admission, Caller, Mark, Tally};
use crate::attested::Visit;
use crate::identity::{Derived, Keys};
use crate::qlog::Tap;
use crate::replay::Refusal;
use crate::{Body, CredentialsError, Service};

/// Past this many unfinished handshakes, new callers wait for their first packet to be sent again.
const MAX_HANDSHAKES: usize = 1024;
const MAX_RESETS_PER_SECOND: u32 = 2000;

struct Listening<S> {
    admission: Rc<Admission<S>>,
    config: Derived<Config>,
    handshakes: Rc<Tally>,
    resets: Cell<(Instant, u32)>,
}

pub(crate) fn serve<S: Service>(
    socket: UdpSocket,
    admission: Rc<Admission<S>>,
) -> io::Result<EndpointHandle> {
    let resets = Cell::new((Instant::now(), 0));
    let listening = Listening { admission, config: Derived::default(), handshakes: Rc::default(), resets };
    // Made now, so that the first call does not wait for it.
    listening.config(&listening.admission.acceptor.keyring.keys()).map_err(io::Error::other)?;
    let on_stranger = move |endpoint: &Rc<Endpoint>, datagram: &mut [u8], path| {
        if is_long_header(datagram) {
            return listening.accept(endpoint, datagram, path);
        }
        listening.reset(endpoint, datagram, path);
        None
    };
    EndpointHandle::start(socket, Some(Box::new(on_stranger)))
}

impl<S: Service> Listening<S> {
    fn config(&self, keys: &Arc<Keys>) -> Result<RefMut<'_, Config>, CredentialsError> {
        self.config.get(keys, || config::server_config(keys, &self.admission.acceptor))
    }

    fn accept(&self, endpoint: &Rc<Endpoint>, datagram: &mut [u8], path: Path) -> Option<Rc<Connection>> {
        let header = Header::from_slice(datagram, ID_BYTES).ok()?;
        let opens = header.ty == Type::Initial && datagram.len() >= quiche::MIN_CLIENT_INITIAL_LEN;
        if opens && header.version != quiche::PROTOCOL_VERSION {
            self.name_version(endpoint, &header, path);
            return None;
        }
        if !opens || self.handshakes.count() >= MAX_HANDSHAKES {
            return None;
        }
        let keys = self.admission.acceptor.keyring.keys();
        let mut config = self.config(&keys).ok()?;
        let id = random_id();
        config.set_stateless_reset_token(reset_token(&keys.reset_key, endpoint, &id));
        config.set_max_send_udp_payload_size(mtu::route_limit(path.peer, Instant::now()));
        let id = ConnectionId::from_ref(&id);
        let quic = quiche::accept_with_buf_factory(&id, None, endpoint.local, path.peer, &mut config).ok()?;
        let connection = Connection::start(endpoint, quic, reply_path(endpoint, path), None);
        connection.also_known_as(Route::to_id(&header.dcid));

        let admission = Rc::clone(&self.admission);
        tokio::task::spawn_local(serve_connection(Rc::clone(&connection), admission, self.handshakes.mark()));
        Some(connection)
    }

    /// Tells the caller that its connection is gone, most likely with an earlier process.
    fn reset(&self, endpoint: &Endpoint, datagram: &[u8], path: Path) -> Option<()> {
        const SHORTEST: usize = 21;
        const LONGEST: usize = 43;
        // Shorter than its cause, so that two endpoints can't reset each other for ever.
        let length = Some(LONGEST.min(datagram.len() - 1)).filter(|length| *length >= SHORTEST)?;
        self.count_stateless_reply()?;

        let key = &self.admission.acceptor.keyring.keys().reset_key;
        let token = reset_token(key, endpoint, destination_id(datagram)?)?.to_be_bytes();
        let mut packet = [&crate::random_key().0[..length - token.len()], &token].concat();
        packet[0] = packet[0] & 0x3f | 0x40;
        endpoint.socket.try_send(&packet, None, reply_path(endpoint, path)).ok()
    }

    /// Version negotiation, which is also how `qfaas doctor` probes the path.
    fn name_version(&self, endpoint: &Endpoint, header: &Header<'_>, path: Path) -> Option<()> {
        self.count_stateless_reply()?;
        let mut packet = [0; quiche::MIN_CLIENT_INITIAL_LEN / 2];
        let length = quiche::negotiate_version(&header.scid, &header.dcid, &mut packet).ok()?;
        endpoint.socket.try_send(&packet[..length], None, reply_path(endpoint, path)).ok()
    }

    /// `None` past the limit.
    fn count_stateless_reply(&self) -> Option<()> {
        let now = Instant::now();
        let (since, count) = self.resets.get();
        let (since, count) = if now < since + Duration::from_secs(1) { (since, count) } else { (now, 0) };
        self.resets.set((since, Some(count + 1).filter(|count| *count <= MAX_RESETS_PER_SECOND)?));
        Some(())
    }
}

/// A socket that listens on every address must answer from the one that was called.
fn reply_path(endpoint: &Endpoint, path: Path) -> Path {
    Path { local_ip: path.local_ip.filter(|_| endpoint.local.ip().is_unspecified()), ..path }
}

/// The address is part of it, so that a sibling with the same key can't be made to give it away.
fn reset_token(key: &SymmetricKey, endpoint: &Endpoint, id: &[u8]) -> Option<u128> {
    let input = [id, endpoint.local.to_string().as_bytes()].concat();
    Some(u128::from_be_bytes(*hmac_sha256(&key.0, &input).ok()?.first_chunk()?))
}

async fn serve_connection<S: Service>(
    connection: Rc<Connection>,
    admission: Rc<Admission<S>>,
    handshake: Mark,
) {
    let _open = admission.activity.connections.mark();
    let take_calls = async {
        let (mut known, mut tap) = (None, None);
        while !connection.status().closed {
            while let Some(id) = next_arrival(&connection) {
                let Some(caller) = known.get_or_insert_with(|| identify(&connection, &admission)).clone()
                else {
                    return connection.close();
                };
                follow_recording(&connection, &caller, &mut tap);
                let call = admission.activity.calls.mark();
                tokio::task::spawn_local(answer(
                    Rc::clone(&connection),
                    id,
                    Rc::clone(&admission),
                    caller,
                    call,
                ));
            }
            connection.progressed.notified().await;
        }
    };
    let say_goodbye = async {
        connection.until(|status| status.established.is_some()).await;
        drop(handshake);
        admission.activity.draining().await;
        // A guest's open calls last only while it can be attested again.
        if admission.desk.is_none() || connection.is_resumed() {
            send_goaway(&connection);
        }
        std::future::pending::<()>().await;
    };
    tokio::select! {
        biased;
        () = take_calls => {}
        () = say_goodbye => {}
    }
}

/// A connection whose recording is over is asked to leave, and its caller makes another.
fn follow_recording(connection: &Rc<Connection>, caller: &Caller, tap: &mut Option<Tap>) {
    if tap.as_ref().is_some_and(|tap| tap.is_current(&caller.identity)) {
        return;
    }
    if tap.replace(Tap::attach(connection, &caller.identity, false)).is_some_and(|old| old.is_recording()) {
        send_goaway(connection);
    }
}

fn next_arrival(connection: &Connection) -> Option<u64> {
    connection.streams().arrivals.pop_front()
}

fn identify<S>(connection: &Rc<Connection>, admission: &Admission<S>) -> Option<Caller> {
    let early_data_accepted = connection.status().early_data_accepted;
    let mut caller =
        Caller::new(connection.peer()?, &admission.acceptor, connection.created, early_data_accepted);
    caller.visit = admission.desk.as_ref().and_then(|_| Visit::by_quic(connection)).map(Rc::new);
    if let Some(guest) = caller.guest.clone() {
        let connection = Rc::clone(connection);
        tokio::task::spawn_local(async move {
            tokio::select! {
                _ = connection.until(|status| status.closed) => {}
                () = guest.lapsed() => connection.close(),
            }
        });
    }
    Some(caller)
}

/// It names the last possible stream, and so promises nothing about any call: each one that is still
/// on its way gets its own answer from the replay guard.
fn send_goaway(connection: &Rc<Connection>) {
    const LAST_STREAM: u64 = (1 << 62) - 4;
    connection.with_streams(|streams| {
        if let Some(http3) = &mut streams.http3 {
            streams.wrote |= http3.send_goaway(&mut streams.quic, LAST_STREAM).is_ok();
        }
    });
}

async fn answer<S: Service>(
    connection: Rc<Connection>,
    id: u64,
    admission: Rc<Admission<S>>,
    caller: Caller,
    _call: Mark,
) {
    let (mut sender, receiver) = halves(&connection, id, false);
    let Ok(request) = read_request(receiver).await else { return sender.reset(code::MESSAGE_ERROR) };
    let outcome = {
        let mut admitted = pin!(admission.admit(request, Some(&caller)));
        poll_fn(|cx| match sender.poll_stopped(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => admitted.as_mut().poll(cx).map(Some),
        })
        .await
    };
    let (head, body) = match outcome {
        None => return,
        Some(Err(Refusal::Rejected)) => return sender.reset(code::REJECTED),
        Some(answered) => answered.unwrap_or_else(Refusal::into_response).into_parts(),
    };
    let (mut fields, bodiless) = (message::response_fields(&head), body.is_end_stream());
    let is_sealed = !bodiless && seal::announce(&head.headers, &mut fields);
    if poll_fn(|cx| sender.poll_response(cx, &fields, bodiless)).await.is_ok() {
        drop(fields);
        drop(head);
        Upload::new(sender, body, is_sealed).await;
    }
}

async fn read_request(mut receiver: Receiver) -> Result<Request<Body>, Cut> {
    let head = message::read_request(&poll_fn(|cx| receiver.poll_head(cx)).await?)?;
    let length = message::content_length(&head.headers)?;
    Ok(Request::from_parts(head, receiver.into_body(length)))
}

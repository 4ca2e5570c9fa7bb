//! One connection's life: its handshake, when it sends, its timers, and its end.

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use boring::ssl::SslRef;
use tokio::sync::Notify;

use super::closed::Closed;
use super::config::ACK_DELAY;
use super::datagrams::{Batch, Path};
use super::endpoint::{Endpoint, Route};
use super::liveness::{Due, Liveness};
use super::mtu::PathMtu;
use super::sampler::{Sampler, early_data};
use super::streams::{Cut, Streams};
use super::{Quic, code};
use crate::SILENCE_LIMIT;
use crate::identity::Holder;
use crate::stats::HeldConnection;

/// From this much on, in either direction, the peer or quiche may be waiting for a window to open.
const BULK_BYTES: usize = 8 << 10;

/// For this long after a loss, a connection spends extra packets on finding the next one quickly.
const WARY_FOR: Duration = Duration::from_secs(10);

/// quiche keeps a little state for each stream that ended badly, so such a connection is replaced.
const MAX_ABORTED_STREAMS: u64 = 4096;

/// The rare changes that someone may be waiting for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Status {
    pub established: Option<Instant>,
    pub early_data_accepted: bool,
    pub has_ticket: bool,
    /// The peer has been silent for long enough to try another way to it.
    pub doubted: bool,
    /// It takes no new calls, and closes after the open ones.
    pub retiring: bool,
    /// Another way has worked, and unanswered calls should try that one too.
    pub abandoned: bool,
    pub closed: bool,
}

pub(crate) struct Connection {
    endpoint: Rc<Endpoint>,
    path: Path,
    pub(super) created: Instant,
    pub(super) scheduled: Cell<bool>,
    pub(super) timer: Cell<Option<Instant>>,
    status: Cell<Status>,
    status_changed: Notify,
    /// Signals that requests have arrived, or on the calling side that a stream might now open.
    pub(super) progressed: Notify,
    streams: RefCell<Streams>,
    state: RefCell<State>,
    _counted: HeldConnection,
}

struct State {
    routes: Vec<Route>,
    liveness: Liveness,
    mtu: PathMtu,
    sampler: Sampler,
    keepalive: Option<Duration>,
    /// Set from a datagram's arrival until its batch is digested.
    receiving: bool,
    packets_heard: usize,
    packets_lost: usize,
    last_loss: Option<Instant>,
    /// quiche's count of the data that it has sent again, as of the last ping.
    resent: usize,
    sent_bytes: u64,
    unacknowledged_bytes: usize,
    acknowledge_by: Option<Instant>,
    /// The last send may have stopped at the congestion window, so the next packet in may free more.
    maybe_backlogged: bool,
}

impl Connection {
    /// `keepalive` is how long a caller keeps it while it is idle.
    pub(super) fn start(
        endpoint: &Rc<Endpoint>,
        quic: Quic,
        path: Path,
        keepalive: Option<Duration>,
    ) -> Rc<Self> {
        let now = Instant::now();
        let own_id = Route::to_id(&quic.source_id());
        let state = State {
            routes: Vec::new(),
            liveness: Liveness::new(!quic.is_server(), now),
            mtu: PathMtu::default(),
            sampler: Sampler::default(),
            keepalive,
            receiving: false,
            packets_heard: 0,
            packets_lost: 0,
            last_loss: None,
            resent: 0,
            sent_bytes: 0,
            unacknowledged_bytes: 0,
            acknowledge_by: None,
            maybe_backlogged: false,
        };
        let connection = Rc::new(Self {
            _counted: HeldConnection::new(quic.is_server()),
            endpoint: Rc::clone(endpoint),
            path,
            created: now,
            scheduled: Cell::new(false),
            timer: Cell::new(None),
            status: Cell::default(),
            status_changed: Notify::new(),
            progressed: Notify::new(),
            streams: RefCell::new(Streams::new(quic, now)),
            state: RefCell::new(state),
        });
        connection.add_route(&mut connection.state.borrow_mut(), own_id);
        connection
    }

    pub(super) fn also_known_as(self: &Rc<Self>, route: Route) {
        self.add_route(&mut self.state.borrow_mut(), route);
    }

    fn add_route(self: &Rc<Self>, state: &mut State, route: Route) {
        if self.endpoint.add_route(route, self) {
            state.routes.push(route);
        }
    }

    pub fn status(&self) -> Status {
        self.status.get()
    }

    /// Waits for the condition, or for the connection's end.
    pub async fn until(&self, condition: impl Fn(Status) -> bool) -> Status {
        while !(self.status().closed || condition(self.status())) {
            self.status_changed.notified().await;
        }
        self.status()
    }

    pub async fn established(&self) -> Result<Instant, Closed> {
        let status = self.until(|status| status.established.is_some() || status.abandoned).await;
        status.established.filter(|_| !status.closed).ok_or_else(|| self.why_closed())
    }

    pub fn why_closed(&self) -> Closed {
        self.streams().closed.clone().unwrap_or(Closed::Ended)
    }

    pub fn takes_calls(&self) -> bool {
        !(self.status().retiring || self.status().closed)
    }

    pub fn ticket(&self) -> Option<Vec<u8>> {
        self.streams().quic.session().map(<[u8]>::to_vec)
    }

    pub fn is_resumed(&self) -> bool {
        self.streams().quic.is_resumed()
    }

    pub fn peer(&self) -> Option<Holder> {
        Holder::of_peer(self.streams().quic.as_mut())
    }

    pub fn with_tls<T>(&self, read: impl FnOnce(&SslRef) -> T) -> T {
        read(self.streams().quic.as_mut())
    }

    /// Writes its qlog from now on.
    pub fn trace_to(&self, writer: Box<dyn std::io::Write + Send + Sync>, peer: String) {
        self.streams().quic.set_qlog_with_level(writer, "qfaas".to_owned(), peer, quiche::QlogLevel::Base);
    }

    /// A call that needed this connection has been spared `round_trips`.
    pub fn count_saving(&self, round_trips: u32) {
        self.state.borrow_mut().sampler.count_saving(&self.streams().quic, round_trips);
    }

    pub(super) fn streams(&self) -> RefMut<'_, Streams> {
        self.streams.borrow_mut()
    }

    /// Runs an operation on the streams, and sends whatever it leaves to be sent.
    pub(super) fn with_streams<T>(self: &Rc<Self>, operation: impl FnOnce(&mut Streams) -> T) -> T {
        let mut streams = self.streams();
        let result = operation(&mut streams);
        let finished = streams.is_idle() && self.status().retiring;
        if streams.wrote || streams.freed_bytes >= BULK_BYTES || finished {
            self.schedule();
        }
        result
    }

    pub(super) fn schedule(self: &Rc<Self>) {
        self.endpoint.schedule(self);
    }

    pub fn ping(self: &Rc<Self>) {
        self.with_streams(|streams| streams.wrote |= streams.quic.send_ack_eliciting().is_ok());
    }

    pub fn retire(self: &Rc<Self>) {
        self.set_status(Status { retiring: true, ..self.status() });
        self.with_streams(|_| ());
    }

    /// The peer may only be slow on this path, so the connection stays open for the answers it owes.
    pub fn abandon(self: &Rc<Self>) {
        self.set_status(Status { abandoned: true, retiring: true, ..self.status() });
        self.with_streams(Streams::wake_readers);
    }

    /// Ends the connection and tells the peer.
    pub fn close(self: &Rc<Self>) {
        // It fails only if the connection is already closing.
        let _ = self.streams().quic.close(true, code::NO_ERROR, b"");
        self.abort(Closed::Ended);
    }

    /// Ends the connection and every call on it.
    pub fn abort(self: &Rc<Self>, reason: Closed) {
        let streams = &mut *self.streams();
        // A peer that said why it closed may well follow that with a reset.
        let reason = Closed::by_quiche(&mut streams.quic).unwrap_or(reason);
        self.end(streams, reason);
    }

    fn end(self: &Rc<Self>, streams: &mut Streams, reason: Closed) {
        streams.close(reason);
        self.set_status(Status { closed: true, ..self.status() });
        self.schedule();
    }

    fn set_status(&self, status: Status) {
        if self.status.replace(status) != status {
            self.status_changed.notify_waiters();
            self.progressed.notify_waiters();
        }
    }

    pub(super) fn sends_to(&self, destination: SocketAddr, id: &[u8]) -> bool {
        self.path.peer == destination && *self.streams().quic.destination_id() == *id
    }

    /// Takes one datagram. True for the first of a batch, which `digest` must follow.
    pub(super) fn receive(&self, datagram: &mut [u8], from: SocketAddr) -> bool {
        let mut state = self.state.borrow_mut();
        state.unacknowledged_bytes += datagram.len();
        // An error either concerns only this datagram, or has closed the connection.
        let _ = self.streams().quic.recv(datagram, quiche::RecvInfo { from, to: self.endpoint.local });
        !std::mem::replace(&mut state.receiving, true)
    }

    /// Acts on a batch of datagrams. A small one is acknowledged with the reply that it will soon
    /// get, which halves the packets of a call.
    pub(super) fn digest(self: &Rc<Self>, now: Instant) {
        let (state, streams) = (&mut *self.state.borrow_mut(), &mut *self.streams());
        state.receiving = false;
        let stats = streams.quic.stats();
        if std::mem::replace(&mut state.packets_heard, stats.recv) != stats.recv {
            state.liveness.heard(now);
        }
        let lost_more = std::mem::replace(&mut state.packets_lost, stats.lost) != stats.lost;
        if lost_more {
            state.last_loss = Some(now);
            state.watch_for_black_hole(&mut streams.quic, now);
        }
        state.sampler.on_packets(&streams.quic, now);
        let was_handshaking = self.status().established.is_none();
        self.advance(state, streams, now);
        let reply_to_come = streams.on_packets(stats.stopped_stream_count_remote);
        if streams.take_progress() {
            self.progressed.notify_waiters();
        }
        let aborted = stats.reset_stream_count_local
            + stats.stopped_stream_count_local
            + stats.stopped_stream_count_remote;
        if !streams.quic.is_server() && (streams.peer_is_leaving || aborted > MAX_ABORTED_STREAMS) {
            self.set_status(Status { retiring: true, ..self.status() });
        }

        let ending = self.status().retiring
            || streams.quic.local_error().is_some()
            || streams.quic.is_draining()
            || streams.quic.is_closed();
        let in_bulk = state.maybe_backlogged || state.unacknowledged_bytes >= BULK_BYTES;
        if was_handshaking || lost_more || in_bulk || ending || streams.wrote || !reply_to_come {
            self.schedule();
        } else {
            let due = state.acknowledge_by.get_or_insert_with(|| self.endpoint.tick_before(now + ACK_DELAY));
            self.endpoint.wake_by(self, *due);
        }
    }

    pub(super) fn on_timer(self: &Rc<Self>, now: Instant) {
        let (state, streams) = (&mut *self.state.borrow_mut(), &mut *self.streams());
        if streams.quic.timeout_instant().is_some_and(|deadline| deadline <= now) {
            streams.quic.on_timeout();
            state.watch_for_black_hole(&mut streams.quic, now);
        }
        let never_established = self.status().established.is_none() && now >= self.created + SILENCE_LIMIT;
        match state.liveness.step(!streams.is_idle(), now) {
            _ if never_established => self.end(streams, Closed::Silent),
            Some(Due::GiveUp) => self.end(streams, Closed::Silent),
            Some(Due::Ping) => drop(streams.quic.send_ack_eliciting()),
            Some(Due::Doubt) | None => {}
        }
        if state.idle_deadline(streams).is_some_and(|deadline| deadline <= now) {
            self.set_status(Status { retiring: true, ..self.status() });
        }
        self.schedule();
    }

    /// Puts what there is to send in the batch. True if there is more.
    pub(super) fn fill(self: &Rc<Self>, batch: &mut Batch) -> (Path, bool) {
        let (state, streams) = (&mut *self.state.borrow_mut(), &mut *self.streams());
        let now = Instant::now();
        let mut path = self.path;
        let gone = streams.closed.is_some() && streams.quic.local_error().is_none();
        // A lost last packet is otherwise found only by a timeout. The answer to this ping shows the gap.
        // It follows data alone: if lost pings and acknowledgements brought pings, those might never end.
        let (mut may_ping, wrote) = (state.is_wary(now), streams.wrote);
        let more = batch.fill(state.mtu.datagram_room(state.sent_bytes, now), |datagram| {
            let quic = (!gone).then_some(&mut streams.quic)?;
            let (length, info) = quic.send(datagram).ok().or_else(|| {
                let resent = std::mem::take(&mut may_ping).then(|| quic.stats().retrans)?;
                (std::mem::replace(&mut state.resent, resent) != resent || wrote)
                    .then(|| quic.send_ack_eliciting().and_then(|()| quic.send(datagram)).ok())?
            })?;
            path.peer = info.to;
            Some(length)
        });
        state.sent_bytes += batch.len() as u64;
        (state.unacknowledged_bytes, state.acknowledge_by, streams.freed_bytes) = (0, None, 0);
        if std::mem::take(&mut streams.wrote) {
            state.liveness.expect_answer(now);
        }
        state.maybe_backlogged = streams.may_have_unsent_data(batch.len(), more);
        // After a refusal of early data, the handshake ends inside `send`.
        self.advance(state, streams, now);

        let status = self.status();
        if !status.closed
            && let Some(reason) = Closed::by_quiche(&mut streams.quic)
        {
            self.end(streams, reason);
        } else if status.closed && !more {
            state.sampler.count_packets(&streams.quic);
            state.routes.drain(..).for_each(|route| self.endpoint.remove_route(&route));
            self.endpoint.cancel_timer(self);
        } else if status.retiring && status.established.is_some() && streams.is_idle() && !more {
            // Only now, after the send above: a closing connection would not finish its handshake.
            let _ = streams.quic.close(true, code::NO_ERROR, b"");
            self.end(streams, Closed::Ended);
        } else {
            let liveness = state.liveness.next(!streams.is_idle()).map(|(deadline, _)| deadline);
            let handshake = status.established.is_none().then(|| self.created + SILENCE_LIMIT);
            let idle = state.idle_deadline(streams).filter(|_| !status.retiring);
            if let Some(next) =
                [streams.quic.timeout_instant(), liveness, handshake, idle].into_iter().flatten().min()
            {
                self.endpoint.wake_by(self, next);
            }
        }
        (path, more || streams.wrote)
    }

    /// Follows the handshake, and publishes any change of status.
    fn advance(self: &Rc<Self>, state: &mut State, streams: &mut Streams, now: Instant) {
        let mut status = self.status();
        if status.established.is_none() && !status.closed {
            let reason = streams.quic.early_data_reason();
            status.early_data_accepted = reason == early_data::ACCEPTED;
            state.sampler.on_early_data(&streams.quic, reason);
            streams.start_http3();
            if streams.quic.is_established() {
                status.established = Some(now);
                state.sampler.on_established(&streams.quic, status.early_data_accepted, now);
                self.on_established(state, streams, status.early_data_accepted);
            }
        }
        status.has_ticket = streams.quic.session().is_some();
        status.doubted = state.liveness.is_doubted();
        self.set_status(status);
    }

    fn on_established(self: &Rc<Self>, state: &mut State, streams: &mut Streams, early_data_accepted: bool) {
        if let Some(path) = streams.quic.path_stats().next() {
            state.liveness.set_round_trip(path.rtt);
        }
        if let Some(token) = streams.quic.peer_transport_params().and_then(|peer| peer.stateless_reset_token)
        {
            self.add_route(state, Route::ResetToken(token));
        }
        if !streams.quic.is_server() && !early_data_accepted {
            // quiche would send them again, but only after a timeout.
            streams.cut_all(&Cut::EarlyDataRefused);
        }
    }
}

impl State {
    fn is_wary(&self, now: Instant) -> bool {
        self.last_loss.is_some_and(|loss| now < loss + WARY_FOR)
    }

    fn idle_deadline(&self, streams: &Streams) -> Option<Instant> {
        streams.idle_since()?.checked_add(self.keepalive?)
    }

    fn watch_for_black_hole(&mut self, quic: &mut Quic, now: Instant) {
        let losses = quic.path_stats().map(|path| path.lost + path.total_pto_count).sum();
        if self.mtu.needs_recheck(losses, quic.pmtu().is_some(), now) {
            quic.revalidate_pmtu();
        }
    }
}

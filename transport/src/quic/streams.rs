//! A connection's HTTP/3 streams: what each has received, and who waits on it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Instant;

use bytes::{BufMut, Bytes};
use quiche::Shutdown;
use quiche::h3::{self, Event, Header, NameValue};
use rustc_hash::FxHashMap;

use super::closed::Closed;
use super::message::Malformed;
use super::{Quic, code, seal};

/// The most that is taken out of quiche ahead of the reader. The rest holds the sender back.
const CHUNK_BYTES: usize = 256 << 10;

/// Why a stream ended before its end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Cut {
    #[error("the peer cut the stream short (HTTP/3 code {0:#x})")]
    ByPeer(u64),
    #[error("its early data was refused")]
    EarlyDataRefused,
    #[error("it sent a malformed message: {0}")]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Connection(#[from] Closed),
}

#[derive(Default)]
pub(super) struct Stream {
    pub head: Option<Vec<Header>>,
    pub chunk: Option<Bytes>,
    pub trailers: Option<Vec<Header>>,
    /// How the receiving side ended, once all before it is in the fields above.
    pub end: Option<Result<(), Cut>>,
    /// Why nothing more may be sent.
    pub stopped: Option<Cut>,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    head_arrived: bool,
    awaits_seal: bool,
    blocked: bool,
    one_half_gone: bool,
}

impl Stream {
    fn take_in(&mut self, mut section: Vec<Header>) {
        let has_seal = seal::remove(&mut section);
        if std::mem::replace(&mut self.head_arrived, true) {
            (self.trailers, self.awaits_seal) = (Some(section).filter(|rest| !rest.is_empty()), false);
        } else {
            (self.head, self.awaits_seal) = (Some(section), has_seal);
            self.wake_reader();
        }
    }

    fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    fn finish(&mut self, end: Result<(), Cut>) {
        self.end.get_or_insert(end);
        self.wake_reader();
    }

    fn stop(&mut self, cut: Cut) {
        self.stopped.get_or_insert(cut);
        self.wake_writer();
    }
}

pub(super) struct Streams {
    pub quic: Quic,
    pub http3: Option<h3::Connection>,
    pub open: FxHashMap<u64, Stream>,
    /// Requests that no task has taken yet.
    pub arrivals: VecDeque<u64>,
    pub closed: Option<Closed>,
    pub peer_is_leaving: bool,
    /// At a listener: the caller's address as quiche knows it, and where its latest new packet came from.
    pub caller: Option<(SocketAddr, SocketAddr)>,
    /// A call is waiting for leave to open a stream.
    pub opener_waits: bool,
    /// Since the last send: whether anything was written, and how much was read.
    pub wrote: bool,
    pub freed_bytes: usize,
    /// Body bytes that quiche took and may not have sent yet.
    pub unsent_bytes: usize,
    blocked: Vec<u64>,
    stops_seen: u64,
    last_busy: Instant,
}

impl Streams {
    pub fn new(quic: Quic, now: Instant) -> Self {
        Self {
            quic,
            http3: None,
            open: FxHashMap::default(),
            arrivals: VecDeque::new(),
            closed: None,
            peer_is_leaving: false,
            caller: None,
            opener_waits: false,
            wrote: false,
            freed_bytes: 0,
            unsent_bytes: 0,
            blocked: Vec::new(),
            stops_seen: 0,
            last_busy: now,
        }
    }

    pub fn start_http3(&mut self) {
        if self.http3.is_none() && (self.quic.is_established() || self.quic.is_in_early_data()) {
            // On failure quiche closes the connection.
            let config = super::config::http3_config();
            self.http3 =
                config.and_then(|config| h3::Connection::with_transport(&mut self.quic, &config)).ok();
            self.wrote = true;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub fn idle_since(&self) -> Option<Instant> {
        self.is_idle().then_some(self.last_busy)
    }

    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.opener_waits) || !self.arrivals.is_empty()
    }

    /// quiche does not say whether it holds data back, so this estimates it. A wrong no delays that
    /// data by `ACK_DELAY`; a wrong yes costs a bare acknowledgement.
    pub fn may_have_unsent_data(&mut self, sent_bytes: usize, batch_was_full: bool) -> bool {
        const SMALL_BYTES: usize = 2400;
        self.unsent_bytes = self.unsent_bytes.saturating_sub(sent_bytes - sent_bytes / 16);
        batch_was_full || self.unsent_bytes > 0 || sent_bytes > SMALL_BYTES
    }

    /// Follows up on received packets. `stops` counts the peer's STOP_SENDING frames. True if they
    /// brought news for a call.
    pub fn on_packets(&mut self, stops: u64) -> bool {
        let news = self.dispatch_events();
        // quiche frees a stopped stream only once it has been asked about it.
        while let Some(id) = self.quic.stream_writable_next() {
            self.check_stopped(id);
        }
        // That queue misses a stream which was taken from it before the peer stopped it.
        if std::mem::replace(&mut self.stops_seen, stops) != stops {
            let ids: Vec<u64> = self.open.keys().copied().collect();
            ids.into_iter().for_each(|id| self.check_stopped(id));
        }
        for id in self.blocked.drain(..) {
            if let Some(stream) = self.open.get_mut(&id) {
                stream.blocked = false;
                stream.wake_writer();
            }
        }
        news
    }

    fn check_stopped(&mut self, id: u64) {
        let Err(error) = self.quic.stream_capacity(id) else { return };
        if let Some(stream) = self.open.get_mut(&id) {
            stream.stop(Cut::from(h3::Error::from(error)));
        }
    }

    /// Has the stream's writer woken when the peer next makes room.
    pub fn wait_for_room(&mut self, id: u64) {
        if self.open.get_mut(&id).is_some_and(|stream| !std::mem::replace(&mut stream.blocked, true)) {
            self.blocked.push(id);
        }
    }

    /// True if there were any.
    fn dispatch_events(&mut self) -> bool {
        let mut any = false;
        // Besides `Done`, an error means that quiche has closed the connection.
        while let Some(Ok((id, event))) = self.http3.as_mut().map(|http3| http3.poll(&mut self.quic)) {
            any = true;
            match (event, self.open.get_mut(&id)) {
                (Event::GoAway, _) => self.peer_is_leaving = true,
                (Event::Headers { list, .. }, Some(stream)) if !stream.head_arrived && is_interim(&list) => {}
                (Event::Headers { list, .. }, Some(stream)) => stream.take_in(list),
                (Event::Headers { list, .. }, None) if self.quic.is_server() => {
                    self.open.entry(id).or_default().take_in(list);
                    self.arrivals.push_back(id);
                    self.check_stopped(id);
                }
                (Event::Data, Some(_)) => self.read_chunk(id),
                (Event::Finished, Some(stream)) if stream.awaits_seal => {
                    stream.finish(Err(Cut::ByPeer(code::CANCELLED)));
                }
                (Event::Finished, Some(stream)) => stream.finish(Ok(())),
                (Event::Reset(code), Some(stream)) => stream.finish(Err(Cut::ByPeer(code))),
                (Event::Finished | Event::Reset(_), None) if self.quic.is_server() => {
                    // It ended before its headers, so no task will ever close this side of it.
                    self.shut(id, Shutdown::Write, code::CANCELLED);
                }
                _ => {}
            }
        }
        any
    }

    /// Refills the stream's chunk after its reader took one, and finds out if the stream has ended.
    pub fn read_on(&mut self, id: u64) {
        self.read_chunk(id);
        let starved = self.open.get(&id).is_some_and(|stream| stream.chunk.is_none() && stream.end.is_none());
        if self.quic.stream_finished(id) || (starved && self.quic.stream_readable(id)) {
            self.dispatch_events();
        }
    }

    fn read_chunk(&mut self, id: u64) {
        let (Some(http3), Some(stream)) = (&mut self.http3, self.open.get_mut(&id)) else { return };
        if stream.chunk.is_some() || stream.end.is_some() {
            return;
        }
        // Even a read that finds nothing must be made, because it arms the next `Data` event.
        let room = self.quic.stream_readable_len(id, CHUNK_BYTES).max(1);
        let mut chunk = Vec::with_capacity(room);
        match http3.recv_body_buf(&mut self.quic, id, (&mut chunk).limit(room)) {
            Ok(length) => {
                self.freed_bytes += length;
                stream.chunk = Some(chunk.into());
                stream.wake_reader();
            }
            Err(h3::Error::Done) => {}
            Err(error) => stream.finish(Err(error.into())),
        }
    }

    pub fn shut(&mut self, id: u64, direction: Shutdown, code: u64) {
        self.wrote |= self.quic.stream_shutdown(id, direction, code).is_ok();
    }

    /// Forgets the stream when the second of its two halves is gone.
    pub fn release_half(&mut self, id: u64) {
        if self.open.get_mut(&id).is_some_and(|stream| std::mem::replace(&mut stream.one_half_gone, true)) {
            self.open.remove(&id);
            if self.open.is_empty() {
                self.last_busy = Instant::now();
            }
        }
    }

    pub fn wake_readers(&mut self) {
        self.open.values_mut().for_each(Stream::wake_reader);
    }

    pub fn cut_all(&mut self, cut: &Cut) {
        for (id, stream) in &mut self.open {
            stream.finish(Err(cut.clone()));
            stream.stop(cut.clone());
            for direction in [Shutdown::Read, Shutdown::Write] {
                self.wrote |= self.quic.stream_shutdown(*id, direction, code::CANCELLED).is_ok();
            }
        }
    }

    /// What has already arrived stays readable, so a slow reader still gets a complete answer.
    pub fn close(&mut self, reason: Closed) {
        let reason = self.closed.get_or_insert(reason);
        for stream in self.open.values_mut() {
            stream.wake_reader();
            stream.stop(reason.clone().into());
        }
    }
}

impl From<h3::Error> for Cut {
    fn from(error: h3::Error) -> Self {
        use quiche::Error::{InvalidStreamState, StreamReset, StreamStopped};
        match error {
            h3::Error::TransportError(StreamReset(code) | StreamStopped(code)) => Self::ByPeer(code),
            h3::Error::TransportError(InvalidStreamState(_)) => Self::ByPeer(code::CANCELLED),
            other => Closed::Failed(other.to_string()).into(),
        }
    }
}

fn is_interim(list: &[Header]) -> bool {
    list.first().is_some_and(|field| field.name() == b":status" && field.value().starts_with(b"1"))
}

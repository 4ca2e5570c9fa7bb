//! What this process has seen of its links. A warm call counts nothing here: connections do, when they
//! open, fail or are sampled.
//!
//! Some facts are known only at a worker's end. Its handler passes them on (see `report`), so at a
//! gateway [`DIALLED`] covers both ends of the links to workers, and [`ACCEPTED`] of those from them.

pub(crate) mod report;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;

/// The links that this process opened.
pub static DIALLED: LinkStats = LinkStats::new();
/// The links that its peers opened.
pub static ACCEPTED: LinkStats = LinkStats::new();

/// The upper ends of the buckets of round-trip times, in microseconds.
pub const ROUND_TRIP_BOUNDS: [u64; 14] =
    [25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    QuicZeroRtt,
    QuicResumed,
    QuicFull,
    TlsResumed,
    TlsFull,
    UnknownTicket,
    ClockSkew,
    GuardFull,
    OtherRefusal,
    /// A first send that had arrived before.
    Copy,
    /// A resend whose first send had arrived, or may have.
    Resend,
    /// A resend that reached a process younger than its first send.
    Restarted,
    Fallbacks,
    PacketsSent,
    PacketsLost,
    /// New QUIC connections that a call waited for, and what it was spared against TCP with TLS 1.3.
    QuickConnections,
    RoundTripsAvoided,
    MicrosSaved,
}

impl Count {
    const NUMBER: usize = Self::MicrosSaved as usize + 1;

    pub const HANDSHAKES: [Self; 5] =
        [Self::QuicZeroRtt, Self::QuicResumed, Self::QuicFull, Self::TlsResumed, Self::TlsFull];
    pub const REFUSALS: [Self; 4] =
        [Self::UnknownTicket, Self::ClockSkew, Self::GuardFull, Self::OtherRefusal];
    pub const REPLAYS: [Self; 3] = [Self::Copy, Self::Resend, Self::Restarted];

    /// As a label's value, and in a worker's report.
    pub fn name(self) -> &'static str {
        match self {
            Self::QuicZeroRtt => "quic-0rtt",
            Self::QuicResumed => "quic-resumed",
            Self::QuicFull => "quic-full",
            Self::TlsResumed => "tls-resumed",
            Self::TlsFull => "tls-full",
            Self::UnknownTicket => "unknown-ticket",
            Self::ClockSkew => "clock-skew",
            Self::GuardFull => "guard-full",
            Self::OtherRefusal => "other",
            Self::Copy => "copy",
            Self::Resend => "resend",
            Self::Restarted => "restarted",
            Self::Fallbacks => "fallbacks",
            Self::PacketsSent => "sent",
            Self::PacketsLost => "lost",
            Self::QuickConnections => "quick",
            Self::RoundTripsAvoided => "avoided",
            Self::MicrosSaved => "saved",
        }
    }

    pub(crate) fn tls_handshake(resumed: bool) -> Self {
        if resumed { Self::TlsResumed } else { Self::TlsFull }
    }
}

/// The status of a call whose caller left before its answer, as nginx has it.
pub const CALLER_LEFT: u16 = 499;

/// A status as a metric's label. A function may answer with any number that its caller names, so one
/// that is not registered counts as the first of its class, which is how HTTP has clients read it.
pub fn status_label(status: u16) -> u16 {
    let is_registered = StatusCode::from_u16(status).is_ok_and(|code| code.canonical_reason().is_some());
    if is_registered || status == CALLER_LEFT { status } else { (status / 100 * 100).min(500) }
}

pub struct LinkStats {
    counts: [AtomicU64; Count::NUMBER],
    /// The last is for what passes every bound.
    round_trips: [AtomicU64; ROUND_TRIP_BOUNDS.len() + 1],
    round_trip_micros: AtomicU64,
    on_fallback: AtomicU64,
    connections: AtomicU64,
}

impl LinkStats {
    const fn new() -> Self {
        Self {
            counts: [const { AtomicU64::new(0) }; _],
            round_trips: [const { AtomicU64::new(0) }; _],
            round_trip_micros: AtomicU64::new(0),
            on_fallback: AtomicU64::new(0),
            connections: AtomicU64::new(0),
        }
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Relaxed)
    }

    /// The samples in each bucket, and their sum.
    pub fn round_trips(&self) -> ([u64; ROUND_TRIP_BOUNDS.len() + 1], Duration) {
        let sum = Duration::from_micros(self.round_trip_micros.load(Relaxed));
        (self.round_trips.each_ref().map(|bucket| bucket.load(Relaxed)), sum)
    }

    /// This process's links that use TLS now, because UDP fails.
    pub fn on_fallback(&self) -> u64 {
        self.on_fallback.load(Relaxed)
    }

    /// The QUIC connections in this process's memory.
    pub fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }

    pub(crate) fn add(&self, count: Count, amount: u64) {
        if amount > 0 {
            self.counts[count as usize].fetch_add(amount, Relaxed);
            report::note_news();
        }
    }

    pub(crate) fn sample_round_trip(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.round_trips[ROUND_TRIP_BOUNDS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.round_trip_micros.fetch_add(micros, Relaxed);
    }
}

/// A link that has fallen back to TLS, until this is dropped.
pub(crate) struct OnFallback(());

impl OnFallback {
    pub fn begin() -> Self {
        DIALLED.add(Count::Fallbacks, 1);
        DIALLED.on_fallback.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for OnFallback {
    fn drop(&mut self) {
        DIALLED.on_fallback.fetch_sub(1, Relaxed);
    }
}

/// Counts its connection, until both are dropped.
pub(crate) struct HeldConnection(&'static LinkStats);

impl HeldConnection {
    pub fn new(is_accepted: bool) -> Self {
        let stats = if is_accepted { &ACCEPTED } else { &DIALLED };
        stats.connections.fetch_add(1, Relaxed);
        Self(stats)
    }
}

impl Drop for HeldConnection {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

static TICKETS: AtomicU64 = AtomicU64::new(0);

/// The session tickets in this process's memory, wherever they are kept.
pub fn tickets_held() -> u64 {
    TICKETS.load(Relaxed)
}

/// Counts its ticket, until both are dropped.
pub(crate) struct HeldTicket(());

impl HeldTicket {
    pub fn new() -> Self {
        TICKETS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Clone for HeldTicket {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl Drop for HeldTicket {
    fn drop(&mut self) {
        TICKETS.fetch_sub(1, Relaxed);
    }
}

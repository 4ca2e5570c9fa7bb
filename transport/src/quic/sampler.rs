//! One connection's part in the statistics: its handshake, and now and then its packets and round trip.

use std::time::{Duration, Instant};

use super::Quic;
use crate::stats::{ACCEPTED, Count, DIALLED, LinkStats};

/// A busy connection is sampled this often, so that threads rarely write to what they share.
const INTERVAL: Duration = Duration::from_secs(1);

/// BoringSSL's `ssl_early_data_reason_t`.
pub(super) mod early_data {
    pub const UNDECIDED: u32 = 0;
    pub const DISABLED: u32 = 1;
    pub const ACCEPTED: u32 = 2;
    pub const NOT_OFFERED: u32 = 4;
    pub const NO_TICKET: u32 = 5;
    pub const NOT_RESUMED: u32 = 6;
    pub const TICKET_AGE_SKEW: u32 = 12;
}

#[derive(Default)]
pub(super) struct Sampler {
    early_data_decided: bool,
    /// Set once the connection is established.
    next_sample: Option<Instant>,
    sent: usize,
    lost: usize,
    saving_counted: bool,
}

impl Sampler {
    /// Only the accepting end knows why early data is refused, so that end counts it.
    pub fn on_early_data(&mut self, quic: &Quic, reason: u32) {
        if reason != early_data::UNDECIDED
            && quic.is_server()
            && !std::mem::replace(&mut self.early_data_decided, true)
            && let Some(refusal) = refusal_for(reason)
        {
            ACCEPTED.add(refusal, 1);
        }
    }

    pub fn on_established(&mut self, quic: &Quic, early_data_accepted: bool, now: Instant) {
        let kind = match (early_data_accepted, quic.is_resumed()) {
            (true, _) => Count::QuicZeroRtt,
            (false, true) => Count::QuicResumed,
            (false, false) => Count::QuicFull,
        };
        stats_of(quic).add(kind, 1);
        self.sample(quic, now);
    }

    pub fn on_packets(&mut self, quic: &Quic, now: Instant) {
        if self.next_sample.is_some_and(|due| due <= now) {
            self.sample(quic, now);
        }
    }

    /// Against TCP with TLS 1.3, which takes two round trips before a request. It counts once, however
    /// many calls waited, and by the lowest round trip, so that it errs on the small side.
    pub fn count_saving(&mut self, quic: &Quic, round_trips: u32) {
        if let Some(lowest) = quic.path_stats().next().and_then(|path| path.min_rtt)
            && !std::mem::replace(&mut self.saving_counted, true)
        {
            DIALLED.add(Count::QuickConnections, 1);
            DIALLED.add(Count::RoundTripsAvoided, round_trips.into());
            DIALLED.add(Count::MicrosSaved, (lowest * round_trips).as_micros() as u64);
        }
    }

    pub fn count_packets(&mut self, quic: &Quic) {
        let (stats, quiche::Stats { sent, lost, .. }) = (stats_of(quic), quic.stats());
        stats.add(Count::PacketsSent, sent.saturating_sub(std::mem::replace(&mut self.sent, sent)) as u64);
        stats.add(Count::PacketsLost, lost.saturating_sub(std::mem::replace(&mut self.lost, lost)) as u64);
    }

    fn sample(&mut self, quic: &Quic, now: Instant) {
        self.next_sample = Some(now + INTERVAL);
        self.count_packets(quic);
        // Until there is a measurement, `rtt` is the configured guess.
        if let Some(path) = quic.path_stats().next().filter(|path| path.min_rtt.is_some()) {
            stats_of(quic).sample_round_trip(path.rtt);
        }
    }
}

fn stats_of(quic: &Quic) -> &'static LinkStats {
    if quic.is_server() { &ACCEPTED } else { &DIALLED }
}

fn refusal_for(reason: u32) -> Option<Count> {
    use early_data::*;
    match reason {
        DISABLED | ACCEPTED | NOT_OFFERED | NO_TICKET => None,
        NOT_RESUMED => Some(Count::UnknownTicket),
        TICKET_AGE_SKEW => Some(Count::ClockSkew),
        _ => Some(Count::OtherRefusal),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two ends of qfaas agree on the protocol and the key exchange, so neither can cause these.
    #[test]
    fn reasons_that_only_another_peer_gives_count_as_other() {
        let (hello_retry_request, alpn_mismatch, quic_parameter_mismatch) = (8, 9, 13);
        for reason in [hello_retry_request, alpn_mismatch, quic_parameter_mismatch] {
            assert_eq!(refusal_for(reason), Some(Count::OtherRefusal));
        }
        assert_eq!(refusal_for(early_data::NO_TICKET), None);
    }
}

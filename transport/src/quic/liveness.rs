//! When to ping a peer, when to doubt the path to it, and when to give it up.

use std::time::{Duration, Instant};

use crate::SILENCE_LIMIT;

/// Pings on an idle connection keep it in the tables of NATs and firewalls, which drop UDP at 30 s.
const IDLE_PING: Duration = Duration::from_secs(20);

/// Ends a connection whose caller has vanished while it was idle.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(65);

/// While calls are open, a ping finds a dead peer that would otherwise just seem slow.
const CALLER_PING: Duration = Duration::from_millis(250);
const CALLEE_PING: Duration = Duration::from_secs(1);

/// QUIC's own probes come at doubling intervals, so they may miss a path that is back in time.
const SILENCE_PING: Duration = Duration::from_secs(1);

/// Doubt costs only a trial handshake, so it comes early enough to fall back within a second.
const MIN_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Due {
    Ping,
    Doubt,
    GiveUp,
}

pub(super) struct Liveness {
    is_caller: bool,
    last_heard: Instant,
    /// Since when the peer has owed a packet.
    owed_since: Option<Instant>,
    last_step: Instant,
    doubted: bool,
    patience: Duration,
}

impl Liveness {
    pub fn new(is_caller: bool, now: Instant) -> Self {
        Self {
            is_caller,
            last_heard: now,
            owed_since: Some(now),
            last_step: now,
            doubted: false,
            patience: MIN_PATIENCE,
        }
    }

    pub fn set_round_trip(&mut self, round_trip: Duration) {
        self.patience = MIN_PATIENCE.max(4 * round_trip);
    }

    pub fn heard(&mut self, now: Instant) {
        (self.last_heard, self.owed_since, self.doubted) = (now, None, false);
    }

    pub fn expect_answer(&mut self, now: Instant) {
        self.owed_since.get_or_insert(now);
    }

    pub fn is_doubted(&self) -> bool {
        self.doubted
    }

    /// The next step, and its time.
    pub fn next(&self, calls_open: bool) -> Option<(Instant, Due)> {
        let ping_after = |quiet| Some((self.last_heard + quiet, Due::Ping));
        match (self.owed_since, self.is_caller, calls_open) {
            (Some(since), true, _) if !self.doubted => Some((since + self.patience, Due::Doubt)),
            (Some(since), ..) => {
                let (ping, limit) = (since.max(self.last_step) + SILENCE_PING, since + SILENCE_LIMIT);
                Some(if ping < limit { (ping, Due::Ping) } else { (limit, Due::GiveUp) })
            }
            (None, true, true) => ping_after(CALLER_PING),
            (None, true, false) => ping_after(IDLE_PING),
            (None, false, true) => ping_after(CALLEE_PING),
            (None, false, false) => None,
        }
    }

    /// Takes the next step if its time has come.
    pub fn step(&mut self, calls_open: bool, now: Instant) -> Option<Due> {
        let (_, due) = self.next(calls_open).filter(|(at, _)| *at <= now)?;
        self.expect_answer(now);
        self.last_step = now;
        self.doubted |= due == Due::Doubt;
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_peer_is_pinged_then_doubted_then_given_up() {
        let start = Instant::now();
        let mut liveness = Liveness::new(true, start);
        liveness.heard(start);
        let pinged = start + CALLER_PING;
        assert_eq!(liveness.step(false, pinged), None);
        assert_eq!(liveness.step(true, pinged), Some(Due::Ping));
        assert_eq!(liveness.step(true, pinged + MIN_PATIENCE / 2), None);
        assert_eq!(liveness.step(true, pinged + MIN_PATIENCE), Some(Due::Doubt));
        for second in 1..10 {
            assert_eq!(liveness.step(true, pinged + MIN_PATIENCE + second * SILENCE_PING), Some(Due::Ping));
        }
        assert_eq!(liveness.next(true), Some((pinged + SILENCE_LIMIT, Due::GiveUp)));
    }

    #[test]
    fn any_packet_ends_the_doubt_and_a_long_path_delays_it() {
        let start = Instant::now();
        let mut liveness = Liveness::new(true, start);
        assert_eq!(liveness.step(true, start + MIN_PATIENCE), Some(Due::Doubt));
        liveness.heard(start);
        assert!(!liveness.is_doubted());
        liveness.set_round_trip(Duration::from_millis(250));
        liveness.expect_answer(start);
        assert_eq!(liveness.next(true), Some((start + Duration::from_secs(1), Due::Doubt)));
    }
}

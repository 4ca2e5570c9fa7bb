//! The replay guard: which attempts this process has seen.
//!
//! Each sender numbers its calls in order, so a few ranges hold millions of ids. Whatever the guard
//! cannot hold moves a horizon instead, and a send from before the horizon that could be a copy is
//! refused. So it never forgets into running a call twice, and it trusts no two clocks to agree.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::{Attempt, Refusal, Sending};

/// Far longer than a sender keeps resending, or a silent connection stays open.
const RETENTION: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SENDERS: usize = 65_536;
const MAX_RANGES: usize = 1024;

pub(crate) struct Guard {
    started: Instant,
    swept: Instant,
    capacity: usize,
    senders: HashMap<u64, Sender>,
    /// The latest `first_sent` of any attempt that `senders` does not cover.
    horizon: Option<u64>,
}

struct Sender {
    /// Sorted, and never touching.
    seen: Vec<RangeInclusive<u64>>,
    /// The guard's horizon when this entry was made.
    horizon: Option<u64>,
    latest_sent: u64,
    last_heard: Instant,
}

impl Guard {
    pub fn new(now: Instant) -> Self {
        Self::with_capacity(now, MAX_SENDERS)
    }

    pub fn with_capacity(now: Instant, capacity: usize) -> Self {
        Self { started: now, swept: now, capacity, senders: HashMap::new(), horizon: None }
    }

    /// Decides whether this send may run. `accepted` is when its connection reached this process,
    /// and `any_age` whether a resend may run even in a process that is younger than the call.
    pub fn admit(
        &mut self,
        attempt: Attempt,
        any_age: bool,
        accepted: Instant,
        now: Instant,
    ) -> Result<(), Refusal> {
        if now.saturating_duration_since(self.swept) >= SWEEP_INTERVAL {
            self.sweep(now);
        }
        // The connection was accepted here before the sender saw it established. So this process is
        // older than the first send if it was by then older than the lead.
        let restarted = matches!(attempt.sending, Sending::Again { lead }
            if !any_age && accepted.saturating_duration_since(self.started) < lead);
        let if_unsure = match attempt.sending {
            Sending::Early => Err(Refusal::TooEarly),
            Sending::Late => Ok(()),
            Sending::Again { .. } => Err(Refusal::Repeated),
        };
        let first_sent = Some(attempt.first_sent);

        if self.senders.len() >= self.capacity && !self.senders.contains_key(&attempt.sender) {
            // Not even a resend runs unrecorded, since its first send may still be on the way.
            if_unsure?;
            self.horizon = self.horizon.max(first_sent);
        } else {
            let new = Sender { seen: Vec::new(), horizon: self.horizon, latest_sent: 0, last_heard: now };
            let sender = self.senders.entry(attempt.sender).or_insert(new);
            sender.last_heard = now;
            sender.latest_sent = sender.latest_sent.max(attempt.first_sent);
            if first_sent <= sender.horizon {
                if_unsure?;
            }
            if !sender.record(attempt.sequence) {
                return Err(Refusal::Repeated);
            }
        }
        if restarted { Err(Refusal::Restarted) } else { Ok(()) }
    }

    fn sweep(&mut self, now: Instant) {
        self.swept = now;
        self.senders.retain(|_, sender| {
            let keep = now.saturating_duration_since(sender.last_heard) < RETENTION;
            if !keep {
                self.horizon = self.horizon.max(Some(sender.latest_sent));
            }
            keep
        });
    }
}

impl Sender {
    /// False if the number was there already.
    fn record(&mut self, sequence: u64) -> bool {
        let at = self.seen.partition_point(|range| *range.end() < sequence);
        if self.seen.get(at).is_some_and(|range| range.contains(&sequence)) {
            return false;
        }
        self.seen.insert(at, sequence..=sequence);
        if self.seen.get(at + 1).is_some_and(|next| *next.start() - 1 == sequence) {
            self.merge_with_next(at);
        }
        if at > 0 && *self.seen[at - 1].end() + 1 == sequence {
            self.merge_with_next(at - 1);
        }
        if self.seen.len() > MAX_RANGES {
            // The oldest gap is calls that never came. Counting them as seen errs on the safe side.
            self.merge_with_next(0);
        }
        true
    }

    fn merge_with_next(&mut self, at: usize) {
        let next = self.seen.remove(at + 1);
        self.seen[at] = *self.seen[at].start()..=*next.end();
    }
}

#[cfg(test)]
mod model;

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::Sending::{Again, Early, Late};
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RESEND: Sending = Again { lead: Duration::ZERO };

    fn post(
        guard: &mut Guard,
        sender: u64,
        sequence: u64,
        sending: Sending,
        now: Instant,
    ) -> Result<(), Refusal> {
        guard.admit(
            Attempt { sender, sequence, first_sent: sequence, sending, meant_for: None },
            false,
            now,
            now,
        )
    }

    #[test]
    fn only_the_first_send_to_arrive_runs() {
        let now = Instant::now();
        for first in [Early, Late, RESEND] {
            let mut guard = Guard::new(now);
            assert_eq!(post(&mut guard, 1, 5, first, now), Ok(()));
            for second in [Early, Late, RESEND] {
                assert_eq!(post(&mut guard, 1, 5, second, now), Err(Refusal::Repeated));
            }
            assert_eq!(post(&mut guard, 2, 5, Early, now), Ok(()));
        }
    }

    #[test]
    fn a_process_younger_than_the_first_send_runs_only_safe_resends() {
        let start = Instant::now();
        let mut guard = Guard::new(start);
        let mut resend = |sequence, lead, safe| {
            let attempt =
                Attempt { sender: 1, sequence, first_sent: 0, sending: Again { lead }, meant_for: None };
            guard.admit(attempt, safe, start + 2 * SECOND, start + 9 * SECOND)
        };
        assert_eq!(resend(1, 3 * SECOND, false), Err(Refusal::Restarted));
        assert_eq!(resend(2, 3 * SECOND, true), Ok(()));
        assert_eq!(resend(3, SECOND, false), Ok(()));
    }

    #[test]
    fn a_full_guard_refuses_early_data_and_later_its_copy() {
        let start = Instant::now();
        let mut guard = Guard::with_capacity(start, 1);
        assert_eq!(post(&mut guard, 1, 1, Early, start), Ok(()));
        assert_eq!(post(&mut guard, 2, 7, Early, start), Err(Refusal::TooEarly));
        assert_eq!(post(&mut guard, 2, 7, Late, start), Ok(()));
        assert_eq!(post(&mut guard, 2, 7, RESEND, start), Err(Refusal::Repeated));
        assert_eq!(post(&mut guard, 1, 1, Early, start), Err(Refusal::Repeated));

        let with_room = start + 2 * RETENTION;
        assert_eq!(post(&mut guard, 2, 8, Early, with_room), Ok(()));
        assert_eq!(post(&mut guard, 2, 7, Early, with_room), Err(Refusal::TooEarly));
    }

    #[test]
    fn a_forgotten_sender_cannot_be_replayed() {
        let start = Instant::now();
        let mut guard = Guard::new(start);
        assert_eq!(post(&mut guard, 1, 1, Early, start), Ok(()));
        let later = start + 2 * RETENTION;
        assert_eq!(post(&mut guard, 2, 2, Early, later), Ok(()));
        assert_eq!(guard.senders.len(), 1);
        assert_eq!(post(&mut guard, 1, 1, Early, later), Err(Refusal::TooEarly));
        assert_eq!(post(&mut guard, 1, 3, Early, later), Ok(()));
    }

    #[test]
    fn it_agrees_with_a_plain_set_in_any_order() {
        let now = Instant::now();
        let mut random = fastrand::Rng::with_seed(1);
        let (mut guard, mut seen) = (Guard::new(now), HashSet::new());
        for _ in 0..20_000 {
            let sequence = [random.u64(0..700), u64::MAX - random.u64(0..700)][random.usize(0..2)];
            assert_eq!(post(&mut guard, 1, sequence, Early, now).is_ok(), seen.insert(sequence));
        }
        assert_eq!(guard.senders[&1].seen.len(), 2);
    }

    #[test]
    fn many_gaps_take_bounded_memory_and_lose_no_id() {
        let now = Instant::now();
        let mut guard = Guard::new(now);
        for outcome in [Ok(()), Err(Refusal::Repeated)] {
            for sequence in (0..10_000).step_by(2) {
                assert_eq!(post(&mut guard, 1, sequence, Late, now), outcome);
            }
        }
        assert_eq!(guard.senders[&1].seen.len(), MAX_RANGES);
    }
}

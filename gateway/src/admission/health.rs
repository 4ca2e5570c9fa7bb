//! When a replica's answers show that the fault is its own.
//!
//! Failures alone prove nothing, as any caller can have them with bad input. So they only make a replica
//! a suspect, and then a draw decides for each call whether the suspect or another replica gets it. Bad
//! input fails on both. Good input clears a sound suspect as soon as it is drawn, so many successes
//! elsewhere, with none there, are no work of a caller.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

const FAILURES_TO_SUSPECT: u32 = 3;
/// A suspect gets one call in so many.
const TRIAL_ODDS: u32 = 4;
/// A sound suspect is passed over so often in one trial of 100,000.
const SUCCESSES_ELSEWHERE: u32 = 40;
/// For one that has not succeeded since it was last ejected.
const SUCCESSES_ELSEWHERE_AGAIN: u32 = 10;

const FIRST_ABSENCE: Duration = Duration::from_secs(2);
const LONGEST_ABSENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Sound,
    Suspect,
    Ejected,
}

/// The counts are since its last success.
#[derive(Default)]
pub(crate) struct Health {
    failures: AtomicU32,
    successes_elsewhere: AtomicU32,
    ejections: AtomicU32,
    ejected: AtomicBool,
    examined: AtomicBool,
}

pub(super) fn draw_for_trial() -> bool {
    fastrand::u32(..TRIAL_ODDS) == 0
}

impl Health {
    pub fn standing(&self) -> Standing {
        match (self.ejected.load(SeqCst), self.failures.load(Relaxed)) {
            (true, _) => Standing::Ejected,
            (false, FAILURES_TO_SUSPECT..) => Standing::Suspect,
            (false, _) => Standing::Sound,
        }
    }

    pub fn succeeded(&self) {
        // Only reading keeps the threads from contending for it.
        if self.failures.load(Relaxed) > 0 {
            for count in [&self.failures, &self.successes_elsewhere, &self.ejections] {
                count.store(0, Relaxed);
            }
        }
    }

    pub fn failed(&self) {
        if self.failures.load(Relaxed) < FAILURES_TO_SUSPECT {
            self.failures.fetch_add(1, Relaxed);
        }
    }

    /// A call that the draw kept from it has succeeded. Returns whether that settles its guilt.
    pub fn succeeded_elsewhere(&self) -> bool {
        let is_first = self.ejections.load(Relaxed) == 0;
        let enough = if is_first { SUCCESSES_ELSEWHERE } else { SUCCESSES_ELSEWHERE_AGAIN };
        self.standing() == Standing::Suspect && self.successes_elsewhere.fetch_add(1, Relaxed) + 1 >= enough
    }

    /// Returns false if it is out already.
    pub fn eject(&self) -> bool {
        !self.ejected.swap(true, SeqCst)
    }

    /// How long it stays out before it is looked at. Each is longer than the one before.
    pub fn next_absence(&self) -> Duration {
        let doublings = self.ejections.fetch_add(1, Relaxed);
        FIRST_ABSENCE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_ABSENCE)
    }

    /// A suspect comes back as one.
    pub fn readmit(&self) {
        self.successes_elsewhere.store(0, Relaxed);
        self.ejected.store(false, SeqCst);
    }

    /// Returns false if it is being examined already.
    pub fn begin_examination(&self) -> bool {
        !self.examined.swap(true, Relaxed)
    }

    pub fn end_examination(&self) {
        self.examined.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balance::Pick;
    use crate::balance::tests::rotation;

    /// Makes calls in turn until a replica is found guilty. Returns it, and the calls that failed.
    fn first_guilty(calls: usize, mut succeeds: impl FnMut(usize, usize) -> bool) -> (Option<usize>, usize) {
        let (rotation, mut chance, mut failed) = (rotation(3, 0), fastrand::Rng::with_seed(7), 0);
        for call in 0..calls {
            let Pick { replica, instead_of } =
                rotation.pick(|_| true, || chance.u32(..TRIAL_ODDS) == 0).unwrap();
            replica.1.release();
            if !succeeds(call, replica.0) {
                replica.1.health.failed();
                failed += 1;
                continue;
            }
            replica.1.health.succeeded();
            if let Some(guilty) = instead_of.filter(|suspect| suspect.1.health.succeeded_elsewhere()) {
                return (Some(guilty.0), failed);
            }
        }
        (None, failed)
    }

    #[test]
    fn a_replica_that_fails_what_others_answer_is_found() {
        let (guilty, failed) = first_guilty(1000, |_, replica| replica != 0);
        assert_eq!(guilty, Some(0));
        assert!(failed < 30, "{failed}");
    }

    #[test]
    fn no_pattern_of_bad_input_convicts_a_sound_replica() {
        for (bad, good) in [(1, 0), (3, 1), (3, 50), (100, 1), (100, 100)] {
            assert_eq!(first_guilty(20_000, |call, _| call % (bad + good) >= bad).0, None, "{bad} to {good}");
        }
    }

    #[test]
    fn absences_grow_until_a_success() {
        let health = Health::default();
        health.failed();
        assert_eq!([(); 6].map(|()| health.next_absence().as_secs()), [2, 4, 8, 16, 30, 30]);
        health.succeeded();
        assert_eq!(health.next_absence(), FIRST_ABSENCE);
    }
}

//! A new revision that listens and then dies, as gunicorn does on a failed import, has not started
//! after all. So the revision before it stays at hand for a while, with no workers, and comes back.

use std::time::Instant;

use super::{Rollout, STABLE_AFTER};

impl<P: Clone> Rollout<P> {
    /// A worker of this revision has failed before it was stable.
    pub(super) fn stumbled(&mut self, number: u64, problem: &str) {
        let has_others = self.workers.values().any(|worker| worker.serves(number));
        if let Some(Ok(wanted)) = &mut self.wanted
            && wanted.number == number
            && let Some(mut standby) = self.standby.take_if(|_| !has_others)
        {
            standby.resize(wanted.shape.replicas);
            (wanted.on_probation, wanted.problem) = (true, Some(problem.to_owned()));
            self.previous = Some(standby);
        }
    }

    /// Whether the passing of time may prove the latest revision.
    pub fn is_proving_itself(&self) -> bool {
        self.wanted.iter().flatten().any(|wanted| {
            (wanted.on_probation || self.standby.is_some()) && self.ready(wanted).next().is_some()
        })
    }

    /// Trusts the latest revision once a worker of it is stable. Returns whether it may take over now.
    pub fn judge(&mut self, now: Instant) -> bool {
        let Some(Ok(wanted)) = &mut self.wanted else { return false };
        let is_stable = |since| now.duration_since(since) >= STABLE_AFTER;
        if !self.workers.values().any(|it| it.serves(wanted.number) && it.ready_since.is_some_and(is_stable))
        {
            return false;
        }
        self.standby = None;
        wanted.has_been_stable = true;
        let was_on_probation = std::mem::take(&mut wanted.on_probation);
        wanted.problem.take_if(|_| was_on_probation);
        was_on_probation
    }
}

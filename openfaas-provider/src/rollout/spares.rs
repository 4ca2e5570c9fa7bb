//! Workers that are ready and take no new calls: those started ahead of demand, and those that the
//! autoscaler no longer needs. The latter linger until their calls have ended, since a drain would cut
//! a WebSocket in the end, and a call that races the decision gets one back with no start.

use std::time::{Duration, Instant};

use qfaas_api::provider::Replica;

use super::Rollout;

/// Time for every gateway to have reported the last calls that it gave to a worker.
const LEAST_LINGER: Duration = Duration::from_secs(2);

impl<P: Clone> Rollout<P> {
    /// As `scale`, but the replicas that leave linger.
    pub fn scale_gently(&mut self, replicas: usize, now: Instant) {
        for serial in self.replicas().skip(replicas).map(|replica| replica.serial).collect::<Vec<_>>() {
            self.workers.entry(serial).and_modify(|worker| worker.lingering_since = Some(now));
        }
        self.scale(replicas);
    }

    /// Returns whether that is news.
    pub fn keep_spares(&mut self, spares: usize) -> bool {
        std::mem::replace(&mut self.spares, spares) != spares
    }

    /// Lets the lingering workers go that have no calls. Returns whether there were any.
    pub fn release(&mut self, now: Instant, is_busy: impl Fn(u64) -> bool) -> bool {
        let is_done = |serial, since| now.duration_since(since) >= LEAST_LINGER && !is_busy(serial);
        let workers = self.workers.iter_mut();
        workers
            .filter_map(|(serial, it)| it.lingering_since.take_if(|since| is_done(*serial, *since)))
            .count()
            > 0
    }

    pub fn release_all(&mut self) {
        self.workers.values_mut().for_each(|worker| worker.lingering_since = None);
    }

    pub fn has_lingering(&self) -> bool {
        self.workers.values().any(|worker| worker.lingering_since.is_some())
    }

    pub fn spares(&self) -> impl Iterator<Item = &Replica> {
        self.revisions().take(1).flat_map(|revision| self.ready(revision).skip(revision.shape.replicas))
    }
}

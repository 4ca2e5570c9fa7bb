//! The loads of one function on all gateways, added up.

use std::time::{Duration, Instant};

use super::{Level, Load};
use crate::watch::SILENCE_LIMIT;

#[derive(Debug, Default)]
pub(super) struct Loads(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    gateway: u64,
    heard: Instant,
    load: Load,
}

impl Loads {
    pub fn replace(&mut self, gateway: u64, load: Load, now: Instant) {
        self.0.retain(|entry| entry.gateway != gateway);
        if !load.is_spent() {
            self.0.push(Entry { gateway, heard: now, load });
        }
    }

    /// A gateway that has work and does not say so has vanished.
    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|entry| now.duration_since(entry.heard) < SILENCE_LIMIT);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.all().any(|load| load.quiet_for.is_none())
    }

    pub fn is_busy(&self, serial: u64) -> bool {
        self.all().any(|load| load.busy.contains(&serial))
    }

    pub fn rate(&self) -> Level {
        self.all().map(|load| load.rate).sum()
    }

    pub fn open(&self) -> Level {
        self.all().map(|load| load.open).sum()
    }

    pub fn backlog(&self) -> Level {
        let backlogs =
            |shared| self.all().filter(move |it| it.backlog_is_shared == shared).map(|it| it.backlog);
        let calls = backlogs(false).fold(backlogs(true).max().unwrap_or(0), u64::saturating_add) as f64;
        Level { mean: calls, recent: calls }
    }

    fn all(&self) -> impl Iterator<Item = &Load> {
        self.0.iter().map(|entry| &entry.load)
    }
}

/// When a load that arrives now last had work, if the clock reaches back that far.
pub(super) fn last_work(load: &Load, now: Instant) -> Option<Instant> {
    now.checked_sub(load.quiet_for.unwrap_or(Duration::ZERO))
}

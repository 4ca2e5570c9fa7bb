//! What the autoscaler needs to know of a function, beyond its counts of calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_api::scaling::Load;
use tokio::sync::Notify;

use super::gauge::{Gauge, Reading};
use crate::metrics::Meter;

pub(crate) struct Demand {
    pressed: AtomicBool,
    backlog: AtomicU64,
    backlog_is_shared: AtomicBool,
    /// Wakes the reporter.
    bell: Arc<Notify>,
    /// The reporter's. `None` while the function's count is fixed.
    gauge: Mutex<Option<Gauge>>,
}

impl Demand {
    pub fn new(bell: Arc<Notify>) -> Self {
        let (pressed, backlog, backlog_is_shared, gauge) = Default::default();
        Self { pressed, backlog, backlog_is_shared, bell, gauge }
    }

    /// Measuring begins when a function comes to scale by itself, so that earlier calls are no burst.
    pub fn follow(&self, is_automatic: bool, meter: &Meter) {
        let mut gauge = self.gauge.lock();
        if is_automatic != gauge.is_some() {
            *gauge = is_automatic.then(|| Gauge::new(meter.calls().0));
            self.bell.notify_one();
        }
    }

    /// A call has found no room, so the function's load is reported now, not at the next tick.
    pub fn press(&self) {
        if !self.pressed.swap(true, Relaxed) {
            self.bell.notify_one();
        }
    }

    /// Its async calls, queued or running. They are `shared` if every gateway counts the same ones.
    pub fn set_backlog(&self, calls: u64, shared: bool) {
        self.backlog_is_shared.store(shared, Relaxed);
        self.backlog.store(calls, Relaxed);
    }

    pub fn has_work(&self, meter: &Meter) -> bool {
        self.gauge.lock().as_ref().is_some_and(|gauge| gauge.has_work(self.read(meter)))
    }

    /// `tick` is the time since the last one, if one is due.
    pub(super) fn measure(&self, meter: &Meter, tick: Option<Duration>, now: Instant) -> Option<Load> {
        if !self.pressed.swap(false, Relaxed) && tick.is_none() {
            return None;
        }
        let reading = self.read(meter);
        let mut gauge = self.gauge.lock();
        match tick {
            Some(since) => gauge.as_mut()?.sample(reading, since.as_secs_f64(), now),
            None => gauge.as_mut()?.glance(reading),
        }
    }

    fn read(&self, meter: &Meter) -> Reading {
        let (started, open) = meter.calls();
        let (backlog, backlog_is_shared) = (self.backlog.load(Relaxed), self.backlog_is_shared.load(Relaxed));
        Reading { started, open, backlog, backlog_is_shared }
    }
}

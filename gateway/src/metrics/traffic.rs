//! The series for waiting, cold starts, refusals and ejections. A function has them from its first such event on.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};

use super::{BY_FUNCTION, added};

const BY_REASON: &[&str] = &["function_name", "reason"];
const WAIT_BUCKETS: [f64; 14] =
    [0.00025, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0];
const COLD_BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0];

#[derive(Clone, Copy)]
pub(crate) enum Refused {
    LineFull,
    WaitTimeout,
    Deadlock,
    RateLimit,
    TooManyCalls,
}

const REFUSALS: [&str; 5] = ["max-waiting", "wait-timeout", "deadlock", "rate-limit", "too-many-calls"];

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Unreachable,
    Failing,
}

const FAULTS: [&str; 2] = ["unreachable", "failing"];

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "it cannot be reached",
            Self::Failing => "its calls fail while those of other replicas succeed",
        })
    }
}

#[derive(Clone)]
pub(super) struct TrafficFamilies {
    waiting: IntGaugeVec,
    wait_seconds: HistogramVec,
    cold_starts: IntCounterVec,
    cold_seconds: HistogramVec,
    refused: IntCounterVec,
    ejected: IntGaugeVec,
    ejections: IntCounterVec,
}

impl TrafficFamilies {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| added(registry, IntCounterVec::new(Opts::new(name, help), BY_REASON)?);
        let gauge = |name, help| added(registry, IntGaugeVec::new(Opts::new(name, help), BY_FUNCTION)?);
        let seconds = HistogramOpts::new("qfaas_wait_seconds", "Length of each wait for a replica.");
        let cold_starts =
            Opts::new("qfaas_cold_starts_total", "Times that calls had to wait for a first replica.");
        let cold_seconds = HistogramOpts::new(
            "qfaas_cold_start_wait_seconds",
            "Length of each call's wait for a first replica.",
        );
        Ok(Self {
            cold_starts: added(registry, IntCounterVec::new(cold_starts, BY_FUNCTION)?)?,
            cold_seconds: added(
                registry,
                HistogramVec::new(cold_seconds.buckets(COLD_BUCKETS.into()), BY_FUNCTION)?,
            )?,
            waiting: gauge("qfaas_calls_waiting", "Calls that wait for a replica now.")?,
            wait_seconds: added(
                registry,
                HistogramVec::new(seconds.buckets(WAIT_BUCKETS.into()), BY_FUNCTION)?,
            )?,
            refused: counter("qfaas_calls_refused_total", "Calls refused at a limit.")?,
            ejected: gauge("qfaas_replicas_ejected", "Replicas out of rotation now.")?,
            ejections: counter(
                "qfaas_replica_ejections_total",
                "Times that a replica was taken out of rotation.",
            )?,
        })
    }

    fn series(&self, name: &str) -> Series {
        Series {
            waiting: self.waiting.with_label_values(&[name]),
            wait_seconds: self.wait_seconds.with_label_values(&[name]),
            cold_starts: self.cold_starts.with_label_values(&[name]),
            cold_seconds: self.cold_seconds.with_label_values(&[name]),
            cold_calls: AtomicUsize::new(0),
            refused: REFUSALS.map(|reason| self.refused.with_label_values(&[name, reason])),
            ejected: self.ejected.with_label_values(&[name]),
            ejections: FAULTS.map(|reason| self.ejections.with_label_values(&[name, reason])),
        }
    }

    /// Removing fails only for a series that was never made.
    fn remove(&self, name: &str) {
        let _ = self.wait_seconds.remove_label_values(&[name]);
        let _ = self.cold_starts.remove_label_values(&[name]);
        let _ = self.cold_seconds.remove_label_values(&[name]);
        for gauges in [&self.waiting, &self.ejected] {
            let _ = gauges.remove_label_values(&[name]);
        }
        for (counters, reasons) in [(&self.refused, &REFUSALS[..]), (&self.ejections, &FAULTS[..])] {
            reasons.iter().for_each(|reason| drop(counters.remove_label_values(&[name, reason])));
        }
    }
}

struct Series {
    waiting: IntGauge,
    wait_seconds: Histogram,
    cold_starts: IntCounter,
    cold_seconds: Histogram,
    /// Calls that wait together share one cold start.
    cold_calls: AtomicUsize,
    refused: [IntCounter; REFUSALS.len()],
    ejected: IntGauge,
    ejections: [IntCounter; FAULTS.len()],
}

pub(crate) struct TrafficMeter {
    name: String,
    families: TrafficFamilies,
    state: Mutex<State>,
}

enum State {
    Unused,
    Used(Arc<Series>),
    Withdrawn,
}

/// A call that waits, until this is dropped.
pub(crate) struct Waiting(Arc<Series>, Instant);

/// A call that waits for a first replica, until this is dropped.
pub(crate) struct ColdStart(Arc<Series>, Instant);

/// A replica that is out of rotation, until this is dropped.
pub(crate) struct Ejected(Arc<Series>);

impl TrafficMeter {
    pub(super) fn new(name: String, families: TrafficFamilies) -> Self {
        Self { name, families, state: Mutex::new(State::Unused) }
    }

    pub fn wait(&self) -> Option<Waiting> {
        self.series().inspect(|series| series.waiting.inc()).map(|series| Waiting(series, Instant::now()))
    }

    pub(super) fn cold_start(&self) -> Option<ColdStart> {
        let series = self.series()?;
        if series.cold_calls.fetch_add(1, Ordering::Relaxed) == 0 {
            series.cold_starts.inc();
        }
        Some(ColdStart(series, Instant::now()))
    }

    pub fn waiting(&self) -> usize {
        self.series().map_or(0, |series| series.waiting.get() as usize)
    }

    pub fn refuse(&self, reason: Refused) {
        self.series().inspect(|series| series.refused[reason as usize].inc());
    }

    pub fn eject(&self, fault: Fault) -> Option<Ejected> {
        let series = self.series()?;
        series.ejections[fault as usize].inc();
        series.ejected.inc();
        Some(Ejected(series))
    }

    pub(super) fn withdraw(&self) {
        *self.state.lock() = State::Withdrawn;
        self.families.remove(&self.name);
    }

    fn series(&self) -> Option<Arc<Series>> {
        let state = &mut *self.state.lock();
        if matches!(state, State::Unused) {
            *state = State::Used(Arc::new(self.families.series(&self.name)));
        }
        if let State::Used(series) = state { Some(Arc::clone(series)) } else { None }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.dec();
        self.0.wait_seconds.observe(self.1.elapsed().as_secs_f64());
    }
}

impl Drop for ColdStart {
    fn drop(&mut self) {
        self.0.cold_calls.fetch_sub(1, Ordering::Relaxed);
        self.0.cold_seconds.observe(self.1.elapsed().as_secs_f64());
    }
}

impl Drop for Ejected {
    fn drop(&mut self) {
        self.0.ejected.dec();
    }
}

//! One function's series, looked up once so that a call only adds to them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter};
use qfaas_transport::stats::{CALLER_LEFT, status_label};
use qfaas_transport::{Body, Via};

use super::Families;
use super::traffic::{ColdStart, TrafficMeter};
use crate::live::{OpenHop, Recent};

pub(crate) struct Meter {
    name: String,
    families: Arc<Families>,
    started: IntCounter,
    pub traffic: TrafficMeter,
    /// It is here because each call holds the meter to its end anyway.
    pub recent: Arc<Recent>,
    outcomes: ArcSwap<Vec<(u16, Histogram)>>,
    /// By transport. `None` if the function was deleted before its first such hop.
    hops: [OnceLock<Option<IntCounter>>; Via::ALL.len()],
    /// Held while a series is added, so that a call which ends late leaves none behind.
    withdrawn: Mutex<bool>,
}

/// An open call. It counts as ended when it is dropped.
pub(crate) struct Invocation {
    meter: Arc<Meter>,
    since: Instant,
    status: u16,
    /// Taken when the call ends.
    hop: Option<OpenHop>,
}

impl Meter {
    pub(super) fn new(name: String, families: Arc<Families>) -> Self {
        let started = families.started.with_label_values(&[&name]);
        let traffic = TrafficMeter::new(name.clone(), families.traffic.clone());
        Self {
            name,
            families,
            started,
            traffic,
            recent: Arc::default(),
            outcomes: ArcSwap::default(),
            hops: Default::default(),
            withdrawn: Mutex::new(false),
        }
    }

    pub fn start(self: &Arc<Self>, now: Instant, hop: OpenHop) -> Invocation {
        self.started.inc();
        Invocation { meter: Arc::clone(self), since: now, status: CALLER_LEFT, hop: Some(hop) }
    }

    /// The open calls and a few more. Each call holds the meter anyway, so it need not be counted again.
    pub fn holders(self: &Arc<Self>) -> usize {
        Arc::strong_count(self)
    }

    /// How many have begun, and how many of those are open.
    pub fn calls(&self) -> (u64, u64) {
        let ended = self.invocations();
        let started = self.started.get();
        (started, started.saturating_sub(ended))
    }

    pub fn set_replicas(&self, wanted: usize, ready: usize) {
        self.families.replicas_wanted.with_label_values(&[&self.name]).set(wanted as i64);
        self.families.replicas_ready.with_label_values(&[&self.name]).set(ready as i64);
    }

    pub(super) fn invocations(&self) -> u64 {
        self.outcomes.load().iter().map(|(_, seconds)| seconds.get_sample_count()).sum()
    }

    /// Brings up to date the series that follow from the others, which spares each call their upkeep.
    pub(super) fn derive(&self) {
        let catch_up = |counter: IntCounter, count: u64| counter.inc_by(count.saturating_sub(counter.get()));
        let mut ended = 0;
        for (status, seconds) in self.outcomes.load().iter() {
            let count = seconds.get_sample_count();
            catch_up(self.families.finished.with_label_values(&[&self.name, &status.to_string()]), count);
            ended += count;
        }
        let started = self.started.get();
        catch_up(self.families.started_alias.with_label_values(&[&self.name]), started);
        self.families.in_flight.with_label_values(&[&self.name]).set(started.saturating_sub(ended) as i64);
    }

    /// Removing fails only for a series that was never made.
    pub(super) fn withdraw(&self) {
        let mut withdrawn = self.withdrawn.lock();
        *withdrawn = true;
        self.traffic.withdraw();
        let (families, name) = (&self.families, [&self.name]);
        for counters in [&families.started, &families.started_alias] {
            let _ = counters.remove_label_values(&name);
        }
        for gauges in [&families.in_flight, &families.replicas_wanted, &families.replicas_ready] {
            let _ = gauges.remove_label_values(&name);
        }
        for (status, _) in self.outcomes.load().iter() {
            let labels = [&self.name, &status.to_string()];
            let _ = families.finished.remove_label_values(&labels);
            let _ = families.seconds.remove_label_values(&labels);
        }
        for via in Via::ALL {
            let _ = families.hops.remove_label_values(&[&self.name, via.as_str()]);
        }
    }

    fn count_hop(&self, via: Via) {
        let new = || {
            let withdrawn = self.withdrawn.lock();
            (!*withdrawn).then(|| self.families.hops.with_label_values(&[&self.name, via.as_str()]))
        };
        self.hops[via as usize].get_or_init(new).iter().for_each(IntCounter::inc);
    }

    fn observe(&self, status: u16, seconds: f64) {
        let observe_known = || {
            let outcomes = self.outcomes.load();
            outcomes.iter().find(|(known, _)| *known == status).map(|(_, series)| series.observe(seconds))
        };
        if observe_known().is_some() {
            return;
        }
        let withdrawn = self.withdrawn.lock();
        if !*withdrawn && observe_known().is_none() {
            let series = self.families.seconds.with_label_values(&[&self.name, &status.to_string()]);
            series.observe(seconds);
            self.outcomes.store(Arc::new([&self.outcomes.load()[..], &[(status, series)]].concat()));
        }
    }
}

impl Invocation {
    /// Leaves the wait for a replica out of the call's time.
    pub fn restart_clock(&mut self, now: Instant) {
        self.since = now;
        self.hop.iter_mut().for_each(|hop| hop.waited_until(now));
    }

    pub fn begin_wait(&mut self) {
        self.hop.iter_mut().for_each(OpenHop::begin_wait);
    }

    /// The call waits for a function that has no replica, until the result is dropped.
    pub fn cold_start(&mut self) -> Option<ColdStart> {
        self.hop.iter_mut().for_each(OpenHop::met_cold_start);
        self.meter.traffic.cold_start()
    }

    pub fn travelled(&mut self, via: Via) {
        self.meter.count_hop(via);
        self.hop.iter_mut().for_each(|hop| hop.travelled(via));
    }

    /// The call ends when the answer's body does.
    pub fn answered(mut self, response: Response<Body>) -> Response<Body> {
        let switched = qfaas_transport::upgrade::is_marked(response.headers());
        self.status = if switched { StatusCode::SWITCHING_PROTOCOLS } else { response.status() }.as_u16();
        self.hop.iter_mut().for_each(|hop| hop.answered(self.status, response.headers()));
        response.map(|body| body.holding(self))
    }
}

impl Drop for Invocation {
    fn drop(&mut self) {
        let now = Instant::now();
        if let Some(hop) = self.hop.take() {
            hop.end(now, &self.meter.recent);
        }
        self.meter.observe(status_label(self.status), (now - self.since).as_secs_f64());
    }
}

//! The gateway's Prometheus metrics, under OpenFaaS's names. They also give the API its counts.

mod links;
mod listener;
mod meter;
mod traffic;

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
use qfaas_api::function::FunctionId;
use rustc_hash::FxHashMap;

pub(crate) use listener::serve;
pub(crate) use meter::{Invocation, Meter};
use traffic::TrafficFamilies;
pub(crate) use traffic::{Fault, Refused};

/// OpenFaaS's, which start at 5 ms, and below them room for the calls that take less.
const BUCKETS: [f64; 16] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

const BY_FUNCTION: &[&str] = &["function_name"];
const BY_STATUS: &[&str] = &["function_name", "code"];
const BY_TRANSPORT: &[&str] = &["function_name", "transport"];

pub(crate) struct Metrics {
    registry: Registry,
    families: Arc<Families>,
    meters: Mutex<FxHashMap<FunctionId, Arc<Meter>>>,
}

struct Families {
    started: IntCounterVec,
    /// The same count, as the paid editions name it.
    started_alias: IntCounterVec,
    in_flight: IntGaugeVec,
    finished: IntCounterVec,
    seconds: HistogramVec,
    hops: IntCounterVec,
    replicas_wanted: IntGaugeVec,
    replicas_ready: IntGaugeVec,
    traffic: TrafficFamilies,
}

impl Default for Metrics {
    #[expect(clippy::expect_used, reason = "only a faulty constant can fail, and any test would show it")]
    fn default() -> Self {
        let registry = Registry::new();
        let families = Families::register(&registry).expect("the metrics have valid and distinct names");
        Self { registry, families: Arc::new(families), meters: Mutex::default() }
    }
}

impl Metrics {
    /// Ask only for a function that exists, so that no caller can make up label values.
    pub fn meter(&self, id: &FunctionId) -> Arc<Meter> {
        let mut meters = self.meters.lock();
        let new = || Arc::new(Meter::new(id.to_string(), Arc::clone(&self.families)));
        Arc::clone(meters.entry(id.clone()).or_insert_with(new))
    }

    /// For metrics that are kept elsewhere.
    pub fn add<C: Collector + Clone + 'static>(&self, family: C) -> prometheus::Result<C> {
        added(&self.registry, family)
    }

    /// Drops the series of a deleted function.
    pub fn forget(&self, id: &FunctionId) {
        self.meters.lock().remove(id).inspect(|meter| meter.withdraw());
    }

    /// The calls that have ended since the gateway started.
    pub fn invocations(&self, id: &FunctionId) -> u64 {
        self.meters.lock().get(id).map_or(0, |meter| meter.invocations())
    }

    fn text(&self, more: Vec<MetricFamily>) -> prometheus::Result<String> {
        self.meters.lock().values().for_each(|meter| meter.derive());
        TextEncoder::new().encode_to_string(&[self.registry.gather(), links::gather()?, more].concat())
    }
}

impl Families {
    fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter =
            |name, help, labels| added(registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help| added(registry, IntGaugeVec::new(Opts::new(name, help), BY_FUNCTION)?);
        let seconds = HistogramOpts::new(
            "gateway_functions_seconds",
            "Time from a call having a replica to the end of its answer.",
        );
        Ok(Self {
            started: counter("gateway_function_invocation_started", "Calls begun.", BY_FUNCTION)?,
            started_alias: counter("gateway_invocation_function_started", "Calls begun.", BY_FUNCTION)?,
            in_flight: gauge("gateway_invocation_function_invocation_inflight", "Calls open now.")?,
            finished: counter("gateway_function_invocation_total", "Calls ended, by status.", BY_STATUS)?,
            seconds: added(registry, HistogramVec::new(seconds.buckets(BUCKETS.into()), BY_STATUS)?)?,
            hops: counter("qfaas_hops_total", "Calls that a worker answered, by transport.", BY_TRANSPORT)?,
            replicas_wanted: gauge("gateway_service_count", "Replicas wanted.")?,
            replicas_ready: gauge("gateway_service_ready_count", "Replicas that take calls.")?,
            traffic: TrafficFamilies::register(registry)?,
        })
    }
}

pub(crate) fn added<C: Collector + Clone + 'static>(registry: &Registry, family: C) -> prometheus::Result<C> {
    registry.register(Box::new(family.clone())).map(|()| family)
}

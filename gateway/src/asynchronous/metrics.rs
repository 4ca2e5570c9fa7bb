//! The queue's metrics: those of OpenFaaS's queue worker, and age, dead letters and outcomes.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, Opts};
use qfaas_queue::Backlog;

use super::backlog::age;
use crate::directory::Directory;

pub(super) struct QueueMetrics {
    submitted: IntCounterVec,
    processed: IntCounterVec,
    attempts: IntCounterVec,
    callbacks: IntCounterVec,
    depths: Depths,
}

/// Worked out at each scrape, so that ages grow and a deleted function's series go.
#[derive(Clone)]
struct Depths {
    gauges: [GaugeVec; 4],
    lanes: Arc<Mutex<Lanes>>,
    directory: Weak<Directory>,
}

/// By function and queue. `None` has had calls, and has none now.
type Lanes = BTreeMap<[String; 2], Option<Backlog>>;

impl QueueMetrics {
    pub fn register(directory: &Arc<Directory>) -> prometheus::Result<Self> {
        let metrics = &directory.metrics;
        let counter = |name, help, labels| metrics.add(IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help| GaugeVec::new(Opts::new(name, help), &["function_name", "queue_name"]);
        let gauges = [
            gauge("queue_worker_pending_messages", "Async calls that wait for their first or next attempt.")?,
            gauge("queue_worker_function_invocation_inflight", "Async calls that run now.")?,
            gauge("qfaas_async_dead_letters", "Async calls that have failed for good, and are kept.")?,
            gauge("qfaas_async_oldest_seconds", "How long the first async call in line has been due.")?,
        ];
        let by_queue: &[&str] = &["queue_name"];
        Ok(Self {
            submitted: counter("queue_worker_messages_submitted_total", "Async calls queued.", by_queue)?,
            processed: counter(
                "queue_worker_messages_processed_total",
                "Async calls run to their end.",
                by_queue,
            )?,
            attempts: counter(
                "qfaas_async_attempts_total",
                "Tries of async calls.",
                &["queue_name", "outcome"],
            )?,
            callbacks: counter("qfaas_async_callbacks_total", "Tries of callbacks.", &["outcome"])?,
            depths: metrics.add(Depths {
                gauges,
                lanes: Arc::default(),
                directory: Arc::downgrade(directory),
            })?,
        })
    }

    pub fn submitted(&self, queue: &str) {
        self.submitted.with_label_values(&[queue]).inc();
    }

    pub fn processed(&self, queue: &str) {
        self.processed.with_label_values(&[queue]).inc();
    }

    pub fn attempted(&self, queue: &str, outcome: &'static str) {
        self.attempts.with_label_values(&[queue, outcome]).inc();
    }

    pub fn called_back(&self, outcome: &'static str) {
        self.callbacks.with_label_values(&[outcome]).inc();
    }

    pub fn show(&self, backlogs: Vec<Backlog>) {
        let mut lanes = self.depths.lanes.lock();
        lanes.values_mut().for_each(|backlog| *backlog = None);
        lanes.extend(
            backlogs.into_iter().map(|lane| ([lane.function.clone(), lane.queue.clone()], Some(lane))),
        );
        self.depths.forget_deleted(&mut lanes);
    }
}

impl Depths {
    fn forget_deleted(&self, lanes: &mut Lanes) {
        let Some(directory) = self.directory.upgrade() else { return };
        lanes.retain(|[function, _], backlog| backlog.is_some() || directory.find(function).is_some());
    }
}

impl Collector for Depths {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (mut lanes, now) = (self.lanes.lock(), Timestamp::now());
        self.forget_deleted(&mut lanes);
        self.gauges.iter().for_each(GaugeVec::reset);
        for (labels, backlog) in lanes.iter() {
            let values = backlog.as_ref().map_or([0.0; 4], |lane| {
                [
                    lane.pending as f64,
                    lane.running as f64,
                    lane.dead as f64,
                    age(lane.oldest, now).as_secs_f64(),
                ]
            });
            self.gauges
                .iter()
                .zip(values)
                .for_each(|(gauge, value)| gauge.with_label_values(labels).set(value));
        }
        self.gauges.iter().flat_map(Collector::collect).collect()
    }
}

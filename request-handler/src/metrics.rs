//! of-watchdog's three metrics.

use std::cell::RefCell;

use http::{Method, StatusCode};
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, TextEncoder,
};
use qfaas_transport::stats::status_label;

/// Below of-watchdog's buckets, which start at 5 ms.
const FINE_BUCKETS: [f64; 5] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025];
const LABELS: [&str; 2] = ["code", "method"];

pub struct Metrics {
    requests: IntCounterVec,
    durations: HistogramVec,
    in_flight: IntGauge,
    /// A function has a handful of these, so a search beats the library's hashing and locking.
    series: RefCell<Vec<Series>>,
}

struct Series {
    labels: (StatusCode, &'static str),
    requests: IntCounter,
    durations: Histogram,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let requests = Opts::new("http_requests_total", "Calls that have ended.");
        let durations = HistogramOpts::new("http_request_duration_seconds", "Time until an answer's end.");
        let durations = durations.buckets([&FINE_BUCKETS[..], prometheus::DEFAULT_BUCKETS].concat());
        Ok(Self {
            requests: IntCounterVec::new(requests, &LABELS)?,
            durations: HistogramVec::new(durations, &LABELS)?,
            in_flight: IntGauge::new("http_requests_in_flight", "Calls that are open.")?,
            series: RefCell::default(),
        })
    }

    pub fn begin(&self) {
        self.in_flight.inc();
    }

    pub fn end(&self, status: StatusCode, method: &Method, seconds: f64) {
        self.in_flight.dec();
        let status = StatusCode::from_u16(status_label(status.as_u16())).unwrap_or(status);
        let labels = (status, method_label(method));
        let mut series = self.series.borrow_mut();
        let position = series.iter().position(|series| series.labels == labels).unwrap_or_else(|| {
            let values = [labels.0.as_str(), labels.1];
            let (requests, durations) =
                (self.requests.with_label_values(&values), self.durations.with_label_values(&values));
            series.push(Series { labels, requests, durations });
            series.len() - 1
        });
        series[position].requests.inc();
        series[position].durations.observe(seconds);
    }

    pub fn render(&self) -> prometheus::Result<String> {
        let mut families =
            [self.durations.collect(), self.in_flight.collect(), self.requests.collect()].concat();
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families)
    }
}

/// Callers can make methods up, and each would be a new series.
fn method_label(method: &Method) -> &'static str {
    match *method {
        Method::GET => "get",
        Method::POST => "post",
        Method::PUT => "put",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        Method::HEAD => "head",
        Method::OPTIONS => "options",
        Method::CONNECT => "connect",
        Method::TRACE => "trace",
        _ => "unknown",
    }
}

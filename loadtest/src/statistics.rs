//! Summaries of many calls, in memory that does not grow with their number.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// A server chooses the names of its errors and transports, so their number needs a bound.
const MAX_KINDS: usize = 64;

/// Durations, to three significant figures.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three significant figures are supported"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        let nanos = u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX);
        // Only `record` grows the histogram.
        if self.0.record(nanos).is_err() {
            self.0.saturating_record(nanos);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn percentiles(&self) -> Percentiles {
        let known = |nanos: u64| (!self.0.is_empty()).then(|| (nanos as f64 / 1e3).round() / 1e3);
        let at = |quantile| known(self.0.value_at_quantile(quantile));
        Percentiles {
            min_ms: known(self.0.min()),
            mean_ms: known(self.0.mean() as u64),
            p50_ms: at(0.5),
            p90_ms: at(0.9),
            p99_ms: at(0.99),
            p999_ms: at(0.999),
            max_ms: known(self.0.max()),
        }
    }
}

/// Every figure is absent where nothing was measured: a zero would read as a triumph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub min_ms: Option<f64>,
    pub mean_ms: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p90_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub p999_ms: Option<f64>,
    pub max_ms: Option<f64>,
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

/// Why one call failed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub kind: String,
    pub detail: String,
}

impl Failure {
    pub const TIMEOUT: &str = "timeout";

    pub fn new(kind: impl Into<String>, detail: impl ToString) -> Self {
        Self { kind: kind.into(), detail: detail.to_string() }
    }

    pub fn timeout(limit: Duration) -> Self {
        Self::new(
            Self::TIMEOUT,
            format_args!("no complete answer within {limit:?}; --timeout sets the limit"),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorKind {
    pub count: u64,
    /// What the first of them said.
    pub example: String,
}

/// Failures, by kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorKinds(pub BTreeMap<String, ErrorKind>);

impl ErrorKinds {
    pub fn record(&mut self, failure: Failure) {
        let kind = bounded_entry(&mut self.0, &failure.kind);
        if kind.count == 0 {
            kind.example = failure.detail;
        }
        kind.count += 1;
    }

    pub fn total(&self) -> u64 {
        self.0.values().map(|kind| kind.count).sum()
    }
}

/// The entry for `name`, or for "other" once there are too many names.
pub fn bounded_entry<'a, T: Default>(entries: &'a mut BTreeMap<String, T>, name: &str) -> &'a mut T {
    let name = if entries.len() < MAX_KINDS || entries.contains_key(name) { name } else { "other" };
    entries.entry(name.to_owned()).or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_right_to_a_thousandth() {
        let mut latencies = Latencies::default();
        (1..=10_000).for_each(|millis| latencies.record(Duration::from_millis(millis)));
        let Percentiles { min_ms, p50_ms, p90_ms, p99_ms, p999_ms, max_ms, mean_ms } =
            latencies.percentiles();
        let found = [min_ms, mean_ms, p50_ms, p90_ms, p99_ms, p999_ms, max_ms];
        for (found, exact) in found.into_iter().zip([1.0, 5000.5, 5000.0, 9000.0, 9900.0, 9990.0, 10_000.0]) {
            assert!((found.unwrap() / exact - 1.0).abs() < 0.0015, "{found:?} for {exact}");
        }
    }

    #[test]
    fn no_samples_give_no_figures() {
        assert_eq!(Latencies::default().percentiles(), Percentiles::default());
    }

    #[test]
    fn endless_kinds_of_error_are_all_counted_in_bounded_memory() {
        let mut errors = ErrorKinds::default();
        (0..1000).for_each(|number| errors.record(Failure::new(format!("kind-{number}"), "first")));
        errors.record(Failure::new("kind-0", "second"));
        assert_eq!((errors.total(), errors.0.len()), (1001, MAX_KINDS + 1));
        assert_eq!(errors.0["kind-0"], ErrorKind { count: 2, example: "first".to_owned() });
    }
}

//! What became of a run's requests.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::Plan;
use crate::statistics::{ErrorKinds, Failure, Latencies, Percentiles, bounded_entry, milliseconds};

pub struct Answer {
    pub transport: Option<String>,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Tally {
    latencies: Latencies,
    start_delays: Latencies,
    succeeded: u64,
    bytes_received: u64,
    errors: ErrorKinds,
    transports: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub url: String,
    pub protocol: String,
    pub method: String,
    pub size_bytes: usize,
    pub concurrency: usize,
    pub rate: Option<f64>,
    pub warmup_ms: f64,
    pub interrupted: bool,
    pub duration_ms: f64,
    pub requests: u64,
    pub succeeded: u64,
    pub errors: u64,
    /// Of those that succeeded.
    pub requests_per_second: f64,
    pub bytes_received: u64,
    #[serde(flatten)]
    pub latency: Percentiles,
    /// How long after they were due requests left. It is part of their latency.
    pub start_delay: Option<Percentiles>,
    pub error_kinds: ErrorKinds,
    pub transports: BTreeMap<String, Share>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Share {
    pub count: u64,
    pub share: f64,
}

impl Tally {
    /// A quick refusal would flatter the percentiles, and so would leaving out a timeout.
    pub fn record(&mut self, start_delay: Duration, latency: Duration, outcome: Result<Answer, Failure>) {
        self.start_delays.record(start_delay);
        match outcome {
            Ok(answer) => {
                self.latencies.record(latency);
                self.succeeded += 1;
                self.bytes_received += answer.bytes;
                *bounded_entry(&mut self.transports, answer.transport.as_deref().unwrap_or("none")) += 1;
            }
            Err(failure) => {
                if failure.kind == Failure::TIMEOUT {
                    self.latencies.record(latency);
                }
                self.errors.record(failure);
            }
        }
    }

    /// Requests that have ended, and how many of them failed.
    pub fn counts(&self) -> (u64, u64) {
        (self.start_delays.count(), self.errors.total())
    }

    pub fn summary(&self, plan: &Plan, duration: Duration, interrupted: bool) -> Summary {
        let (requests, errors) = self.counts();
        let share = |count: u64| Share { count, share: count as f64 / self.succeeded as f64 };
        Summary {
            url: plan.url.to_string(),
            protocol: plan.protocol.to_string(),
            method: plan.method.to_string(),
            size_bytes: plan.body.len(),
            concurrency: plan.concurrency,
            rate: plan.rate,
            warmup_ms: milliseconds(plan.warmup),
            interrupted,
            duration_ms: milliseconds(duration),
            requests,
            succeeded: self.succeeded,
            errors,
            requests_per_second: self.succeeded as f64 / duration.as_secs_f64().max(f64::MIN_POSITIVE),
            bytes_received: self.bytes_received,
            latency: self.latencies.percentiles(),
            start_delay: plan.rate.map(|_| self.start_delays.percentiles()),
            error_kinds: self.errors.clone(),
            transports: self.transports.iter().map(|(name, count)| (name.clone(), share(*count))).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_count_as_slow_and_refusals_not_as_fast() {
        let mut tally = Tally::default();
        let mut record =
            |millis, outcome| tally.record(Duration::ZERO, Duration::from_millis(millis), outcome);
        record(10, Ok(Answer { transport: None, bytes: 0 }));
        record(1, Err(Failure::new("http-503", "busy")));
        record(500, Err(Failure::timeout(Duration::from_millis(500))));
        let latency = tally.latencies.percentiles();
        assert_eq!([latency.min_ms, latency.max_ms].map(|ms| ms.unwrap().round()), [10.0, 500.0]);
        assert_eq!(tally.counts(), (3, 2));
    }
}

//! The metrics of attestation. A function has series only while it is confidential.

use std::sync::Arc;
use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts};
use qfaas_api::function::FunctionId;

use super::guest::evidence_kind;
use super::judge::Fault;
use crate::metrics::Metrics;

const BUCKETS: [f64; 10] = [0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0];
const OUTCOMES: [&str; 4] = ["attested", "simulated", "refused", "undecided"];

pub(super) struct Meters {
    families: Arc<Families>,
    metrics: Arc<Metrics>,
}

struct Families {
    attestations: IntCounterVec,
    seconds: HistogramVec,
    workers: IntGaugeVec,
}

pub(super) struct FunctionMeters {
    families: Arc<Families>,
    name: String,
}

#[expect(clippy::expect_used, reason = "only a faulty constant can fail, and any test would show it")]
impl Meters {
    pub fn new(metrics: &Arc<Metrics>) -> Self {
        let families = Families::register(metrics).expect("the metrics have valid and distinct names");
        Self { families: Arc::new(families), metrics: Arc::clone(metrics) }
    }

    /// Ask once, and only if there is a policy file.
    pub fn policy_in_force(&self) -> IntGauge {
        let help = "0 while the policy file is broken, and an earlier policy applies.";
        let gauge = IntGauge::new("qfaas_attestation_policy_valid", help);
        gauge.and_then(|gauge| self.metrics.add(gauge)).expect("the metric has a valid and distinct name")
    }

    pub fn of(&self, id: &FunctionId) -> FunctionMeters {
        let (families, name) = (Arc::clone(&self.families), id.to_string());
        // From zero, so that a rate shows the first refusal too.
        OUTCOMES.iter().for_each(|outcome| drop(families.attestations.with_label_values(&[&name, *outcome])));
        FunctionMeters { families, name }
    }
}

impl Families {
    fn register(metrics: &Metrics) -> prometheus::Result<Self> {
        let attestations = Opts::new("qfaas_attestations_total", "Attestations of workers, by outcome.");
        let seconds =
            HistogramOpts::new("qfaas_attestation_seconds", "From dialling a worker to the verdict.");
        let workers = Opts::new("qfaas_attested_workers", "Workers with a live attestation record.");
        Ok(Self {
            attestations: metrics.add(IntCounterVec::new(attestations, &["function_name", "outcome"])?)?,
            seconds: metrics.add(HistogramVec::new(seconds.buckets(BUCKETS.into()), &["function_name"])?)?,
            workers: metrics.add(IntGaugeVec::new(workers, &["function_name", "evidence"])?)?,
        })
    }
}

impl FunctionMeters {
    /// `Ok` says whether the evidence was simulated.
    pub fn count(&self, outcome: Result<bool, &Fault>, took: Duration) {
        let [attested, simulated, refused, undecided] = OUTCOMES;
        let outcome = match outcome {
            Ok(false) => attested,
            Ok(true) => simulated,
            Err(fault) if fault.is_final => refused,
            Err(_) => undecided,
        };
        self.families.attestations.with_label_values(&[&self.name, outcome]).inc();
        self.families.seconds.with_label_values(&[&self.name]).observe(took.as_secs_f64());
    }

    pub fn set_attested(&self, simulated: bool, workers: usize) {
        self.families.workers.with_label_values(&[&self.name, evidence_kind(simulated)]).set(workers as i64);
    }
}

impl Drop for FunctionMeters {
    fn drop(&mut self) {
        let (Families { attestations, seconds, workers }, name) = (&*self.families, self.name.as_str());
        // Each fails only for a series that was never made.
        OUTCOMES.iter().for_each(|outcome| drop(attestations.remove_label_values(&[name, outcome])));
        [false, true]
            .into_iter()
            .for_each(|it| drop(workers.remove_label_values(&[name, evidence_kind(it)])));
        drop(seconds.remove_label_values(&[name]));
    }
}

//! Why a function has the count that it has, for its status and the log.

use serde::{Deserialize, Serialize};

use super::scaler::FOUND_HOLD;
use super::{DOWN_WINDOW_LABEL, MAX_LABEL, Metric, Scaler, Target};
use crate::settings::MIN_REPLICAS_LABEL;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Fixed,
    Minimum,
    Manual,
    Load,
    Burst,
    MaxInflight,
    Maximum,
    Window,
    External,
    Idle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScalingStatus {
    pub reason: Reason,
    pub message: String,
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub metric: Option<Metric>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<u32>,
    /// On all gateways, in the metric's unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<f64>,
    /// Workers that are ready and take no new calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spares: Option<u32>,
}

impl Scaler {
    pub fn status(&self, spares: usize) -> ScalingStatus {
        let target = self.scaling.target;
        ScalingStatus {
            reason: self.reason,
            message: self.explain(),
            metric: target.map(|target| target.metric),
            target: target.map(|target| target.load),
            load: target.map(|target| rounded(self.level(target.metric).mean)),
            spares: u32::try_from(spares).ok().filter(|count| *count > 0),
        }
    }

    pub fn explain(&self) -> String {
        let load = self.scaling.target.map(|target| self.describe_load(target)).unwrap_or_default();
        match self.reason {
            Reason::Fixed => format!("its count is fixed: set {MAX_LABEL} above its minimum to let it grow"),
            Reason::Minimum => format!("{MIN_REPLICAS_LABEL} covers {load}"),
            Reason::Manual if self.replicas == 0 => "it was scaled to zero, and a call wakes it".to_owned(),
            Reason::Manual => "it was scaled to this count, by hand or by an alert".to_owned(),
            Reason::Load | Reason::Burst => format!("it has {load}"),
            Reason::MaxInflight => {
                let (open, limit) = (self.loads.open().recent, self.max_inflight.map_or(0, usize::from));
                format!("it has {open} calls open, and max_inflight={limit}")
            }
            Reason::Maximum => format!("its load needs more replicas than {MAX_LABEL} allows"),
            Reason::Window => {
                let window = self.scaling.down_window;
                format!("it needed this many within the last {window:?}, its {DOWN_WINDOW_LABEL}")
            }
            Reason::External => {
                format!("this count was found at the provider, and stands for {FOUND_HOLD:?}")
            }
            Reason::Idle => {
                let time = self.scaling.zero_after.unwrap_or_default();
                format!("it had no work for {time:?}, and a call wakes it")
            }
        }
    }

    fn describe_load(&self, Target { metric, load, permille }: Target) -> String {
        let level = self.level(metric);
        let (kind, now) = match self.reason {
            Reason::Burst => ("a burst of ", level.recent),
            _ => ("", level.mean),
        };
        let unit = match metric {
            Metric::Rps => "calls a second",
            Metric::Capacity => "calls open",
            Metric::Cpu => "millicores in use",
            Metric::Queue => "async calls queued or running",
        };
        let each = f64::from(load) * f64::from(permille) / 1000.0;
        format!("{kind}{} {unit}, at {each} for each replica", rounded(now))
    }
}

fn rounded(load: f64) -> f64 {
    (load * 10.0).round() / 10.0
}

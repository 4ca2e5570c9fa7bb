//! The labels that say how many replicas a function may have, and the decisions that follow from them.

mod load;
mod loads;
mod scaler;
mod spares;
mod status;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::load::{Level, Load, Report, TICK, Trend, Usage};
pub use self::scaler::Scaler;
pub use self::status::{Reason, ScalingStatus};
use crate::duration;
use crate::settings::{MIN_REPLICAS_LABEL, Reader, count, positive_duration};

const MAX_LABEL: &str = "com.openfaas.scale.max";
const FACTOR_LABEL: &str = "com.openfaas.scale.factor";
const TYPE_LABEL: &str = "com.openfaas.scale.type";
const TARGET_LABEL: &str = "com.openfaas.scale.target";
const PROPORTION_LABEL: &str = "com.openfaas.scale.target-proportion";
const DOWN_WINDOW_LABEL: &str = "com.openfaas.scale.down.window";
const ZERO_LABEL: &str = "com.openfaas.scale.zero";
const ZERO_DURATION_LABEL: &str = "com.openfaas.scale.zero-duration";
const SPARES_LABEL: &str = "com.qfaas.scale.spares";

const CE_MAX: u32 = 5;
const CE_FACTOR: u32 = 10;
/// The calls a second above which CE's stock alert fires.
const CE_RATE: u32 = 5;
const PRO_MAX: u32 = 20;
const PRO_TARGET: u32 = 50;
const PRO_PERMILLE: u32 = 900;
const DEFAULT_DOWN_WINDOW: Duration = Duration::from_secs(30);
const DEFAULT_ZERO_DURATION: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scaling {
    /// At least 1.
    pub min: u32,
    /// At least `min`.
    pub max: u32,
    /// A step up, as a percentage of `max`.
    factor: u32,
    /// `None` if no load moves the count.
    pub target: Option<Target>,
    /// It names a type or a target, as functions for the paid editions do. Those have no alerts and no steps.
    is_targeted: bool,
    down_window: Duration,
    zero_after: Option<Duration>,
    /// The most workers to keep started ahead of demand.
    pub spares: u32,
}

/// The load that one replica should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub metric: Metric,
    pub load: u32,
    /// The share of `load` to aim for, in thousandths.
    permille: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Rps,
    Capacity,
    Cpu,
    Queue,
}

impl Metric {
    pub const ALL: [Self; 4] = [Self::Rps, Self::Capacity, Self::Cpu, Self::Queue];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rps => "rps",
            Self::Capacity => "capacity",
            Self::Cpu => "cpu",
            Self::Queue => "queue",
        }
    }
}

impl Default for Scaling {
    fn default() -> Self {
        Self {
            min: 1,
            max: CE_MAX,
            factor: CE_FACTOR,
            target: None,
            is_targeted: false,
            down_window: DEFAULT_DOWN_WINDOW,
            zero_after: None,
            spares: 0,
        }
    }
}

impl Scaling {
    pub(crate) fn read(labels: &mut Reader) -> Self {
        let mistakes = labels.mistakes.len();
        let min = labels.get(MIN_REPLICAS_LABEL, replicas).unwrap_or(1).max(1);
        let max = labels.get(MAX_LABEL, replicas);
        let factor = labels.get(FACTOR_LABEL, percentage);
        let metric = labels.get(TYPE_LABEL, metric);
        let load = labels.get(TARGET_LABEL, positive);
        let permille = labels.get(PROPORTION_LABEL, permille);
        let is_targeted = metric.is_some() || load.is_some() || permille.is_some();
        let target = match is_targeted {
            // A stock provider takes any label, and a guess at what one meant could do harm.
            _ if labels.mistakes.len() > mistakes => None,
            true => Some(Target {
                metric: metric.unwrap_or(Metric::Rps),
                load: load.unwrap_or(PRO_TARGET),
                permille: permille.unwrap_or(PRO_PERMILLE),
            }),
            false if factor == Some(0) => None,
            false => max.or(factor).map(|_| Target { metric: Metric::Rps, load: CE_RATE, permille: 1000 }),
        };
        let max = max.unwrap_or(if is_targeted { PRO_MAX } else { CE_MAX }).max(min);
        let zero_after = labels.get(ZERO_DURATION_LABEL, positive_duration).unwrap_or(DEFAULT_ZERO_DURATION);
        Self {
            min,
            max,
            factor: factor.unwrap_or(CE_FACTOR),
            target: target.filter(|_| max > min),
            is_targeted,
            down_window: labels.get(DOWN_WINDOW_LABEL, duration::parse).unwrap_or(DEFAULT_DOWN_WINDOW),
            zero_after: labels.get(ZERO_LABEL, switch).unwrap_or(false).then_some(zero_after),
            spares: labels.get(SPARES_LABEL, replicas).unwrap_or(0),
        }
    }

    /// For a function whose workers cannot run side by side.
    pub fn for_one_worker(self) -> Self {
        Self { min: 1, max: 1, target: None, spares: 0, ..self }
    }

    /// For a function whose load cannot be measured.
    pub fn without_target(self) -> Self {
        Self { target: None, ..self }
    }

    /// Whether the count depends on the function's calls.
    pub fn is_automatic(&self) -> bool {
        self.target.is_some() || self.zero_after.is_some()
    }

    /// A firing alert never lowers the count, and one that has ended wakes nothing.
    pub fn after_alert(&self, replicas: u32, firing: bool) -> u32 {
        let step = self.step();
        match firing {
            _ if step == 0 || self.is_targeted => replicas,
            true => replicas.saturating_add(step).min(self.max).max(self.min).max(replicas),
            false if replicas == 0 => 0,
            false => self.min,
        }
    }

    fn step(&self) -> u32 {
        (u64::from(self.max) * u64::from(self.factor)).div_ceil(100) as u32
    }
}

fn replicas(text: &str) -> Result<u32, String> {
    count(text)?.try_into().map_err(|_| format!("{text} is more than {}", u32::MAX))
}

fn positive(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| format!("{text:?} is not a load: write a whole number above zero, such as 50"))
}

fn percentage(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| *number <= 100);
    number.ok_or_else(|| format!("{text:?} is not a percentage: write a whole number from 0 to 100"))
}

fn permille(text: &str) -> Result<u32, String> {
    let share = text.parse::<f64>().ok().filter(|share| (0.001..=10.0).contains(share));
    let permille = share.map(|share| (share * 1000.0).round() as u32);
    permille
        .ok_or_else(|| format!("{text:?} is not a proportion: write a number from 0.001 to 10, such as 0.9"))
}

fn metric(text: &str) -> Result<Metric, String> {
    Metric::ALL.into_iter().find(|metric| text.eq_ignore_ascii_case(metric.name())).ok_or_else(|| {
        format!("{text:?} is not a type: write rps, capacity, cpu or queue (qfaas reads no Prometheus rules)")
    })
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("{text:?} is not a switch: write true or false")),
    }
}

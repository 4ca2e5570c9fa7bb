//! What gateways measure, and tell whoever owns a function's count.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::function::FunctionId;

/// The time between two samples, and between two reports of a function that has work.
pub const TICK: Duration = Duration::from_secs(1);

const SAMPLES: usize = 5;
const RECENT_SAMPLES: usize = 2;

/// Each load replaces the last one of its function from this gateway, so a lost report loses nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Random, and new at each start of a gateway.
    pub gateway: u64,
    pub loads: Vec<(FunctionId, Load)>,
}

/// One function's load on one gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// Calls a second.
    pub rate: Level,
    /// Calls that run or wait. `recent` is their number now.
    pub open: Level,
    /// Async calls, queued or running.
    pub backlog: u64,
    /// Every gateway counts the same backlog.
    pub backlog_is_shared: bool,
    /// How long the function has had no work. `None` while it has.
    pub quiet_for: Option<Duration>,
    /// The serials of the workers that have calls open.
    pub busy: Vec<u64>,
}

impl Load {
    /// A gateway says no more of a function after such a load, until it has work again.
    pub fn is_spent(&self) -> bool {
        self.quiet_for.is_some() && self.rate.mean == 0.0 && self.open.mean == 0.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub mean: f64,
    /// It shows a burst sooner than the mean does.
    pub recent: f64,
}

impl std::iter::Sum for Level {
    fn sum<I: Iterator<Item = Self>>(levels: I) -> Self {
        levels.fold(Self::default(), |a, b| Self { mean: a.mean + b.mean, recent: a.recent + b.recent })
    }
}

/// The samples of the last few ticks, newest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend([f64; SAMPLES]);

impl Trend {
    pub fn push(&mut self, sample: f64) {
        self.0.rotate_right(1);
        self.0[0] = sample;
    }

    pub fn level(&self) -> Level {
        let mean = |count: usize| self.0[..count].iter().sum::<f64>() / count as f64;
        Level { mean: mean(SAMPLES), recent: mean(RECENT_SAMPLES) }
    }
}

/// What the workers of a function have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Duration,
    pub memory_bytes: u64,
}

//! Sizing the pool of spare workers by Little's law: the starts under way at any time are their rate
//! times the time that one takes. With that many spares, demand finds one ready while others refill.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Starts come in bursts, so the rate is that of the busiest such period...
const PERIOD: Duration = Duration::from_secs(10);
/// ...within this time.
const MEMORY: Duration = Duration::from_secs(300);
/// A new start's share in the estimate of how long one takes is one in this many.
const SMOOTHING: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Starts {
    /// When each period began, and the replicas that demand asked for in it.
    periods: VecDeque<(Instant, u32)>,
    duration: Option<Duration>,
}

impl Starts {
    pub fn demanded(&mut self, replicas: u32, now: Instant) {
        match self.periods.back_mut().filter(|(began, _)| now.duration_since(*began) < PERIOD) {
            Some((_, count)) => *count = count.saturating_add(replicas),
            None => self.periods.push_back((now, replicas)),
        }
    }

    pub fn took(&mut self, duration: Duration) {
        let usual = self.duration.unwrap_or(duration);
        self.duration = Some((usual * (SMOOTHING - 1) + duration) / SMOOTHING);
    }

    pub fn expire(&mut self, now: Instant) {
        self.periods.retain(|(began, _)| now.duration_since(*began) < MEMORY);
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.periods.front().map(|(began, _)| *began + MEMORY)
    }

    /// At least one, for the first start after a calm.
    pub fn pool(&self) -> u32 {
        let most = self.periods.iter().map(|(_, count)| *count).max().unwrap_or(0);
        let rate = f64::from(most) / PERIOD.as_secs_f64();
        ((rate * self.duration.unwrap_or_default().as_secs_f64()).ceil() as u32).max(1)
    }
}

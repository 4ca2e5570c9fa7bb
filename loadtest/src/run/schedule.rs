//! When each request of a run starts, and which of them count.

use std::time::Duration;

/// Where the measured part of a run ends.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Time(Duration),
    Requests(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Since the start of the run. Latency counts from here, however late the request leaves.
    pub due: Duration,
    /// False during the warm-up.
    pub measured: bool,
}

pub struct Schedule {
    rate: Option<f64>,
    warmup: Duration,
    length: Length,
    issued: u64,
    measured: u64,
}

impl Schedule {
    pub fn new(rate: Option<f64>, warmup: Duration, length: Length) -> Self {
        Self { rate, warmup, length, issued: 0, measured: 0 }
    }

    /// The next request, for a sender that is free at `now`. At a fixed rate `now` has no say, so
    /// the requests that a stall holds up are charged for their wait.
    pub fn next(&mut self, now: Duration) -> Option<Turn> {
        let due = match self.rate {
            Some(rate) => Duration::try_from_secs_f64(self.issued as f64 / rate).ok()?,
            None => now,
        };
        let measured = due >= self.warmup;
        if measured && self.progress(due) >= 1.0 {
            return None;
        }
        self.issued += 1;
        self.measured += u64::from(measured);
        Some(Turn { due, measured })
    }

    /// How much of the measured part has been handed out, from 0 to 1.
    pub fn progress(&self, now: Duration) -> f64 {
        let share = match self.length {
            Length::Time(length) => now.saturating_sub(self.warmup).div_duration_f64(length),
            Length::Requests(count) => self.measured as f64 / count as f64,
        };
        share.min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn turns(mut schedule: Schedule, clock: impl Fn(u32) -> Duration) -> Vec<Turn> {
        (0..).map_while(|index| schedule.next(clock(index))).collect()
    }

    #[test]
    fn a_stall_moves_no_due_time_and_drops_no_request() {
        let schedule = || Schedule::new(Some(100.0), Duration::ZERO, Length::Time(SECOND));
        let stalled = turns(schedule(), |_| 60 * SECOND);
        assert_eq!(stalled, turns(schedule(), |_| Duration::ZERO));
        assert_eq!((stalled.len(), stalled[25].due), (100, SECOND / 4));
    }

    #[test]
    fn an_awkward_rate_does_not_drift() {
        let all = turns(Schedule::new(Some(3.0), Duration::ZERO, Length::Time(3600 * SECOND)), |_| SECOND);
        assert_eq!((all.len(), all[3 * 3599].due), (3 * 3600, 3599 * SECOND));
    }

    #[test]
    fn the_warm_up_comes_on_top_of_the_length() {
        for length in [Length::Time(2 * SECOND), Length::Requests(20)] {
            let all = turns(Schedule::new(None, SECOND, length), |index| index * SECOND / 10);
            assert_eq!(all.iter().position(|turn| turn.measured), Some(10));
            assert_eq!(all.len(), 30);
        }
    }
}

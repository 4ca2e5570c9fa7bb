//! Turning one function's counts into its load.

use std::time::Instant;

use qfaas_api::scaling::{Level, Load, Trend};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub started: u64,
    pub open: u64,
    pub backlog: u64,
    pub backlog_is_shared: bool,
}

pub(super) struct Gauge {
    started: u64,
    rate: Trend,
    open: Trend,
    /// `None` at rest, when there is nothing to report.
    last_work: Option<Instant>,
    reported_open: u64,
}

impl Gauge {
    pub fn new(started: u64) -> Self {
        Self { started, rate: Trend::default(), open: Trend::default(), last_work: None, reported_open: 0 }
    }

    /// Since the last tick. Calls that were open then were at work until some time since.
    pub fn has_work(&self, reading: Reading) -> bool {
        reading.started > self.started || reading.open > 0 || self.reported_open > 0 || reading.backlog > 0
    }

    /// At each tick, `seconds` after the last.
    pub fn sample(&mut self, reading: Reading, seconds: f64, now: Instant) -> Option<Load> {
        let has_work = self.has_work(reading);
        let calls = reading.started.saturating_sub(std::mem::replace(&mut self.started, reading.started));
        let last_work = if has_work { now } else { self.last_work? };
        self.rate.push(calls as f64 / seconds);
        self.open.push(reading.open as f64);
        let load = Load { quiet_for: (!has_work).then(|| now - last_work), ..self.load(reading) };
        self.last_work = Some(last_work).filter(|_| !load.is_spent());
        Some(load)
    }

    /// Between ticks, only more open calls are news.
    pub fn glance(&mut self, reading: Reading) -> Option<Load> {
        (reading.open > self.reported_open).then(|| self.load(reading))
    }

    fn load(&mut self, Reading { open, backlog, backlog_is_shared, .. }: Reading) -> Load {
        self.reported_open = open;
        let open = Level { recent: open as f64, ..self.open.level() };
        Load { rate: self.rate.level(), open, backlog, backlog_is_shared, ..Load::default() }
    }
}

#[cfg(test)]
mod tests {
    use qfaas_api::scaling::TICK;

    use super::*;

    fn series(readings: impl IntoIterator<Item = (u64, u64)>) -> Vec<Option<Load>> {
        let (mut gauge, start) = (Gauge::new(0), Instant::now());
        let sample = |((started, open), tick): ((u64, u64), u32)| {
            gauge.sample(Reading { started, open, ..Reading::default() }, 1.0, start + TICK * tick)
        };
        readings.into_iter().zip(0..).map(sample).collect()
    }

    #[test]
    fn calls_are_reported_until_they_have_left_the_mean() {
        let loads = series([(0, 0)].into_iter().chain([(50, 0); 7]));
        let rates: Vec<_> = loads.iter().flatten().map(|load| (load.rate.mean, load.rate.recent)).collect();
        assert_eq!(rates, [(10.0, 25.0), (10.0, 25.0), (10.0, 0.0), (10.0, 0.0), (10.0, 0.0), (0.0, 0.0)]);
        assert_eq!((&loads[0], &loads[7]), (&None, &None));
        assert_eq!(loads[6].as_ref().map(|it| (it.is_spent(), it.quiet_for)), Some((true, Some(TICK * 5))));
    }

    #[test]
    fn one_long_call_is_work_for_as_long_as_it_lasts() {
        let loads = series([(1, 1); 20].into_iter().chain([(1, 0); 2]));
        assert_eq!(loads.iter().position(|load| load.as_ref().unwrap().quiet_for.is_some()), Some(21));
    }

    #[test]
    fn only_a_longer_line_is_told_between_ticks() {
        let mut gauge = Gauge::new(0);
        let told = [3, 3, 2, 4].map(|open| gauge.glance(Reading { open, ..Reading::default() }));
        assert_eq!(told.map(|load| load.map(|load| load.open.recent)), [Some(3.0), None, None, Some(4.0)]);
    }
}

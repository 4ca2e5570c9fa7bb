//! The labels that say how fast a function takes calls, and how they wait for it.
//!
//! Each holds one number or duration, since Kubernetes allows no `/` in a label's value.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::{Reader, count, positive_duration};

pub const MAX_WAITING_LABEL: &str = "com.qfaas.max-waiting";
pub const WAIT_TIMEOUT_LABEL: &str = "com.qfaas.wait-timeout";
pub const RATE_LIMIT_LABEL: &str = "com.qfaas.rate-limit";
const RATE_PERIOD_LABEL: &str = "com.qfaas.rate-period";
const RATE_BURST_LABEL: &str = "com.qfaas.rate-burst";

const DEFAULT_WAITING: usize = 1024;
const MOST_WAITING: usize = 65_536;
/// Below the minute after which most ingresses give up, so that the caller gets the 429.
const DEFAULT_WAIT_FOR_ROOM: Duration = Duration::from_secs(30);
pub const DEFAULT_WAIT_FOR_START: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    max_waiting: Option<usize>,
    wait_timeout: Option<Duration>,
    pub rate: Option<Rate>,
}

/// A bucket of `burst` tokens, which gains `calls` of them in each `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub calls: NonZeroU32,
    pub period: Duration,
    pub burst: NonZeroU32,
}

/// What a call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// A place on a replica that has `max_inflight` calls.
    Room,
    /// A replica that takes calls.
    Start,
}

impl Traffic {
    pub(crate) fn read(labels: &mut Reader) -> Self {
        Self {
            max_waiting: labels.get(MAX_WAITING_LABEL, places),
            wait_timeout: labels.get(WAIT_TIMEOUT_LABEL, positive_duration),
            rate: Rate::read(labels),
        }
    }

    /// With no places at all, a function at zero would refuse the call that wakes it.
    pub fn max_waiting(&self, awaited: Awaited) -> usize {
        self.max_waiting.filter(|places| *places > 0 || awaited == Awaited::Room).unwrap_or(DEFAULT_WAITING)
    }

    pub fn wait_timeout(&self, awaited: Awaited) -> Duration {
        self.wait_timeout.unwrap_or(match awaited {
            Awaited::Room => DEFAULT_WAIT_FOR_ROOM,
            Awaited::Start => DEFAULT_WAIT_FOR_START,
        })
    }
}

impl Rate {
    fn read(labels: &mut Reader) -> Option<Self> {
        let calls = labels.get(RATE_LIMIT_LABEL, calls);
        let period = labels.get(RATE_PERIOD_LABEL, positive_duration);
        let burst = labels.get(RATE_BURST_LABEL, self::calls);
        if labels.text(RATE_LIMIT_LABEL).is_none() {
            for (label, is_set) in
                [(RATE_PERIOD_LABEL, period.is_some()), (RATE_BURST_LABEL, burst.is_some())]
            {
                if is_set {
                    labels.refuse(label, format!("it limits nothing by itself: set {RATE_LIMIT_LABEL} too"));
                }
            }
        }
        let calls = calls?;
        Some(Self { calls, period: period.unwrap_or(Duration::from_secs(1)), burst: burst.unwrap_or(calls) })
    }
}

fn places(text: &str) -> Result<usize, String> {
    match count(text)? {
        places @ ..=MOST_WAITING => Ok(places),
        _ => Err(format!("at most {MOST_WAITING} calls can wait: leave more to /async-function/")),
    }
}

fn calls(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| {
        format!(
            "{text:?} is not a number of calls: write a whole number above zero, such as 100. \
             The period is 1s, or {RATE_PERIOD_LABEL}"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::SettingKind;

    fn read(labels: &[(&str, &str)]) -> (Traffic, Vec<String>) {
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let mut reader = Reader::new(SettingKind::Label, &labels);
        (Traffic::read(&mut reader), reader.mistakes.into_iter().map(|mistake| mistake.key).collect())
    }

    #[test]
    fn a_limit_alone_is_per_second_and_its_own_burst() {
        let rate = read(&[(RATE_LIMIT_LABEL, "20")]).0.rate.unwrap();
        assert_eq!((rate.calls.get(), rate.period, rate.burst.get()), (20, Duration::from_secs(1), 20));
    }

    #[test]
    fn no_places_still_lets_calls_wait_for_a_start() {
        let places = |text| {
            let (traffic, _) = read(&[(MAX_WAITING_LABEL, text)]);
            [Awaited::Room, Awaited::Start].map(|awaited| traffic.max_waiting(awaited))
        };
        assert_eq!([places("0"), places("3")], [[0, DEFAULT_WAITING], [3, 3]]);
    }

    #[test]
    fn a_mistake_is_named_and_takes_the_default() {
        for (label, text) in [
            (MAX_WAITING_LABEL, "-1"),
            (MAX_WAITING_LABEL, "65537"),
            (WAIT_TIMEOUT_LABEL, "0"),
            (RATE_LIMIT_LABEL, "0"),
            (RATE_LIMIT_LABEL, "0.5"),
            (RATE_LIMIT_LABEL, "10/s"),
            (RATE_PERIOD_LABEL, "1m"),
            (RATE_BURST_LABEL, "5"),
        ] {
            assert_eq!(read(&[(label, text)]), (Traffic::default(), vec![label.to_owned()]), "{text}");
        }
    }
}

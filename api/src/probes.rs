//! The annotations that have a worker ask its function whether it is ready, and whether it is alive.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::duration;
use crate::settings::{Reader, positive_duration};

/// Takes them to the handler, as JSON.
pub const VARIABLE: &str = "QFAAS_PROBES";

const READY: &str = "com.openfaas.ready.http";
const HEALTH: &str = "com.openfaas.health.http";
pub const HEALTH_PATH: &str = "/_/health";
pub const READY_PATH: &str = "/_/ready";

const DEFAULT_PERIOD: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_FAILURES: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probes {
    pub ready: Probe,
    pub health: Probe,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub path: String,
    pub initial_delay: Duration,
    pub period: Duration,
    pub timeout: Duration,
    /// How many in a row change the verdict.
    pub successes: u32,
    pub failures: u32,
}

impl Probes {
    /// `None` without any of the annotations: then nothing is asked.
    pub(crate) fn read(annotations: &mut Reader) -> Option<Self> {
        let health = Probe::read(annotations, HEALTH, HEALTH_PATH);
        let mut ready = Probe::read(annotations, READY, &health.path);
        ready.successes = annotations.get(&format!("{READY}.successThreshold"), threshold).unwrap_or(1);
        let usual = Probe::at(HEALTH_PATH.to_owned());
        (ready != usual || health != usual).then_some(Self { ready, health })
    }
}

impl Probe {
    fn at(path: String) -> Self {
        let (period, timeout, failures) = (DEFAULT_PERIOD, DEFAULT_TIMEOUT, DEFAULT_FAILURES);
        Self { path, initial_delay: Duration::ZERO, period, timeout, successes: 1, failures }
    }

    fn read(annotations: &mut Reader, prefix: &str, usual_path: &str) -> Self {
        let key = |name| format!("{prefix}.{name}");
        let usual = Self::at(annotations.get(&key("path"), path).unwrap_or_else(|| usual_path.to_owned()));
        Self {
            initial_delay: annotations.get(&key("initialDelaySeconds"), duration::parse).unwrap_or_default(),
            period: annotations.get(&key("periodSeconds"), positive_duration).unwrap_or(usual.period),
            timeout: annotations.get(&key("timeoutSeconds"), positive_duration).unwrap_or(usual.timeout),
            failures: annotations.get(&key("failureThreshold"), threshold).unwrap_or(usual.failures),
            ..usual
        }
    }
}

fn path(text: &str) -> Result<String, String> {
    const MOST_BYTES: usize = 2048;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~%!$&'()*+,;=:@/?".contains(&byte);
    if text.len() > MOST_BYTES || text.contains("://") || !text.bytes().all(is_plain) {
        return Err(format!(
            "{text:?} is not a path: write one like /ready, and percent-encode what needs it"
        ));
    }
    Ok(format!("/{}", text.trim_start_matches('/')))
}

fn threshold(text: &str) -> Result<u32, String> {
    let count = text.parse().map(NonZeroU32::get);
    count.map_err(|_| format!("{text:?} is not a threshold: write a whole number above zero, such as 3"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::SettingKind;

    fn read(pairs: &[(&str, &str)]) -> (Option<Probes>, usize) {
        let all =
            pairs.iter().map(|(key, value)| (format!("com.openfaas.{key}"), value.to_string())).collect();
        let mut reader = Reader::new(SettingKind::Annotation, &all);
        (Probes::read(&mut reader), reader.mistakes.len())
    }

    #[test]
    fn readiness_asks_the_health_path_unless_it_has_its_own() {
        assert_eq!(read(&[]), (None, 0));
        let probes = read(&[("health.http.path", "alive"), ("health.http.periodSeconds", "9")]).0.unwrap();
        assert_eq!(probes.ready, Probe::at("/alive".into()));
        assert_eq!(probes.health, Probe { period: Duration::from_secs(9), ..probes.ready });
    }

    #[test]
    fn every_mistake_is_noted() {
        let wrong = [
            ("health.http.path", "http://elsewhere/"),
            ("ready.http.path", "/a b"),
            ("ready.http.periodSeconds", "0"),
            ("ready.http.initialDelaySeconds", "-1"),
            ("ready.http.successThreshold", "0"),
        ];
        assert_eq!(read(&wrong), (None, wrong.len()));
    }
}

//! The annotations `com.openfaas.retry.*` and `com.openfaas.queue`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::duration;
use crate::settings::{Reader, SettingKind};

pub const DEFAULT_QUEUE: &str = "faas-request";
const MAX_QUEUE_NAME_BYTES: usize = 63;

/// What is absent takes the gateway's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AsyncPolicy {
    pub attempts: Option<NonZeroU32>,
    pub codes: Option<RetryCodes>,
    pub min_wait: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub queue: Option<String>,
    /// As in OpenFaaS, a bad value stops no deploy. The gateway logs these when it has calls to run.
    pub ignored: Vec<String>,
}

/// The statuses of a function that are worth another attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryCodes(Vec<u16>);

impl AsyncPolicy {
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let mut reader = Reader::new(SettingKind::Annotation, annotations);
        Self {
            attempts: reader.get("com.openfaas.retry.attempts", attempts),
            codes: reader.get("com.openfaas.retry.codes", str::parse),
            min_wait: reader.get("com.openfaas.retry.min_wait", duration::parse),
            max_wait: reader.get("com.openfaas.retry.max_wait", duration::parse),
            queue: reader.get("com.openfaas.queue", queue_name),
            ignored: reader.mistakes.iter().map(ToString::to_string).collect(),
        }
    }

    pub fn queue(&self) -> &str {
        self.queue.as_deref().unwrap_or(DEFAULT_QUEUE)
    }
}

/// Whoever writes 0 wants no retries, and the call to run all the same.
fn attempts(text: &str) -> Result<NonZeroU32, String> {
    let count =
        text.parse().map_err(|_| format!("{text:?} is not a count: write a whole number, such as 3"))?;
    Ok(NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN))
}

pub fn queue_name(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && (1..=MAX_QUEUE_NAME_BYTES).contains(&text.len()) {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not a queue's name: use 1 to {MAX_QUEUE_NAME_BYTES} letters, digits, - _ and ."))
}

impl RetryCodes {
    pub fn contains(&self, status: u16) -> bool {
        self.0.contains(&status)
    }
}

impl Default for RetryCodes {
    fn default() -> Self {
        Self(vec![408, 429, 500, 502, 503, 504])
    }
}

impl FromStr for RetryCodes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let code = |text: &str| {
            let status = text.parse().ok().filter(|status| (200..600).contains(status));
            status.ok_or_else(|| format!("{text:?} is not an HTTP status: write a list such as 429,503"))
        };
        list.split(',')
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .map(code)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> AsyncPolicy {
        AsyncPolicy::read(&pairs.iter().map(|(k, v)| (format!("com.openfaas.{k}"), v.to_string())).collect())
    }

    #[test]
    fn reads_the_annotations_as_people_write_them() {
        let policy = read(&[
            ("retry.attempts", "0"),
            ("retry.codes", " 429, 503,"),
            ("retry.min_wait", "5"),
            ("retry.max_wait", "1m"),
            ("queue", "slow-queue"),
        ]);
        let expected = AsyncPolicy {
            attempts: NonZeroU32::new(1),
            codes: Some(RetryCodes(vec![429, 503])),
            min_wait: Some(Duration::from_secs(5)),
            max_wait: Some(Duration::from_secs(60)),
            queue: Some("slow-queue".to_owned()),
            ignored: Vec::new(),
        };
        assert_eq!(policy, expected);
    }

    #[test]
    fn a_bad_value_takes_the_default_and_is_noted() {
        let policy = read(&[
            ("retry.attempts", "-1"),
            ("retry.codes", "429,5xx"),
            ("retry.min_wait", "1d"),
            ("retry.max_wait", ""),
            ("queue", "a b"),
        ]);
        assert_eq!(policy.ignored.len(), 4);
        assert_eq!(AsyncPolicy { ignored: Vec::new(), ..policy }, AsyncPolicy::default());
    }
}

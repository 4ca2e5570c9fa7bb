//! What becomes of a call after an attempt. No I/O, and no clock of its own.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue, StatusCode};
use qfaas_api::asynchronous::{AsyncPolicy, RetryCodes};
use qfaas_transport::headers;

/// No `Retry-After` puts a call off for longer.
pub(super) const MAX_ASKED_WAIT: Duration = Duration::from_secs(24 * 3600);
/// Past this age a refusal costs an attempt too, so that a call for which there is never room ends.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
const PAUSE_WHEN_FULL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retries {
    /// The first one included.
    pub attempts: NonZeroU32,
    pub codes: RetryCodes,
    pub min_wait: Duration,
    pub max_wait: Duration,
    pub backoff: Backoff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backoff {
    Exponential,
    /// Anything from none of the exponential wait to all of it.
    Full,
    /// From half of it to all of it.
    Equal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Succeeded,
    /// It did not run, for lack of room. That costs no attempt.
    NoRoom(Duration),
    Retry(Duration),
    Dead,
}

/// One try of a call.
pub(super) struct Attempt {
    /// From 1.
    pub number: u32,
    /// The time since the call was accepted.
    pub age: Duration,
    pub now: SystemTime,
    /// Random, from 0 to 1.
    pub chance: f64,
}

impl Retries {
    pub(super) fn under(&self, policy: &AsyncPolicy) -> Self {
        let max_wait = policy.max_wait.unwrap_or(self.max_wait);
        // A function's own value outranks a default that contradicts it.
        let min_wait = policy.min_wait.unwrap_or(self.min_wait.min(max_wait));
        Self {
            attempts: policy.attempts.unwrap_or(self.attempts),
            codes: policy.codes.clone().unwrap_or_else(|| self.codes.clone()),
            min_wait,
            max_wait: max_wait.max(min_wait),
            backoff: self.backoff,
        }
    }

    pub(super) fn judge(&self, status: StatusCode, fields: &HeaderMap, attempt: &Attempt) -> Verdict {
        let asked = fields
            .get(RETRY_AFTER)
            .filter(|_| matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE));
        let is_listed = self.codes.contains(status.as_u16());
        let wait = match cause(status, fields) {
            Cause::NoRoom if attempt.age < PATIENCE => {
                let pause = asked.and_then(|value| read_retry_after(value, attempt.now));
                return Verdict::NoRoom(pause.unwrap_or_default().max(PAUSE_WHEN_FULL));
            }
            Cause::Function if !is_listed && status.as_u16() < 400 => return Verdict::Succeeded,
            Cause::Function if !is_listed => return Verdict::Dead,
            Cause::Call => return Verdict::Dead,
            Cause::Function => self.wait(asked, attempt),
            // The platform's `Retry-After` is for callers who wait, and would undo the back-off.
            Cause::NoRoom | Cause::Platform => self.wait(None, attempt),
        };
        if attempt.number < self.attempts.get() { Verdict::Retry(wait) } else { Verdict::Dead }
    }

    pub(super) fn wait(&self, retry_after: Option<&HeaderValue>, attempt: &Attempt) -> Duration {
        if let Some(asked) = retry_after.and_then(|value| read_retry_after(value, attempt.now)) {
            return asked.max(self.min_wait);
        }
        let factor = 2_u32.saturating_pow(attempt.number.saturating_sub(1));
        let wait = self.min_wait.saturating_mul(factor).min(self.max_wait);
        match self.backoff {
            Backoff::Exponential => wait,
            Backoff::Full => wait.mul_f64(attempt.chance),
            Backoff::Equal => wait.mul_f64(0.5 + attempt.chance / 2.0),
        }
    }
}

/// Whom an answer speaks of.
enum Cause {
    Function,
    NoRoom,
    /// It would be refused the same way every time.
    Call,
    Platform,
}

fn cause(status: StatusCode, fields: &HeaderMap) -> Cause {
    let Some(maker) = fields.get("x-openfaas-internal").filter(|_| status.as_u16() >= 400) else {
        return Cause::Function;
    };
    // A watchdog times each call that it ran, so a function that relays a refusal can't pass for one.
    let ran = fields.contains_key(headers::DURATION);
    match fields.get(headers::ERROR).map(HeaderValue::as_bytes) {
        Some(b"function-failed") => Cause::Function,
        _ if ran => Cause::Platform,
        Some(b"rejected" | b"not-ready" | b"unreachable") => Cause::NoRoom,
        Some(b"bad-request" | b"caller-not-allowed" | b"confidential" | b"headers-too-large") => Cause::Call,
        Some(_) if status == StatusCode::TOO_MANY_REQUESTS => Cause::NoRoom,
        None if status == StatusCode::TOO_MANY_REQUESTS && maker == "faas-middleware" => Cause::NoRoom,
        _ => Cause::Platform,
    }
}

/// Seconds, or a date.
pub(super) fn read_retry_after(value: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let until = || Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default());
    Some(text.parse().map(Duration::from_secs).ok().or_else(until)?.min(MAX_ASKED_WAIT))
}

impl FromStr for Backoff {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "exponential" => Ok(Self::Exponential),
            "full" => Ok(Self::Full),
            "equal" => Ok(Self::Equal),
            _ => Err("write exponential, full or equal"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    const INTERNAL: (&str, &str) = ("x-openfaas-internal", "proxy");
    const RAN: (&str, &str) = ("x-duration-seconds", "0.1");

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn retries() -> Retries {
        let (attempts, codes) = (NonZeroU32::new(100).unwrap(), "429,503".parse().unwrap());
        Retries { attempts, codes, min_wait: secs(10), max_wait: secs(120), backoff: Backoff::Exponential }
    }

    fn attempt(number: u32) -> Attempt {
        Attempt { number, age: Duration::ZERO, now: SystemTime::UNIX_EPOCH, chance: 0.5 }
    }

    fn judge(status: u16, fields: &[(&str, &str)], attempt: &Attempt) -> Verdict {
        let fields =
            fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        retries().judge(StatusCode::from_u16(status).unwrap(), &fields, attempt)
    }

    #[test]
    fn the_wait_doubles_up_to_its_limit_and_the_attempts_run_out() {
        let verdicts = [1, 2, 4, 5, 99, 100].map(|number| judge(503, &[], &attempt(number)));
        let [a, b, c, d] = [10, 20, 80, 120].map(|seconds| Retry(secs(seconds)));
        assert_eq!(verdicts, [a, b, c, d, d, Dead]);
        let jittered = |backoff| Retries { backoff, ..retries() }.wait(None, &attempt(2));
        assert_eq!([Backoff::Full, Backoff::Equal].map(jittered), [secs(10), secs(15)]);
    }

    #[test]
    fn retry_after_replaces_the_wait_within_bounds() {
        for (asked, seconds) in [
            ("300", 300),
            ("1", 10),
            ("Thu, 01 Jan 1970 00:01:30 GMT", 90),
            ("18446744073709551615", 86_400),
            ("soon", 40),
        ] {
            assert_eq!(judge(429, &[("retry-after", asked)], &attempt(3)), Retry(secs(seconds)), "{asked}");
        }
    }

    #[test]
    fn only_listed_statuses_and_the_platforms_errors_are_retried() {
        let error = |code| [INTERNAL, ("x-qfaas-error", code), ("retry-after", "1")];
        let second = attempt(2);
        assert_eq!(
            [200, 302, 404, 500].map(|status| judge(status, &[], &second)),
            [Succeeded, Succeeded, Dead, Dead]
        );
        assert_eq!(judge(200, &[INTERNAL], &second), Succeeded);
        assert_eq!(judge(500, &[INTERNAL], &second), Retry(secs(20)));
        assert_eq!(judge(503, &error("cannot-start"), &second), Retry(secs(20)));
        assert_eq!(judge(502, &error("unreachable"), &second), NoRoom(PAUSE_WHEN_FULL));
        assert_eq!(judge(500, &error("function-failed"), &second), Dead);
        assert_eq!(judge(403, &error("caller-not-allowed"), &second), Dead);
    }

    #[test]
    fn a_lack_of_room_is_free_if_the_call_did_not_run_but_not_for_ever() {
        let (last, stock) = (attempt(100), ("x-openfaas-internal", "faas-middleware"));
        let limited = [INTERNAL, ("x-qfaas-error", "rate-limited"), ("retry-after", "7")];
        assert_eq!(judge(429, &limited, &last), NoRoom(secs(7)));
        assert_eq!(judge(429, &[stock], &last), NoRoom(PAUSE_WHEN_FULL));
        assert_eq!(judge(429, &[stock, RAN], &last), Dead);
        assert_eq!(judge(429, &[stock], &Attempt { age: PATIENCE, ..last }), Dead);
    }

    #[test]
    fn an_annotation_outranks_a_default_that_contradicts_it() {
        let waits = |min_wait, max_wait| {
            let merged = retries().under(&AsyncPolicy { min_wait, max_wait, ..AsyncPolicy::default() });
            [merged.min_wait.as_secs(), merged.max_wait.as_secs()]
        };
        assert_eq!([waits(None, Some(secs(1))), waits(Some(secs(600)), None)], [[1, 1], [600, 600]]);
    }
}

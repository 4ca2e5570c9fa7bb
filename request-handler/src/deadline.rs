//! How long one call may take: the least of the function's own limit and what its caller asks for.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use qfaas_api::duration;
use qfaas_api::watchdog::{CallLimit, Mode};
use qfaas_transport::headers::DEADLINE;
use qfaas_transport::{Body, upgrade};

use crate::errors::handler_error;

const TIMEOUT: HeaderName = HeaderName::from_static("x-timeout");

/// Bounds the drain of a function whose calls have no time limit.
const UNLIMITED_DRAIN: Duration = Duration::from_secs(3600);
/// Lets a call that runs out of time during a drain get its error.
const DRAIN_MARGIN: Duration = Duration::from_secs(1);

/// How long the calls that are open may hold up a handler that is stopping.
pub fn drain_limit(own: Option<CallLimit>) -> Duration {
    own.map_or(UNLIMITED_DRAIN, |limit| limit.duration) + DRAIN_MARGIN
}

/// Why a call's time is what it is, told as the error at its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error("the function did not finish within {0}: raise exec_timeout in the function's environment")]
    Own(CallLimit),
    #[error("the function did not finish within the request's X-Timeout ({0:?}): send a longer one")]
    Asked(Duration),
    #[error(
        "the function did not finish within the {0:?} that its caller had left: \
         raise exec_timeout in the calling function's environment"
    )]
    Inherited(Duration),
}

impl Limit {
    pub fn duration(self) -> Duration {
        match self {
            Self::Own(CallLimit { duration, .. }) | Self::Asked(duration) | Self::Inherited(duration) => {
                duration
            }
        }
    }
}

pub struct Deadlines {
    /// With its header, which most calls get as it is.
    own: Option<(CallLimit, HeaderValue)>,
    own_status: StatusCode,
}

impl Deadlines {
    pub fn new(own: Option<CallLimit>, mode: Mode) -> Self {
        let own_status =
            if mode == Mode::Classic { StatusCode::REQUEST_TIMEOUT } else { StatusCode::GATEWAY_TIMEOUT };
        Self { own: own.map(|limit| (limit, milliseconds(limit.duration))), own_status }
    }

    /// Finds a call's limit, and tells the function of it in the request's headers.
    pub fn apply(&self, headers: &mut HeaderMap) -> Option<Limit> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        // 49 days at most, which keeps every sum of times in range.
        let inherited = text(DEADLINE).and_then(|text| text.parse::<u32>().ok());
        // Other software uses this name too, so a value that is no duration is the function's business.
        let asked = text(TIMEOUT).and_then(|text| duration::parse(text).ok()).filter(|time| !time.is_zero());
        let limits = [
            self.own.as_ref().map(|(limit, _)| Limit::Own(*limit)),
            asked.map(Limit::Asked),
            inherited.map(|left| Limit::Inherited(Duration::from_millis(left.into()))),
        ];
        let limit = limits.into_iter().flatten().min_by_key(|limit| limit.duration());
        // A WebSocket has this long to open. The calls that its function makes later owe it nothing.
        match (limit.filter(|_| !upgrade::is_marked(headers)), &self.own) {
            (Some(Limit::Own(_)), Some((_, header))) => headers.insert(DEADLINE, header.clone()),
            (Some(limit), _) => headers.insert(DEADLINE, milliseconds(limit.duration())),
            (None, _) => headers.remove(DEADLINE),
        };
        limit
    }

    pub fn passed(&self, limit: Limit) -> Response<Body> {
        match limit {
            Limit::Own(_) => handler_error(self.own_status, "exec-timeout", limit),
            _ => handler_error(StatusCode::GATEWAY_TIMEOUT, "deadline-exceeded", limit),
        }
    }
}

fn milliseconds(duration: Duration) -> HeaderValue {
    HeaderValue::from(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(own_seconds: Option<u64>, fields: &[(HeaderName, &'static str)]) -> Option<(Limit, String)> {
        let own =
            own_seconds.map(|seconds| CallLimit { duration: Duration::from_secs(seconds), variable: "v" });
        let mut headers: HeaderMap =
            fields.iter().map(|(name, value)| (name.clone(), HeaderValue::from_static(value))).collect();
        let limit = Deadlines::new(own, Mode::Http).apply(&mut headers);
        assert_eq!(limit.is_some(), headers.contains_key(DEADLINE));
        limit.map(|limit| (limit, headers[DEADLINE].to_str().unwrap().to_owned()))
    }

    #[test]
    fn the_shortest_limit_wins() {
        let second = Duration::from_secs(1);
        assert_eq!(
            apply(Some(9), &[(TIMEOUT, "1s"), (DEADLINE, "2000")]),
            Some((Limit::Asked(second), "1000".into()))
        );
        assert_eq!(
            apply(None, &[(TIMEOUT, "2"), (DEADLINE, "1000")]),
            Some((Limit::Inherited(second), "1000".into()))
        );
        assert!(matches!(apply(Some(1), &[(TIMEOUT, "1h"), (DEADLINE, "1000")]), Some((Limit::Own(_), _))));
    }

    #[test]
    fn no_header_lifts_the_limit() {
        for value in ["0", "0s", "-1s", "soon", "99999999999999999999999"] {
            assert_eq!(apply(Some(9), &[(TIMEOUT, value), (DEADLINE, "-1")]).unwrap().1, "9000", "{value}");
        }
        assert_eq!(apply(None, &[(DEADLINE, "99999999999999999999")]), None);
    }
}

//! The watchdog's variables that a provider and a handler must read alike, the mode and the timeouts above all.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

pub const EXEC_TIMEOUT: &str = "exec_timeout";
pub const WRITE_TIMEOUT: &str = "write_timeout";
pub const READ_TIMEOUT: &str = "read_timeout";
/// Tells a handler that stands in for an image's watchdog that all its calls come through another handler.
pub const FRONTED_VARIABLE: &str = "QFAAS_FRONTED";
pub const LISTEN_VARIABLE: &str = "QFAAS_HANDLER_LISTEN";
pub const METRICS_LISTEN_VARIABLE: &str = "QFAAS_HANDLER_METRICS_LISTEN";
/// Set by the provider for the runtimes that ship with qfaas.
pub const UPSTREAM_VARIABLE: &str = "QFAAS_UPSTREAM";
/// These two tell a function where its own calls go.
pub const SOCKET_VARIABLE: &str = "QFAAS_SOCKET";
pub const GATEWAY_URL_VARIABLE: &str = "QFAAS_GATEWAY_URL";

const DEFAULT_EXEC_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Http,
    Streaming,
    Serializing,
    Static,
    /// Stands in for OpenFaaS's classic watchdog, which has no `mode`.
    Classic,
}

impl Mode {
    const ALL: [Self; 5] = [Self::Http, Self::Streaming, Self::Serializing, Self::Static, Self::Classic];

    /// The mode of a function that names none. These two variables change what the function reads
    /// and writes, and only the classic watchdog has them.
    pub fn implied(is_set: impl Fn(&str) -> bool) -> Self {
        if is_set("combine_output") || is_set("marshal_request") { Self::Classic } else { Self::Streaming }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Streaming => "streaming",
            Self::Serializing => "serializing",
            Self::Static => "static",
            Self::Classic => "classic",
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|mode| mode.name() == text).ok_or_else(|| {
            format!("{text:?} is not a mode: write http, streaming, serializing, static or classic")
        })
    }
}

/// The three timeouts, as far as the function sets them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    pub exec: Option<Duration>,
    pub write: Option<Duration>,
    pub read: Option<Duration>,
}

/// The one limit on a call's time, and the variable that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallLimit {
    pub duration: Duration,
    pub variable: &'static str,
}

impl fmt::Display for CallLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.variable, self.duration)
    }
}

impl Timeouts {
    pub fn read(mut variable: impl FnMut(&'static str) -> Option<Duration>) -> Self {
        Self { exec: variable(EXEC_TIMEOUT), write: variable(WRITE_TIMEOUT), read: variable(READ_TIMEOUT) }
    }

    /// No default ever cuts a call shorter than a value that was written down. `None` is no limit.
    pub fn call_limit(&self, mode: Mode) -> Option<CallLimit> {
        let (duration, variable) = match (self.exec, self.write) {
            (Some(exec), _) => (exec, EXEC_TIMEOUT),
            (None, Some(write)) => (write, WRITE_TIMEOUT),
            (None, None) if mode == Mode::Classic => return None,
            (None, None) => (DEFAULT_EXEC_TIMEOUT, EXEC_TIMEOUT),
        };
        (!duration.is_zero()).then_some(CallLimit { duration, variable })
    }

    /// The variables that promise something else than the limit in force, each with an explanation.
    pub fn conflicts(&self, mode: Mode) -> Vec<(&'static str, String)> {
        let limit = self.call_limit(mode);
        let in_force = limit.map_or_else(
            || "calls have no time limit".to_owned(),
            |limit| format!("calls are limited by {limit}"),
        );
        let longest = limit.map_or(Duration::MAX, |limit| limit.duration);
        let mut found = Vec::new();
        for (name, value) in [(READ_TIMEOUT, self.read), (WRITE_TIMEOUT, self.write)] {
            let Some(value) = value.filter(|value| !value.is_zero()) else { continue };
            if value < longest {
                let remedy = "OpenFaaS would cut them sooner. Remove it, or make the two equal";
                found.push((name, format!("{value:?} has no effect: {in_force}. {remedy}")));
            } else if value > longest && self.exec.is_none() {
                let remedy = "Set exec_timeout to give them longer";
                found.push((name, format!("{value:?} has no effect: {in_force}. {remedy}")));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeouts(exec: Option<u64>, write: Option<u64>, read: Option<u64>) -> Timeouts {
        let [exec, write, read] = [exec, write, read].map(|seconds| seconds.map(Duration::from_secs));
        Timeouts { exec, write, read }
    }

    #[test]
    fn one_written_value_is_enough() {
        for (given, mode, seconds) in [
            (timeouts(Some(90), Some(15), Some(15)), Mode::Http, Some(90)),
            (timeouts(None, Some(600), None), Mode::Http, Some(600)),
            (timeouts(None, None, Some(5)), Mode::Http, Some(30)),
            (timeouts(Some(0), Some(15), None), Mode::Http, None),
            (timeouts(None, None, None), Mode::Classic, None),
            (timeouts(None, Some(20), None), Mode::Classic, Some(20)),
        ] {
            assert_eq!(given.call_limit(mode).map(|limit| limit.duration.as_secs()), seconds, "{given:?}");
        }
    }

    #[test]
    fn only_values_that_mislead_are_conflicts() {
        for (given, names) in [
            (timeouts(Some(90), None, None), &[][..]),
            (timeouts(Some(60), Some(61), Some(61)), &[]),
            (timeouts(None, Some(600), Some(600)), &[]),
            (timeouts(Some(90), Some(10), Some(0)), &[WRITE_TIMEOUT]),
            (timeouts(Some(0), Some(10), Some(10)), &[READ_TIMEOUT, WRITE_TIMEOUT]),
            (timeouts(None, None, Some(300)), &[READ_TIMEOUT]),
        ] {
            let found: Vec<_> = given.conflicts(Mode::Http).into_iter().map(|(name, _)| name).collect();
            assert_eq!(found, names, "{given:?}");
        }
    }
}

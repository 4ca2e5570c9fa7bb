//! The labels and variables that decide how a function is run, read into types.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use crate::duration;
use crate::isolation::{self, Isolation};
use crate::openfaas::FunctionSpec;
use crate::policy::Policy;
use crate::probes::Probes;
use crate::sandbox::Openings;
use crate::upstream::{self, UpstreamUrl};
use crate::watchdog::{Mode, Timeouts};

pub const MIN_REPLICAS_LABEL: &str = "com.openfaas.scale.min";
pub const START_TIMEOUT_LABEL: &str = "com.qfaas.start-timeout";

const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a worker whose calls have no time limit may take to finish them.
const UNLIMITED_CALL_GRACE: Duration = Duration::from_secs(3600);
/// Time for a worker to stop its function after the last call.
const EXIT_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub policy: Policy,
    pub max_inflight: Option<NonZeroUsize>,
    /// The limit on a call, from `exec_timeout` or else `write_timeout`. `None` is no limit.
    pub exec_timeout: Option<Duration>,
    pub start_timeout: Duration,
    /// The function listens on a port of its own choice, so two of its processes cannot share a network.
    pub fixed_port: bool,
    /// Its one worker is a guest that runs there already.
    pub guest_address: Option<SocketAddr>,
    pub probes: Option<Probes>,
    pub openings: Openings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    Label,
    Annotation,
    Variable,
}

impl SettingKind {
    fn name(self) -> &'static str {
        match self {
            Self::Label => "label",
            Self::Annotation => "annotation",
            Self::Variable => "variable",
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {key}: {cause}", .kind.name())]
pub struct InvalidSetting {
    pub kind: SettingKind,
    pub key: String,
    cause: String,
}

impl Settings {
    /// Reports every mistake, not only the first. An empty value counts as absent.
    pub fn read(spec: &FunctionSpec) -> Result<Self, Vec<InvalidSetting>> {
        let (policy, mistakes) = Policy::read(spec);
        let mut labels = Reader { mistakes, ..Reader::new(SettingKind::Label, &spec.labels) };
        let mut variables = Reader::new(SettingKind::Variable, &spec.env_vars);
        let mut annotations = Reader::new(SettingKind::Annotation, &spec.annotations);
        let (timeouts, mode) = variables.timeouts_and_mode();
        let settings = Self {
            policy,
            probes: Probes::read(&mut annotations),
            openings: Openings::read(&mut annotations),
            max_inflight: variables.get("max_inflight", count).and_then(NonZeroUsize::new),
            exec_timeout: timeouts.call_limit(mode).map(|limit| limit.duration),
            start_timeout: labels
                .get(START_TIMEOUT_LABEL, positive_duration)
                .unwrap_or(DEFAULT_START_TIMEOUT),
            fixed_port: mode == Mode::Http
                && upstream::VARIABLES
                    .iter()
                    .any(|name| variables.get(name, UpstreamUrl::from_str).is_some()),
            guest_address: crate::confidential::guest_address(spec, &mut labels.mistakes),
        };
        labels.get(isolation::LABEL, Isolation::from_str);
        for (name, value) in &spec.env_vars {
            if name.is_empty() || name.contains(['=', '\0']) {
                variables.refuse(name, "a name must not be empty, or hold \"=\" or a NUL character");
            } else if value.contains('\0') {
                variables.refuse(name, "a value must not hold a NUL character");
            }
        }
        labels.mistakes.append(&mut annotations.mistakes);
        labels.mistakes.append(&mut variables.mistakes);
        if labels.mistakes.is_empty() { Ok(settings) } else { Err(labels.mistakes) }
    }

    pub fn min_replicas(&self) -> usize {
        self.policy.scaling.min as usize
    }

    /// How long a worker that was told to drain may live on.
    pub fn drain_grace(&self) -> Duration {
        self.exec_timeout.unwrap_or(UNLIMITED_CALL_GRACE) + EXIT_GRACE
    }
}

/// The time limits of a function that will not do what they seem to say. They are worth a warning
/// at each deploy, and never stop one.
pub fn conflicting_limits(spec: &FunctionSpec) -> Vec<InvalidSetting> {
    let reader = || Reader::new(SettingKind::Variable, &spec.env_vars);
    let (timeouts, mode) = reader().timeouts_and_mode();
    let mut conflicts = reader();
    for (key, cause) in timeouts.conflicts(mode) {
        conflicts.refuse(key, cause);
    }
    if conflicts.text("upstream_timeout").is_some() && timeouts.exec.or(timeouts.write).is_none() {
        conflicts.refuse("upstream_timeout", "it is the gateway's, and has no effect here. Set exec_timeout");
    }
    conflicts.mistakes
}

pub(crate) struct Reader<'a> {
    kind: SettingKind,
    values: &'a BTreeMap<String, String>,
    pub mistakes: Vec<InvalidSetting>,
}

impl<'a> Reader<'a> {
    pub fn new(kind: SettingKind, values: &'a BTreeMap<String, String>) -> Self {
        Self { kind, values, mistakes: Vec::new() }
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.values.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())
    }

    pub fn get<T, E: ToString>(&mut self, key: &str, parse: fn(&str) -> Result<T, E>) -> Option<T> {
        parse(self.text(key)?).map_err(|cause| self.refuse(key, cause)).ok()
    }

    fn timeouts_and_mode(&mut self) -> (Timeouts, Mode) {
        let timeouts = Timeouts::read(|name| self.get(name, duration::parse));
        let mode = self.get("mode", str::parse);
        (timeouts, mode.unwrap_or_else(|| Mode::implied(|name| self.text(name).is_some())))
    }

    pub fn refuse(&mut self, key: &str, cause: impl ToString) {
        self.mistakes.push(InvalidSetting { kind: self.kind, key: key.to_owned(), cause: cause.to_string() });
    }
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| format!("{text:?} is not a count: write a whole number, such as 2"))
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration::parse(text) {
        Ok(Duration::ZERO) => Err("it must be longer than zero, such as 90s".to_owned()),
        other => other.map_err(|error| error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(labels: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Settings, Vec<InvalidSetting>> {
        let map =
            |pairs: &[(&str, &str)]| pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        Settings::read(&FunctionSpec { labels: map(labels), env_vars: map(variables), ..Default::default() })
    }

    #[test]
    fn zero_lifts_a_limit_and_empty_keeps_its_default() {
        let lifted = read(&[], &[("exec_timeout", "0"), ("max_inflight", "0")]).unwrap();
        assert_eq!((lifted.exec_timeout, lifted.max_inflight), (None, None));
        assert_eq!(read(&[(MIN_REPLICAS_LABEL, "")], &[("exec_timeout", "")]), read(&[], &[]));
    }

    #[test]
    fn a_draining_worker_outlasts_its_longest_call() {
        for variable in ["exec_timeout", "write_timeout"] {
            let settings = read(&[], &[(variable, "10m")]).unwrap();
            assert!(settings.drain_grace() > Duration::from_secs(600));
        }
    }

    #[test]
    fn every_mistake_is_reported() {
        let labels = [(MIN_REPLICAS_LABEL, "-1"), (START_TIMEOUT_LABEL, "0")];
        let mistakes =
            read(&labels, &[("exec_timeout", "1d"), ("mode", "htp"), ("a=b", "c"), ("d", "\0")]).unwrap_err();
        let keys: Vec<_> = mistakes.iter().map(|mistake| mistake.key.as_str()).collect();
        assert_eq!(keys, [MIN_REPLICAS_LABEL, START_TIMEOUT_LABEL, "exec_timeout", "mode", "a=b", "d"]);
    }
}

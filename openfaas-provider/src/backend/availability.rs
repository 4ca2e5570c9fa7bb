//! Which levels of isolation this machine can give.

use std::fmt;

use qfaas_api::isolation::Isolation;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Availability {
    pub level: Isolation,
    /// What the level is built on here, or why it cannot be had.
    pub outcome: Result<String, Unavailable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    pub reason: String,
    pub remedy: String,
}

impl Unavailable {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { reason: reason.into(), remedy: remedy.into() }
    }

    /// As the problem of a function that needs the level.
    pub fn problem(&self, level: Isolation) -> String {
        format!("isolation level {level} is not available, since {self}")
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.remedy)
    }
}

/// Tries each level that one machine can have, as the calling user. It blocks, and changes nothing.
pub fn isolation_levels() -> Vec<Availability> {
    Isolation::ON_ONE_MACHINE.into_iter().map(|level| Availability { level, outcome: check(level) }).collect()
}

pub(super) fn check(level: Isolation) -> Result<String, Unavailable> {
    match level {
        Isolation::Process => Ok("plain processes, with no isolation".to_owned()),
        Isolation::Sandbox => super::sandbox::trial(),
        Isolation::Container | Isolation::Gvisor => super::container::availability(level),
        Isolation::Kata | Isolation::KataFirecracker => Err(on_kubernetes_only()),
    }
}

pub(super) fn on_kubernetes_only() -> Unavailable {
    Unavailable::new("it needs a Kubernetes RuntimeClass", "on one machine, the strongest level is gvisor")
}

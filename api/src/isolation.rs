//! What stands between a function and its host, and who decides that.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::openfaas::FunctionSpec;

pub const LABEL: &str = "com.qfaas.isolation";

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    /// Nothing: the function is a process of the operator's user.
    Process,
    /// The host's programs, in namespaces of its own and with few system calls.
    Sandbox,
    Container,
    /// A container behind a kernel in user space.
    Gvisor,
    /// A virtual machine, on Kubernetes.
    Kata,
    KataFirecracker,
}

impl Isolation {
    pub const ALL: [Self; 6] =
        [Self::Process, Self::Sandbox, Self::Container, Self::Gvisor, Self::Kata, Self::KataFirecracker];
    pub const ON_ONE_MACHINE: [Self; 4] = [Self::Process, Self::Sandbox, Self::Container, Self::Gvisor];

    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Sandbox => "sandbox",
            Self::Container => "container",
            Self::Gvisor => "gvisor",
            Self::Kata => "kata",
            Self::KataFirecracker => "kata-firecracker",
        }
    }

    /// The others run source and commands, with the host's programs.
    pub fn needs_image(self) -> bool {
        self >= Self::Container
    }
}

impl FromStr for Isolation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|level| level.name() == text).ok_or_else(|| {
            format!(
                "{text:?} is not an isolation level: write one of {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What the operator has chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    /// For a function without the label.
    pub default: Option<Isolation>,
    pub minimum: Option<Isolation>,
}

impl Levels {
    pub fn new(default: Option<Isolation>, minimum: Option<Isolation>) -> Result<Self, String> {
        match default.zip(minimum) {
            Some((default, minimum)) if default < minimum => Err(format!(
                "--isolation {default} is weaker than --min-isolation {minimum}: raise it, or leave it out"
            )),
            _ => Ok(Self { default, minimum }),
        }
    }

    /// The level that the function's label names, if the operator allows it.
    pub fn labelled(self, spec: &FunctionSpec) -> Result<Option<Isolation>, String> {
        let Some(text) = spec.labels.get(LABEL).map(|text| text.trim()).filter(|text| !text.is_empty())
        else {
            return Ok(None);
        };
        let level: Isolation = text.parse().map_err(|cause| format!("label {LABEL}: {cause}"))?;
        match self.minimum {
            Some(minimum) if level < minimum => Err(format!(
                "label {LABEL}: {level} is weaker than {minimum}, the operator's --min-isolation: raise it, \
                 or leave it out"
            )),
            _ => Ok(Some(level)),
        }
    }

    /// The least that a function without the label gets.
    pub fn unlabelled(self) -> Isolation {
        self.default.max(self.minimum).unwrap_or(Isolation::Process)
    }

    /// The level of a function that runs from its image.
    pub fn for_image(self, spec: &FunctionSpec) -> Result<Isolation, String> {
        match self.labelled(spec)? {
            Some(level) if level.needs_image() => Ok(level),
            Some(level) => Err(format!(
                "label {LABEL}: {level} runs source and commands, and this function needs its image: write \
                 container or a stronger level, or leave the label out"
            )),
            None => Ok(self.unlabelled().max(Isolation::Container)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_has_one_name_in_labels_and_in_json() {
        for level in Isolation::ALL {
            assert_eq!(level.name().parse(), Ok(level));
            assert_eq!(serde_json::to_value(level).unwrap(), level.name());
        }
        assert!(Isolation::ALL.is_sorted());
    }
}

//! The weaknesses that a policy may accept, and the protections that it may demand, by name.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Allowance {
    Milan,
    #[serde(rename = "report-version-2")]
    ReportVersion2,
    Vlek,
    NoAliasCheck,
    UnconfinedFunction,
    StaleRevocationList,
    NoRevocationList,
}

impl Allowance {
    fn name_and_risk(self) -> (&'static str, &'static str) {
        match self {
            Self::Milan => ("milan", "Milan's signing secret has reportedly been extracted"),
            Self::ReportVersion2 => ("report-version-2", "the host's firmware is years old"),
            Self::Vlek => ("vlek", "any of the cloud provider's machines can sign"),
            Self::NoAliasCheck => ("no-alias-check", "a tampered memory module can forge a guest"),
            Self::UnconfinedFunction => ("unconfined-function", "function code can get reports of its own"),
            Self::StaleRevocationList => ("stale-revocation-list", "a recent revocation goes unseen"),
            Self::NoRevocationList => ("no-revocation-list", "a revocation goes unseen"),
        }
    }

    pub(crate) fn risk(self) -> &'static str {
        self.name_and_risk().1
    }

    pub(crate) fn remedy(self) -> String {
        format!("add \"{self}\" to the function's allow list, if you accept that {}", self.risk())
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name_and_risk().0)
    }
}

impl FromStr for Allowance {
    type Err = value::Error;

    fn from_str(name: &str) -> Result<Self, value::Error> {
        Self::deserialize(value::StrDeserializer::new(name))
    }
}

/// A setting of the host that shows in `platform_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Feature {
    SmtOff,
    Tsme,
    Ecc,
    RaplOff,
    CiphertextHiding,
}

impl Feature {
    /// Its name, its bit, and the value that the bit must have.
    pub fn meaning(self) -> (&'static str, u32, bool) {
        match self {
            Self::SmtOff => ("smt-off", 0, false),
            Self::Tsme => ("tsme", 1, true),
            Self::Ecc => ("ecc", 2, true),
            Self::RaplOff => ("rapl-off", 3, true),
            Self::CiphertextHiding => ("ciphertext-hiding", 4, true),
        }
    }
}

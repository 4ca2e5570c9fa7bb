//! The version of all that a handler exchanges with gateways and providers.
//!
//! A handler lives on in its image, so it meets later releases. Those may add fields, messages and
//! headers, which it ignores. Whatever it must not ignore takes a new version.

use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// That of whatever names none, so that a call spends no byte on it.
pub const FIRST: u32 = 1;
/// The one that this release writes.
pub const CURRENT: u32 = 1;
/// Those that this release reads.
pub const SPOKEN: Versions = Versions { oldest: FIRST, newest: CURRENT };

/// Written as `2` or `2-4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    oldest: u32,
    newest: u32,
}

impl Versions {
    pub fn contains(self, version: u32) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }
}

impl From<u32> for Versions {
    fn from(version: u32) -> Self {
        Self { oldest: version, newest: version }
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(f, "{}", self.oldest),
            false => write!(f, "{}-{}", self.oldest, self.newest),
        }
    }
}

impl FromStr for Versions {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (oldest, newest) = text.split_once('-').unwrap_or((text, text));
        Ok(Self { oldest: oldest.parse()?, newest: newest.parse()? })
    }
}

/// The other end speaks only these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it speaks version {0} of the handler protocol, and this end, of qfaas {release}, speaks {SPOKEN}. Give \
     the function the qfaas-handler of the gateway's release, in its image or beside qfaas, and deploy it again",
    release = env!("CARGO_PKG_VERSION")
)]
pub struct Mismatch(pub Versions);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(transparent)]
    Version(#[from] Mismatch),
    /// The parser's own message may quote the input, which holds keys.
    #[error("bad JSON at byte {0}; install qfaas and qfaas-handler of one version")]
    Damaged(usize),
}

/// One line of JSON that names its version.
pub fn write(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        protocol: u32,
        #[serde(flatten)]
        message: T,
    }
    let mut line = serde_json::to_vec(&Versioned { protocol: CURRENT, message })?;
    line.push(b'\n');
    Ok(line)
}

/// The version is read first, since the rest of another version may have any form.
pub fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        protocol: Option<u32>,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.column());
    let version = serde_json::from_slice::<Versioned>(json).map_err(damaged)?.protocol.unwrap_or(FIRST);
    if !SPOKEN.contains(version) {
        return Err(Mismatch(version.into()).into());
    }
    serde_json::from_slice(json).map_err(damaged)
}

#[cfg(test)]
mod tests;

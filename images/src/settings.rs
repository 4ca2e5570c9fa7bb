//! What the operator chooses.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub const DEFAULT_CACHE: &str = "/var/lib/qfaas-images";

#[derive(Clone, Debug)]
pub struct Settings {
    pub cache: PathBuf,
    /// Above this many bytes, images that nothing uses are removed.
    pub cache_size: u64,
    /// The most bytes that one image may take, packed or unpacked.
    pub max_size: u64,
    pub policy: PullPolicy,
    pub timeout: Duration,
    /// Each `HOST` or `HOST:PORT` that may serve plain HTTP, or any certificate.
    pub insecure_registries: Vec<String>,
    /// PEM files of authorities to trust beside the system's.
    pub authorities: Vec<PathBuf>,
    /// The folder with Docker's `config.json`.
    pub docker_config: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cache: DEFAULT_CACHE.into(),
            cache_size: 10 << 30,
            max_size: 16 << 30,
            policy: PullPolicy::Always,
            timeout: Duration::from_secs(30 * 60),
            insecure_registries: Vec::new(),
            authorities: Vec::new(),
            docker_config: None,
        }
    }
}

/// When a new deployment asks the registry what its tag means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullPolicy {
    Always,
    Missing,
    Never,
}

impl FromStr for PullPolicy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "always" => Ok(Self::Always),
            "missing" => Ok(Self::Missing),
            "never" => Ok(Self::Never),
            _ => Err("write always, missing or never"),
        }
    }
}

//! Whom a gateway accepts as a confidential worker.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use qfaas_api::duration;
use qfaas_gateway::{Attesting, PolicyFile};

/// Within the longest, a guest still has the key of each ticket that the record holds.
const LIFETIMES: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Confidential functions")]
pub struct Attestation {
    /// The workers to accept. Edits apply at once [default: none, so no confidential function is served]
    #[arg(long, env = "QFAAS_ATTESTATION_POLICY", value_name = "FILE")]
    attestation_policy: Option<PathBuf>,

    /// How long a worker's report counts. A new one is fetched after half of that [default: 10m]
    #[arg(long, env = "QFAAS_ATTESTATION_LIFETIME", value_name = "DURATION", value_parser = lifetime)]
    attestation_lifetime: Option<Duration>,
}

impl Attestation {
    pub fn load(&self) -> anyhow::Result<Attesting> {
        let policy = self.attestation_policy.as_deref().map(PolicyFile::load).transpose();
        Ok(Attesting {
            policy: policy.context("cannot use --attestation-policy")?,
            lifetime: self.attestation_lifetime.unwrap_or(Attesting::default().lifetime),
        })
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = duration::parse(text).map_err(|error| error.to_string())?;
    LIFETIMES.contains(&lifetime).then_some(lifetime).ok_or_else(|| "it must be from 1s to 1h".to_owned())
}

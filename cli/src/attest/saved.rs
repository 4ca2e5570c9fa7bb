//! Evidence in files, and how its failures are shown.

use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use qfaas_attestation::{Evidence, Failure};

use crate::files;

const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct SavedOptions {
    /// The report: raw, hex, base64, the attestation agent's JSON, or what `qfaas attest fetch` saved
    #[arg(long, value_name = "FILE")]
    report: PathBuf,
    /// Its VCEK or VLEK: DER, PEM, or the host's certificate table [default: the one in the report's file]
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Judge dates as of this day or time, in UTC unless it has an offset [default: now]
    #[arg(long, value_name = "DATE", value_parser = moment)]
    at: Option<Timestamp>,
}

pub struct Saved {
    pub evidence: Evidence,
    /// False only if the file says so. It is the handler's claim, and no part of a report.
    pub confined: bool,
    pub at: Timestamp,
}

impl SavedOptions {
    pub fn read(&self) -> anyhow::Result<Saved> {
        let file = read("--report", &self.report)?;
        let mut evidence = Evidence::read(&file)
            .with_context(|| format!("cannot use --report {}", self.report.display()))?;
        if let Some(path) = &self.cert {
            let completed = evidence.with_certificate_file(&read("--cert", path)?);
            evidence = completed.with_context(|| format!("cannot use --cert {}", path.display()))?;
        }
        let json = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
        let unconfined =
            serde_json::from_slice::<serde_json::Value>(json).is_ok_and(|json| json["confined"] == false);
        Ok(Saved { evidence, confined: !unconfined, at: self.at.unwrap_or_else(Timestamp::now) })
    }
}

pub fn read(flag: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    files::read_at_most(path, MAX_FILE_BYTES)
        .with_context(|| format!("cannot read {flag} {}", path.display()))?
        .with_context(|| format!("{flag} {} is over 1 MiB, so it is some other file", path.display()))
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    text.parse().or_else(in_utc).map_err(|_| "write a date such as 2026-06-01 or 2026-06-01T12:00:00Z")
}

pub fn listed(failures: &[Failure]) -> String {
    let entry = |Failure { check, expected, found, remedy, .. }: &Failure| {
        let remedy = remedy.as_ref().map(|remedy| format!("\n  remedy    {remedy}")).unwrap_or_default();
        format!("\n{check}\n  expected  {expected}\n  found     {found}{remedy}")
    };
    failures.iter().map(entry).collect()
}

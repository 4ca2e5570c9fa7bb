//! `qfaas attest inspect`.

use std::process::ExitCode;

use qfaas_attestation::{Root, Verifier};
use serde_json::{Value, json};

use super::saved::{SavedOptions, listed};
use crate::{output, terminal};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas attest inspect --report report.json\n  \
    qfaas attest inspect --report report.json --json")]
pub struct Options {
    #[command(flatten)]
    saved: SavedOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let saved = self.saved.read()?;
        let inspection = Verifier::default().inspect(&saved.evidence, saved.at)?;
        let genuine = inspection.vouched_by() == Some(Root::Amd);
        let mut fields = inspection.fields();
        fields.extend([("simulated", json!(inspection.is_simulated())), ("genuine", json!(genuine))]);
        if self.json {
            fields.push(("failures", json!(inspection.failures)));
            output::json(&Value::from_iter(fields))?;
        } else {
            fields
                .iter()
                .try_for_each(|(name, value)| output::line(format_args!("{name:<20}{}", plain(value))))?;
        }
        match inspection.vouched_by() {
            Some(Root::Amd) => return Ok(ExitCode::SUCCESS),
            Some(Root::Simulated) => {
                terminal::complain("The report is simulated: anyone could have signed it.")
            }
            None => terminal::complain(format_args!(
                "No AMD root vouches for this report.{}",
                listed(&inspection.failures)
            )),
        }
        Ok(ExitCode::FAILURE)
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Object(parts) => {
            parts.iter().map(|(name, part)| format!("{name} {part}")).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

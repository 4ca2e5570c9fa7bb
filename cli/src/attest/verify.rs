//! `qfaas attest verify`.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::bail;
use qfaas_api::function::FunctionId;
use qfaas_attestation::{Attested, Expected, Failure, Policy, Refusal, Report, Rules, Verifier};
use qfaas_gateway::WebClient;
use serde_json::json;

use super::saved::{self, Saved, SavedOptions, listed};
use crate::{output, runtime};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  qfaas attest verify --policy policy.toml --report report.json --ignore-report-data"
)]
pub struct Options {
    /// The policy, as the gateway gets it
    #[arg(long, env = "QFAAS_ATTESTATION_POLICY", value_name = "FILE")]
    policy: PathBuf,
    /// Whose rules to apply [default: the policy's only function]
    #[arg(long, value_name = "NAME[.NAMESPACE]", value_parser = FunctionId::parse)]
    function: Option<FunctionId>,
    #[command(flatten)]
    saved: SavedOptions,
    /// A revocation list, beside those that the policy's [endorsements] lead to
    #[arg(long, value_name = "FILE")]
    crl: Option<PathBuf>,
    /// The 64 bytes that the report must carry
    #[arg(long, value_name = "HEX", value_parser = report_data)]
    report_data: Option<[u8; 64]>,
    /// Accept any report_data, as for a saved report whose connection is gone
    #[arg(long, conflicts_with = "report_data")]
    ignore_report_data: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Verify it this often, and print only the median in milliseconds
    #[arg(long, hide = true, value_name = "N")]
    time: Option<NonZeroU16>,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut policy = Policy::load(&self.policy)?;
        if let Some(list) = &self.crl {
            saved::read("--crl", list)?;
            policy = policy.with_endorsements(list.clone());
        }
        let function = self.function.clone().map_or_else(|| only_function(&policy), Ok)?;
        let saved = self.saved.read()?;
        if let Some(rounds) = self.time {
            output::line(median_time(&policy, &function, &saved, rounds)?.as_secs_f64() * 1e3)?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut failures = runtime::run(self.appraise(&policy, &function, &saved))?
            .map_or_else(|refusal| refusal.failures, |_| Vec::new());
        if self.report_data.is_none() && !self.ignore_report_data {
            let found = hex::encode(Report::parse(&saved.evidence.report)?.report_data());
            let unstated = Failure::new("report_data", "a value to compare with", found);
            failures.push(unstated.remedy("pass --report-data, or for a saved report --ignore-report-data"));
        }
        self.show(&function, policy.rules(&function).is_some_and(Rules::is_simulated), &failures)?;
        Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn appraise(
        &self,
        policy: &Policy,
        function: &FunctionId,
        saved: &Saved,
    ) -> Result<Attested, Refusal> {
        let (verifier, &Saved { ref evidence, confined, at }) = (Verifier::default(), saved);
        match self.report_data {
            Some(report_data) => {
                verifier
                    .appraise(policy, function, evidence, &Expected { report_data, confined }, at, &WebClient)
                    .await
            }
            None => verifier.appraise_unbound(policy, function, evidence, confined, at, &WebClient).await,
        }
    }

    fn show(&self, function: &FunctionId, simulated: bool, failures: &[Failure]) -> anyhow::Result<()> {
        let accepted = failures.is_empty();
        if self.json {
            let verdict = json!({ "function": function, "accepted": accepted, "simulated": simulated, "failures": failures });
            return output::json(&verdict);
        }
        let kind = if simulated { " (simulated)" } else { "" };
        if accepted {
            let caveat = if self.ignore_report_data { " Its report_data was not compared." } else { "" };
            output::line(format_args!("The report is accepted for {function}{kind}.{caveat}"))
        } else {
            output::line(format_args!("The report is refused for {function}{kind}.{}", listed(failures)))
        }
    }
}

/// For the benchmark. Only the first round checks the chain, as in a gateway.
fn median_time(
    policy: &Policy,
    function: &FunctionId,
    saved: &Saved,
    rounds: NonZeroU16,
) -> anyhow::Result<Duration> {
    let report_data = *Report::parse(&saved.evidence.report)?.report_data();
    let (verifier, expected) = (Verifier::default(), Expected { report_data, confined: saved.confined });
    let time = |_| {
        let started = Instant::now();
        verifier.verify(policy, function, &saved.evidence, &expected, saved.at).map(|_| started.elapsed())
    };
    let mut times = (0..rounds.get()).map(time).collect::<Result<Vec<_>, _>>()?;
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

fn only_function(policy: &Policy) -> anyhow::Result<FunctionId> {
    match &policy.functions().map(|(id, _)| id).collect::<Vec<_>>()[..] {
        [only] => Ok((*only).clone()),
        [] => bail!("the policy has no functions, so it refuses every report"),
        several => bail!("the policy has {} functions: choose one with --function", several.len()),
    }
}

fn report_data(text: &str) -> Result<[u8; 64], &'static str> {
    let mut bytes = [0; 64];
    hex::decode_to_slice(text.trim(), &mut bytes).map_err(|_| "write all 64 bytes, as 128 hex digits")?;
    Ok(bytes)
}

//! `qfaas attest draft`.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use qfaas_api::function::FunctionId;
use qfaas_attestation::{Allowance, Verifier};

use super::saved::{SavedOptions, listed};
use crate::{output, terminal};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  qfaas attest draft --report report.json --function payroll > policy.toml"
)]
pub struct Options {
    #[command(flatten)]
    saved: SavedOptions,
    /// The function that the policy is for
    #[arg(long, value_name = "NAME[.NAMESPACE]", value_parser = FunctionId::parse)]
    function: FunctionId,
    /// Accept this weakness, such as milan. Others that the report has are left as comments
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow: Vec<Allowance>,
    /// The report is simulated, and the policy is to accept only such reports
    #[arg(long)]
    simulated: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let saved = self.saved.read()?;
        let inspection = Verifier::default().inspect(&saved.evidence, saved.at)?;
        let Some(draft) = inspection.draft(&self.function, saved.confined, &self.allow) else {
            bail!(
                "no root vouches for this report, so it is no basis for a policy{}",
                listed(&inspection.failures)
            );
        };
        let simulated = inspection.is_simulated();
        ensure!(
            self.simulated || !simulated,
            "the report is simulated. For a policy that protects nothing, pass --simulated"
        );
        ensure!(simulated || !self.simulated, "the report is genuine: leave --simulated out");
        output::line(&draft.policy)?;
        draft.open_points.iter().for_each(|point| terminal::complain(format_args!("warning: {point}")));
        Ok(ExitCode::SUCCESS)
    }
}

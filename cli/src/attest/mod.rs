//! `qfaas attest`: evidence and policy for confidential functions.

mod draft;
mod fetch;
mod inspect;
mod prepare;
mod saved;
mod verify;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  qfaas attest fetch 10.0.0.7:8444 -o report.json\n  \
    qfaas attest draft --report report.json --function payroll > policy.toml")]
pub enum Attest {
    /// Write the initdata that fixes a guest to one image and one authority
    Prepare(Box<prepare::Options>),
    /// Print a report's fields, and succeed only if it is signed under an AMD root
    Inspect(inspect::Options),
    /// Save a report from a running confidential worker
    Fetch(fetch::Options),
    /// Print a policy that pins the guest and the machine of a report
    Draft(draft::Options),
    /// Apply a policy to a report, and list every check that fails
    Verify(Box<verify::Options>),
}

impl Attest {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Prepare(options) => options.run(),
            Self::Inspect(options) => options.run(),
            Self::Fetch(options) => options.run(),
            Self::Draft(options) => options.run(),
            Self::Verify(options) => options.run(),
        }
    }
}

//! `qfaas migrate`: brings over an existing installation.

mod cluster;
mod faasd;

use std::process::ExitCode;
use std::time::Duration;

use clap::parser::ValueSource;
use qfaas_api::duration;

use crate::exit::Exit;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  qfaas migrate --dry-run
  qfaas migrate --revert figlet
  qfaas migrate --from http://127.0.0.1:8080 --dry-run
  qfaas migrate --from https://faasd.example.com --secrets-dir ./secrets --from-password-file ./password")]
pub struct Options {
    // First, since the others take their values out of the matches.
    #[command(flatten)]
    names_gateway: NamesGateway,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    cluster: cluster::Options,
    #[command(flatten)]
    faasd: faasd::Options,
}

/// What every kind of migration takes.
#[derive(clap::Args)]
struct Common {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the functions to be ready
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match &self.faasd.from {
            Some(from) => faasd::run(from, &self.faasd, &self.common),
            None if self.names_gateway.0 => Err(Exit::Usage.because(anyhow::anyhow!(
                "--gateway, --ca and --data-dir go with --from. Without it, KUBECONFIG names the cluster to change"
            ))),
            None => cluster::run(&self.cluster, &self.common),
        }
    }
}

/// On the command line. clap's `requires` would also count the variables, which are set for other commands.
struct NamesGateway(bool);

impl clap::FromArgMatches for NamesGateway {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let is_typed = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
        Ok(Self(["url", "ca", "data_dir"].into_iter().any(is_typed)))
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Args for NamesGateway {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}

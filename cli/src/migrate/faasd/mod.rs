//! Copies a running faasd's namespaces, secrets and functions to a running qfaas.

mod copy;
mod report;
mod secrets;
mod source;

use std::path::PathBuf;
use std::process::ExitCode;

use reqwest::Url;

use self::copy::Copier;
use self::secrets::SecretFiles;
use self::source::Source;
use super::Common;
use crate::client::{Api, GatewayOptions, Login};
use crate::runtime;

#[derive(clap::Args)]
#[group(id = "faasd")]
#[command(next_help_heading = "From faasd")]
pub struct Options {
    /// Copy from the faasd whose gateway this is. It is only read
    #[arg(long, value_name = "URL", value_parser = source::url)]
    pub from: Option<Url>,
    /// The file with its password [default: the login that faas-cli has saved for it]
    #[arg(long, value_name = "FILE", requires = "from")]
    from_password_file: Option<PathBuf>,
    /// The user that --from-password-file is for [default: admin]
    #[arg(long, value_name = "NAME", requires = "from_password_file")]
    from_username: Option<String>,
    /// Trust only the authority in this PEM file for --from
    #[arg(long, value_name = "FILE", requires = "from")]
    from_ca: Option<PathBuf>,
    /// Its secrets folder, or a copy [default: /var/lib/faasd-provider/secrets, if --from is on loopback]
    #[arg(long, value_name = "DIR", requires = "from")]
    secrets_dir: Option<PathBuf>,
    /// Overwrite the secrets that qfaas has already, and the functions that differ
    #[arg(long, requires = "from")]
    replace: bool,
    #[command(flatten)]
    gateway: GatewayOptions,
    #[command(flatten)]
    login: Login,
}

pub(super) fn run(from: &Url, options: &Options, common: &Common) -> anyhow::Result<ExitCode> {
    runtime::run(async {
        let files = SecretFiles::new(options.secrets_dir.as_deref(), source::is_loopback(from))?;
        // All of it is read before anything is written.
        let namespaces = Source::new(from, options)?.read().await?;
        let api = Api::connect(&options.gateway, &options.login).await?;
        let mut copier = Copier::new(&api, &files, common.dry_run, options.replace);
        let outcome = copier.copy(namespaces, common.timeout).await;
        let report = copier.into_report();
        if outcome.is_ok() || !report.items.is_empty() {
            report.print(common.json)?;
        }
        outcome.map_err(|error| error.context("the copy stopped, and is safe to run again"))?;
        Ok(if report.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })?
}

//! `qfaas doctor`: checks a machine and a gateway, and gives the fix for each finding.
//!
//! It calls no function and changes nothing. The modules that judge take measurements and do no I/O.

mod api;
mod certificates;
mod folder;
mod functions;
mod gateway;
mod hops;
mod inside;
mod machine;
mod paths;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use http::Uri;
use qfaas_gateway::diagnosis::Host;
use qfaas_provider::http::Machine;

use self::gateway::Target;
use self::report::{Finding, Report};
use crate::client::{GatewayOptions, Login, names_a_server};
use crate::up::listeners;
use crate::{files, output, runtime};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas doctor\n  sudo qfaas doctor --data-dir /var/lib/qfaas\n  \
    QFAAS_PASSWORD=secret qfaas doctor --gateway https://faas.example.com:8443\n  \
    qfaas doctor --json --strict\n\n\
    Exit codes:\n  0  Nothing failed\n  1  A check failed, or with --strict gave a warning\n  \
    3  The gateway cannot be reached\n  4  It refused the login, or needs one")]
pub struct Options {
    /// Check this gateway, and not this machine. Only an https URL lets UDP be checked [default: the
    /// one that runs from the data folder]
    #[arg(short, long, env = "QFAAS_GATEWAY", value_name = "URL", value_parser = url)]
    gateway: Option<Uri>,
    /// The data folder to check [default: ~/.local/state/qfaas]
    #[arg(long, env = "QFAAS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Trust the authority in this PEM file [default: as for `qfaas invoke`]
    #[arg(long, env = "QFAAS_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Send the password whatever certificate the gateway shows
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    login: Login,
    /// Exit with 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // As a gateway does, so that the limit which is judged is the one that it would get.
        qfaas_provider::raise_descriptor_limit();
        let report = runtime::run(self.examine())??;
        if self.json {
            output::json(&report.as_json())?;
        } else {
            output::write(report.as_text(output::may_colour()).as_bytes())?;
        }
        Ok(report.exit_code(self.strict))
    }

    async fn examine(&self) -> anyhow::Result<Report> {
        let mut report = Report::default();
        let folder =
            self.data_dir.clone().or_else(|| files::data_dir(None).filter(|_| self.gateway.is_none()));
        if let Some(folder) = &folder {
            report.extend(folder::examine(folder, self.data_dir.is_some()));
        }
        match self.target(folder)? {
            Some(target) => target.examine(&self.login, &mut report).await?,
            None => report.add(
                Finding::note(
                    "gateway",
                    "the data folder leads to no `qfaas up`, so only this machine is checked",
                )
                .fix("To check a gateway, pass its --data-dir, or its URL with --gateway"),
            ),
        }
        // A running gateway's own word counts for more, since its user and its limits may differ.
        if self.gateway.is_none() && !report.has("descriptors") {
            let (host, machine) = tokio::join!(Host::measure(), Machine::examine());
            report.extend(machine::of_host(&host));
            report.extend(machine::of_provider(&machine, &[]));
        }
        Ok(report)
    }

    fn target(&self, data_dir: Option<PathBuf>) -> anyhow::Result<Option<Target>> {
        let (url, authority, pinned) = match (&self.gateway, data_dir.as_deref().and_then(listeners::read)) {
            (Some(url), _) => (url.clone(), None, None),
            (None, Some(note)) => {
                (format!("https://{}", note.https).parse()?, note.authority, note.certificate)
            }
            (None, None) => return Ok(None),
        };
        let is_local = self.gateway.is_none();
        let options =
            GatewayOptions { url, ca: self.ca.clone().or(authority), data_dir, insecure: self.insecure };
        Ok(Some(Target { options, pinned, is_local }))
    }
}

fn url(text: &str) -> anyhow::Result<Uri> {
    const FORM: &str = "write https://HOST:PORT or http://HOST:PORT, such as https://127.0.0.1:8443";
    let url: Uri = text.parse().map_err(|_| anyhow::anyhow!(FORM))?;
    ensure!(names_a_server(&url) && matches!(url.scheme_str(), Some("http" | "https")), FORM);
    Ok(url)
}

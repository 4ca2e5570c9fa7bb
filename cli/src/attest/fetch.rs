//! `qfaas attest fetch`: a first report from a running worker, to draft a policy from.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use qfaas_api::credentials::{Credentials, Identity};
use qfaas_api::link::LinkSettings;
use qfaas_attestation::{Evidence, Report, Verifier};
use qfaas_gateway::REPORT_LIMIT;
use qfaas_provider::DataFolder;
use qfaas_transport::{Keyring, Proof, Provisional, socket};
use serde_json::json;

use crate::flags::read_authority;
use crate::flags::values::address;
use crate::{files, output, runtime};

/// Long enough for a guest whose clock is ahead. The key never leaves this process.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas attest fetch 10.0.0.7:8444 -o report.json")]
pub struct Options {
    /// Where the worker listens. A gateway that refuses a worker logs this
    #[arg(value_name = "ADDRESS", value_parser = address)]
    worker: SocketAddr,

    /// Where to save the report
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The folder with the authority that the worker trusts [default: ~/.local/state/qfaas]
    #[arg(long, env = "QFAAS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// That authority's PEM certificate, if it is not the data folder's
    #[arg(long, env = "QFAAS_CA_CERT", requires = "ca_key", value_name = "FILE")]
    ca_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "QFAAS_CA_KEY", requires = "ca_cert", value_name = "FILE")]
    ca_key: Option<PathBuf>,

    /// For a worker that runs with --post-quantum
    #[arg(long, env = "QFAAS_POST_QUANTUM", value_parser = clap::builder::BoolishValueParser::new())]
    post_quantum: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let keyring = Keyring::new(&self.credentials()?)?;
        let settings = LinkSettings { post_quantum: self.post_quantum, ..LinkSettings::default() };
        let asked = Provisional::only_ask(socket::reachable(self.worker), &keyring, settings, REPORT_LIMIT);
        let Proof { evidence, claims, report_data } = runtime::run(asked)?.with_context(|| {
            format!(
                "no report from {}, which must be a confidential worker that trusts this authority",
                self.worker
            )
        })?;
        let evidence: Evidence = serde_json::from_slice(&evidence).context("its evidence is unreadable")?;
        let report = Report::parse(&evidence.report).context("its evidence is no SEV-SNP report")?;
        ensure!(
            *report.report_data() == report_data,
            "its report was not made for this connection, so something relays or replays it. Nothing is saved"
        );

        let mut saved = serde_json::to_value(&evidence)?;
        saved["function"] = claims.function.to_string().into();
        saved["confined"] = claims.unisolated.is_none().into();
        let file = self.output.display();
        std::fs::write(&self.output, format!("{saved:#}\n"))
            .with_context(|| format!("cannot write {file}"))?;
        let quoted = shlex::try_quote(&file.to_string())?.into_owned();
        let simulated = Verifier::default().inspect(&evidence, Timestamp::now())?.is_simulated();
        if self.json {
            let saved =
                json!({"file": file.to_string(), "function": claims.function, "simulated": simulated});
            return output::json(&saved).map(|()| ExitCode::SUCCESS);
        }
        let (kind, flag) = if simulated { ("simulated report", " --simulated") } else { ("report", "") };
        output::line(format_args!(
            "Saved a {kind} of function {function} in {file}. No policy has been applied to it.\n\
             Next: qfaas attest draft --report {quoted} --function {function}{flag}",
            function = claims.function,
        ))?;
        Ok(ExitCode::SUCCESS)
    }

    /// A worker answers gateways alone.
    fn credentials(&self) -> anyhow::Result<Credentials> {
        let authority = match read_authority(self.ca_cert.as_deref(), self.ca_key.as_deref())? {
            Some(own) => own,
            None => {
                let folder = files::data_dir(self.data_dir.as_deref()).context("pass --data-dir")?;
                DataFolder::read_authority(&folder)?.with_context(|| {
                    format!(
                        "{} has no authority: pass --data-dir, or --ca-cert and --ca-key",
                        folder.display()
                    )
                })?
            }
        };
        Ok(authority.credentials(&Identity::Gateway, CERTIFICATE_LIFETIME)?)
    }
}

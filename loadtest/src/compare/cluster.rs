//! One `qfaas up`, set up as one variant.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use qfaas_transport::Authority;
use serde::Deserialize;

use super::stack::{self, Environment};
use super::variant::Variant;
use super::{Connections, Experiment, Plan};
use crate::client::Endpoint;
use crate::line::{GATEWAY_ADDRESS, Line, WORKER_ADDRESS};
use crate::process::{Owned, Scratch};

/// Any other `QFAAS_*` variable could move a port or change what a variant means.
const PASSED_VARIABLES: [&str; 3] = ["QFAAS_THREADS", "QFAAS_POST_QUANTUM", "QFAAS_LOG"];

const READY_FILE: &str = "ready.json";
const LOG_FILE: &str = "log";
const DATA_FOLDER: &str = "data";
const LOG_LINES_SHOWN: usize = 15;
const START_PATIENCE: Duration = Duration::from_secs(120);
const START_POLL_INTERVAL: Duration = Duration::from_millis(20);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn passed_environment() -> Environment {
    PASSED_VARIABLES.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?))).collect()
}

pub struct Cluster {
    pub variant: Variant,
    folder: PathBuf,
    process: Owned,
}

impl Cluster {
    /// The gateway starts in the calling thread's network namespace, its workers across the line.
    pub fn start(
        plan: &Plan,
        variant: Variant,
        line: Option<&Line>,
        scratch: &Scratch,
    ) -> anyhow::Result<Self> {
        let folder = scratch.path().join(variant.to_string());
        fs::create_dir(&folder)?;
        let gateway_address = if line.is_some() { GATEWAY_ADDRESS } else { Ipv4Addr::LOCALHOST };

        let mut up = Command::new(std::env::current_exe().context("cannot find the qfaas program")?);
        up.args(["up", "--data-dir", DATA_FOLDER, "--ready-file", READY_FILE, "--listen", "127.0.0.1:0"]);
        up.args(["--worker-listen", &format!("{gateway_address}:0")]);
        up.args(["--metrics-listen", "127.0.0.1:0", "--dashboard-listen", "127.0.0.1:0"]);
        up.args(["--transport", &variant.transport.to_string()]);
        if variant.connections == Connections::Fresh && plan.experiment == Experiment::Transports {
            up.args(["--keepalive", "0s"]);
        }
        if let Some(line) = line {
            up.args(["--worker-host", &WORKER_ADDRESS.to_string(), "--worker-netns"])
                .arg(line.worker_namespace());
        }
        let mut environment = Environment::new();
        if variant.uses_requests {
            environment = open_https_to_workers(&mut up, &folder, gateway_address)?;
        } else {
            up.args(["--tls-listen", "127.0.0.1:0"]);
        }
        if plan.experiment != Experiment::FirstCall {
            let longest = plan.chains.iter().copied().max().unwrap_or(1);
            stack::write(&folder, plan.functions, longest, &environment)?;
            up.args(["-f", stack::FILE]);
        }

        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"QFAAS_"))
        {
            up.env_remove(name);
        }
        // Whatever it makes goes where it is sure to be removed.
        up.envs(passed_environment()).env("TMPDIR", scratch.path());
        let log = File::create(folder.join(LOG_FILE))?;
        up.current_dir(&folder).stdin(scratch.lifeline()?).stdout(log.try_clone()?).stderr(log);
        Ok(Self { variant, process: Owned::spawn(&mut up)?, folder })
    }

    /// Waits for every function, and gives the gateway's plain listener.
    pub async fn ready(&mut self) -> anyhow::Result<Endpoint> {
        #[derive(Deserialize)]
        struct Addresses {
            http: SocketAddr,
        }
        let deadline = Instant::now() + START_PATIENCE;
        loop {
            if let Ok(text) = fs::read(self.folder.join(READY_FILE)) {
                return Endpoint::plain(serde_json::from_slice::<Addresses>(&text)?.http);
            }
            self.check_alive()?;
            if Instant::now() > deadline {
                return Err(self.trouble(format_args!("was not ready within {START_PATIENCE:?}")));
            }
            tokio::time::sleep(START_POLL_INTERVAL).await;
        }
    }

    pub fn check_alive(&mut self) -> anyhow::Result<()> {
        self.process
            .exit_status()
            .map_or(Ok(()), |status| Err(self.trouble(format_args!("ended ({status})"))))
    }

    /// `user:password` for its API.
    pub fn credentials(&self) -> std::io::Result<String> {
        let read =
            |part| fs::read_to_string(self.folder.join(DATA_FOLDER).join(format!("basic-auth-{part}")));
        Ok(format!("{}:{}", read("user")?.trim(), read("password")?.trim()))
    }

    /// An error that carries the end of the log, which is about to be removed.
    pub fn trouble(&self, what: impl std::fmt::Display) -> anyhow::Error {
        let log = fs::read(self.folder.join(LOG_FILE)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines = Vec::from_iter(log.lines());
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n  ");
        anyhow!("the {} gateway {what}. Its log ends:\n  {tail}", self.variant)
    }
}

/// Gives the public listener an address that workers reach, and a certificate for that address.
/// Returns what tells the functions of both.
fn open_https_to_workers(up: &mut Command, folder: &Path, address: Ipv4Addr) -> anyhow::Result<Environment> {
    // The functions must know the port before the gateway starts.
    let listen = TcpListener::bind((address, 0))?.local_addr()?;
    let authority = Authority::generate()?;
    let issued = authority.issue_public(&[address.to_string()], CERTIFICATE_LIFETIME)?;
    let ca_file = folder.join("public-ca.pem");
    fs::write(&ca_file, authority.certificate_pem())?;
    fs::write(folder.join("public.pem"), issued.certificate_pem)?;
    fs::write(folder.join("public.key"), issued.private_key_pem.0)?;
    up.args(["--tls-listen", &listen.to_string(), "--tls-cert", "public.pem", "--tls-key", "public.key"]);
    let environment = [
        ("CHAIN_GATEWAY", format!("https://{listen}")),
        ("CHAIN_CA_FILE", ca_file.display().to_string()),
        ("no_proxy", "*".to_owned()),
    ];
    Ok(environment.map(|(name, value)| (name.to_owned(), value)).into())
}

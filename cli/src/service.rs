//! What the commands that serve have in common: the runtime, the signals and the ready file.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use qfaas_gateway::Addresses;
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{runtime, terminal};

/// `name` is the service's in traces.
pub fn run(name: &'static str, serve: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<ExitCode> {
    qfaas_provider::raise_descriptor_limit();
    let _tracing = qfaas_telemetry::start(name);
    runtime::run(serve)?.map(|()| ExitCode::SUCCESS)
}

pub struct Interrupts {
    interrupt: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn new() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self { interrupt: listen(SignalKind::interrupt())?, terminate: listen(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    /// Follows the first signal. A second one ends the wait.
    pub async fn drain(&mut self, open_calls: impl Future<Output = ()>) -> anyhow::Result<()> {
        terminal::say("Stopping once the open calls are answered. Ctrl-C again stops at once.");
        tokio::select! {
            () = open_calls => Ok(()),
            () = self.next() => Err(anyhow!("stopped without waiting for the open calls")),
        }
    }
}

pub fn listeners(addresses: &Addresses) -> Value {
    let Addresses { http, https, worker, metrics, dashboard } = addresses;
    json!({"http": http, "https": https, "worker": worker, "metrics": metrics, "dashboard": dashboard})
}

pub fn write_ready_file(file: Option<&Path>, listeners: &Value) -> anyhow::Result<()> {
    let Some(file) = file else { return Ok(()) };
    // Whoever waits for the file may read the output next.
    terminal::flush();
    qfaas_provider::write_atomically(file, &listeners.to_string(), 0o644)
        .with_context(|| format!("cannot write --ready-file {}", file.display()))
}

//! Where workers run. Above this interface, nothing knows what a worker is made of.
//!
//! Errors are sentences for the operator, and become the function's problem.

pub mod attached;
pub mod availability;
mod bundle;
#[cfg_attr(not(target_os = "linux"), path = "no_container.rs")]
pub mod container;
pub mod container_options;
pub mod dispatch;
mod environment;
pub mod host;
pub mod os;
mod otel;
mod pacing;
mod process;
mod runtime_dir;
#[cfg_attr(not(target_os = "linux"), path = "no_sandbox.rs")]
mod sandbox;
mod session;
mod source;
pub mod usage;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use qfaas_api::definition::Definition;
use qfaas_api::isolation::Levels;
use qfaas_api::scaling::Usage;
use qfaas_api::settings::Settings;
use tokio::io::AsyncRead;
use tokio::net::UnixStream;

pub use self::pacing::Turn;
use crate::rollout::Shape;

pub trait Backend {
    fn levels(&self) -> Levels;

    /// Decides how to run a revision. An error means that it never can. The folder `secrets` holds a
    /// file for each of its secrets, and the files are replaced while it runs.
    fn prepare(
        &self,
        definition: &Definition,
        revision: u64,
        settings: &Settings,
        secrets: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String>;

    /// Only these revisions are stored now, each after its function's `name.namespace`.
    fn keep_only(&self, stored: &mut dyn Iterator<Item = (String, u64)>);
}

/// Starts the workers of one revision.
pub trait Launcher {
    /// Gets whatever the function lacks, then starts a handler. An error is worth another try, and
    /// dropping the future leaves nothing running.
    fn launch(&self, serial: u64) -> LocalBoxFuture<'_, Result<Instance, String>>;

    /// The revision's settings with those of its image, once it has one.
    fn settings(&self) -> Option<&Settings> {
        None
    }

    /// What a start is waiting for, such as a pull.
    fn activity(&self) -> Option<String> {
        None
    }
}

/// A handler that waits for its first message.
pub struct Instance {
    pub process: Box<dyn Process>,
    pub control: UnixStream,
    /// All that the handler and its function write.
    pub output: Box<dyn AsyncRead + Unpin>,
    pub site: Site,
    pub turn: Turn,
}

/// Its surroundings, as the handler sees them.
pub struct Site {
    pub listen: SocketAddr,
    pub runtime_dir: PathBuf,
    /// The digest of what it was started to run, which a confidential one must claim.
    pub configuration: String,
    /// `None` if it shares the provider's network.
    pub passage: Option<Passage>,
}

/// The ways into and out of a network of a worker's own.
pub struct Passage {
    /// Where gateways call it.
    pub address: SocketAddr,
    /// Opens the way to a gateway, and gives the address that the handler must dial.
    pub to_gateway: Box<dyn Fn(SocketAddr) -> Result<SocketAddr, String>>,
}

/// Reads what a worker has used, on any thread.
pub type Probe = Arc<dyn Fn() -> Usage + Send + Sync>;

/// A handler and all that it has started. Dropping it kills them and removes what they used.
pub trait Process {
    /// Asks the handler to drain and exit.
    fn terminate(&self);

    fn kill(&self);

    fn probe(&self) -> Probe;

    /// Resolves, as often as it is called, once the handler has exited and the rest is killed.
    /// The text reads like "exited with status 3".
    fn exited(&self) -> LocalBoxFuture<'_, String>;

    /// In bytes.
    fn memory_limit(&self) -> Option<u64> {
        None
    }

    /// How many of its processes have been killed for memory.
    fn memory_kills(&self) -> u64 {
        0
    }
}

/// In bytes.
#[cfg(target_os = "linux")]
fn memory_limit(limits: &qfaas_api::openfaas::Resources) -> Result<Option<u64>, String> {
    match limits.memory_bytes()? {
        Some(bytes) if bytes < 1 << 20 => {
            Err(format!("limits.memory: nothing runs in {bytes} bytes: write a unit, as in 128Mi"))
        }
        limit => Ok(limit),
    }
}

pub fn killed_for_memory(limit: Option<u64>) -> String {
    match limit {
        Some(bytes) => format!("killed for memory, at its limit of {} MiB: raise limits.memory", bytes >> 20),
        None => "killed for memory, of which this machine has run out: set limits.memory".to_owned(),
    }
}

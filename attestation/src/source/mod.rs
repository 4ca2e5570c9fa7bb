//! Where a guest gets its reports. Each way blocks, for seconds if the host throttles it.

mod agent;
mod configfs;
mod device;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use crate::{Evidence, Malformed, Simulator};

pub const DEFAULT_AGENT: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8006));
pub const DEFAULT_TSM_DIR: &str = "/sys/kernel/config/tsm/report";
pub const DEFAULT_DEVICE: &str = "/dev/sev-guest";

/// One that fails has failed: no other is tried in its place.
pub enum Source {
    /// The REST endpoint of the Confidential Containers attestation agent.
    Agent(SocketAddr),
    /// configfs-tsm's folder for reports.
    Configfs(PathBuf),
    Device(PathBuf),
    Simulated(Box<Simulator>),
}

#[derive(Debug, thiserror::Error)]
#[error("{origin} gave no report: {cause}")]
pub struct SourceError {
    origin: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("{0}")]
    Other(String),
}

impl Source {
    pub fn evidence(&self, report_data: &[u8; 64]) -> Result<Evidence, SourceError> {
        let outcome = match self {
            Self::Agent(address) => agent::evidence(*address, report_data),
            Self::Configfs(folder) => configfs::evidence(folder, report_data),
            Self::Device(path) => device::evidence(path, report_data),
            Self::Simulated(simulator) => {
                simulator.attest(report_data).map_err(|error| Cause::Other(error.to_string()))
            }
        };
        outcome.map_err(|cause| SourceError { origin: self.origin(), cause })
    }

    fn origin(&self) -> String {
        match self {
            Self::Agent(address) => format!("the attestation agent at {address}"),
            Self::Configfs(folder) => format!("configfs-tsm at {}", folder.display()),
            Self::Device(path) => format!("the device {}", path.display()),
            Self::Simulated(_) => "the simulated attester".to_owned(),
        }
    }
}

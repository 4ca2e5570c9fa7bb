//! A network with a chosen delay, loss and MTU: two network namespaces, each with a TUN device,
//! and a thread that carries IP packets between them. Handshakes pay the delay like all else.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub use self::linux::{Line, obtain_rights};
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::{Line, obtain_rights};

// From the range set aside for benchmarks. They exist only inside the line's namespaces.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const WORKER_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);

#[derive(Clone, Copy, Debug)]
pub struct LineSettings {
    pub rtt: Duration,
    /// The chance, from 0 to 1, that a packet is lost, in each direction.
    pub loss: f64,
    pub mtu: u16,
    pub seed: u64,
}

/// How well a line kept to its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineReport {
    pub rtt_ms: f64,
    /// The median of UDP echoes just after calibration.
    pub calibrated_rtt_ms: f64,
    /// The median of one echo before each turn of the comparison.
    pub measured_rtt_ms: Option<f64>,
    pub mtu: u16,
    pub offloads: bool,
    pub realtime: bool,
    /// How long after their time packets left. Calibration takes the usual part out of the delay.
    pub lateness_p50_ms: Option<f64>,
    pub lateness_p99_ms: Option<f64>,
    /// With offloads, a batch of packets counts as one.
    pub forwarded: u64,
    pub lost: u64,
    /// Dropped for lack of room, which is the line's own fault.
    pub overflowed: u64,
    /// Of one core.
    pub cpu_share: f64,
}

//! What the Kubernetes back end and the handlers in a function's pod agree on.

use std::net::SocketAddr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::credentials::{Credentials, SymmetricKey};
use crate::link::LinkSettings;

/// Calls from gateways, on UDP and TCP.
pub const WORKER_PORT: u16 = 8444;
/// Probes and metrics.
pub const STATUS_PORT: u16 = 8445;
/// `QFAAS_GATEWAY_URL`, on loopback.
pub const OUTGOING_PORT: u16 = 8446;

/// Copies the handler and the libraries from the handler's image to [`TOOLS_DIR`].
pub const INSTALL_FLAG: &str = "--pod-install";
/// Serves in front of the function's container.
pub const SERVE_FLAG: &str = "--pod-serve";
/// Exits once the handler in front has, so that the function is stopped after its last call.
pub const AWAIT_FLAG: &str = "--pod-await";

pub const TOOLS_DIR: &str = "/var/qfaas/tools";
pub const HANDLER_FILE: &str = "qfaas-handler";
/// Each holds a package `qfaas`, both in the root of the handler's image and in [`TOOLS_DIR`].
pub const PYTHON_DIR: &str = "python";
pub const NODE_DIR: &str = "node_modules";
/// For the socket of the function's own calls.
pub const RUN_DIR: &str = "/var/qfaas/run";
pub const SOCKET_FILE: &str = "gateway.sock";
/// Only the handler's container has these two.
pub const KEYS_DIR: &str = "/var/qfaas/keys";
pub const STATE_DIR: &str = "/var/qfaas/state";
/// Holds [`PodKeys`].
pub const KEYS_FILE: &str = "keys.json";

pub const UID_VARIABLE: &str = "QFAAS_POD_UID";
/// The port on which the function's container serves.
pub const FUNCTION_PORT_VARIABLE: &str = "QFAAS_POD_FUNCTION_PORT";
pub const READY_PATH_VARIABLE: &str = "QFAAS_POD_READY_PATH";
pub const HEALTH_PATH_VARIABLE: &str = "QFAAS_POD_HEALTH_PATH";
/// The value of [`FRONTED_VARIABLE`](crate::watchdog::FRONTED_VARIABLE) in the function's container.
pub const IN_POD: &str = "pod";

/// On a gateway's worker listener. The answer's body stays open for as long as the gateway wants calls.
pub const BEACON_PATH: &str = "/qfaas/v1/beacon";
/// On that answer: the gateway's own address, which no load balancer shares out.
pub const BEACON_HEADER: &str = "x-qfaas-gateway";

/// What all the pods of one revision get.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodKeys {
    /// Its [version](crate::protocol).
    pub protocol: u32,
    /// Without a ticket key.
    pub credentials: Credentials,
    pub expires: SystemTime,
    /// Each pod's ticket key is derived from this and its UID.
    pub ticket_secret: SymmetricKey,
    pub link: LinkSettings,
    /// The Service in front of the gateways' worker listeners.
    pub gateways: SocketAddr,
}

//! The variables that set up a confidential worker's handler.

use std::net::IpAddr;

use crate::upstream::UpstreamUrl;

/// Where reports come from. It has no default, so nothing is simulated, or probed, unasked.
pub const ATTESTER: &str = "QFAAS_ATTESTER";
pub const AGENT_ADDRESS: &str = "QFAAS_AGENT_ADDRESS";
pub const TSM_DIR: &str = "QFAAS_TSM_DIR";
pub const SEV_DEVICE: &str = "QFAAS_SEV_DEVICE";
pub const SIMULATED_MEASUREMENT: &str = "QFAAS_SIMULATED_MEASUREMENT";
pub const SIMULATED_HOST_DATA: &str = "QFAAS_SIMULATED_HOST_DATA";
pub const FUNCTION_USER: &str = "QFAAS_FUNCTION_USER";
pub const SECRETS_DIR: &str = "QFAAS_SECRETS_DIR";

// These stand in for the start message, where no provider sends one.

/// The authority's certificate: PEM, in base64.
pub const AUTHORITY: &str = "QFAAS_AUTHORITY";
pub const FUNCTION: &str = "QFAAS_FUNCTION";
pub const WORKER_LISTEN: &str = "QFAAS_WORKER_LISTEN";
pub const GATEWAY_ADDRESS: &str = "QFAAS_GATEWAY_ADDRESS";
/// In place of that: a load balancer in front of several gateways.
pub const GATEWAY_SERVICE: &str = "QFAAS_GATEWAY_SERVICE";
pub const TRANSPORT: &str = "QFAAS_TRANSPORT";
pub const POST_QUANTUM: &str = "QFAAS_POST_QUANTUM";

/// What a handler without a provider claims. A revision in its environment would change its `host_data`.
pub const UNKNOWN_REVISION: u64 = 0;

/// Shared memory: the one place outside a disk that every Linux host and container has.
pub const MEMORY_FOLDER: &str = "/dev/shm";

/// The variables for which [`leak`] can have an answer.
pub const RISKY: [&str; 5] =
    ["SSLKEYLOGFILE", "write_debug", "debug_headers", "upstream_url", "http_upstream_url"];

/// How this variable would let calls or keys out of a guest, if it would.
pub fn leak(name: &str, value: &str) -> Option<&'static str> {
    let is_off = || ["false", "f", "0", "no", "off"].iter().any(|off| value.trim().eq_ignore_ascii_case(off));
    let stays_inside = || {
        let host = value.trim().parse::<UpstreamUrl>().map(|url| url.host.parse::<IpAddr>());
        matches!(host, Ok(Ok(address)) if address.is_loopback() || address.is_unspecified())
    };
    match name {
        _ if value.trim().is_empty() => None,
        "SSLKEYLOGFILE" => Some("it would write out TLS keys: remove it"),
        "write_debug" | "debug_headers" if !is_off() => Some("it would copy calls into the log: remove it"),
        "upstream_url" | "http_upstream_url" if !stays_inside() => {
            Some("calls go there in plain text, and the host decides what a name means: use 127.0.0.1")
        }
        _ => None,
    }
}

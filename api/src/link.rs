//! How gateways and workers reach each other.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// HTTP/3 with 0-RTT and mutual TLS. Falls back to `Tls` where UDP is blocked.
    #[default]
    Quic,
    /// HTTP/2 on TLS 1.3, with the same identities.
    Tls,
    /// HTTP/1.1 in plain text, with no identities.
    Tcp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quic => "quic",
            Self::Tls => "tls",
            Self::Tcp => "tcp",
        })
    }
}

impl FromStr for Transport {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "quic" => Ok(Self::Quic),
            "tls" => Ok(Self::Tls),
            "tcp" => Ok(Self::Tcp),
            _ => Err(format!("{text:?} is not a transport: use quic, tls or tcp")),
        }
    }
}

/// The settings that a gateway and its workers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkSettings {
    pub transport: Transport,
    /// How long an idle connection is kept. Zero makes a new connection for each call.
    pub keepalive: Duration,
    /// Offer the hybrid X25519MLKEM768 key exchange, which costs more CPU per connection.
    pub post_quantum: bool,
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self { transport: Transport::Quic, keepalive: Duration::from_secs(90), post_quantum: false }
    }
}

//! What a gateway and a provider that run apart tell each other, always inside TLS. The gateway posts a
//! [`Hello`] to [`WATCH_PATH`], and the answer is an endless series of [`Update`]s, one JSON object a line.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::confidential::Outcome;
use crate::credentials::{Credentials, Secret};
use crate::function::FunctionId;
use crate::link::Transport;
use crate::provider::FunctionState;

/// The name in a provider's certificate, wherever it runs. The authority signs it for nobody else.
pub const PROVIDER_NAME: &str = "provider.qfaas.internal";

/// Apart from `/system/`, so that no gateway relays these routes to its own clients.
pub const PREFIX: &str = "/qfaas/";
/// The number changes when older peers could not understand the messages.
pub const WATCH_PATH: &str = "/qfaas/v1/watch";
/// Takes the `worker_listener` of a [`Hello`], at each [`HEARTBEAT`]. A frozen gateway's kernel would keep
/// its watch open.
pub const ALIVE_PATH: &str = "/qfaas/v1/alive";
/// Takes a [`FunctionId`], and starts that function if it has no replicas.
pub const WAKE_PATH: &str = "/qfaas/v1/wake";
/// Takes a [`Report`](crate::scaling::Report).
pub const LOADS_PATH: &str = "/qfaas/v1/loads";
/// Gives each function's [`Usage`](crate::scaling::Usage).
pub const USAGE_PATH: &str = "/qfaas/v1/usage";
/// Takes a [`GuestName`], and gives that worker's secrets.
pub const PROVISION_PATH: &str = "/qfaas/v1/provision";
/// Takes a [`Verdict`].
pub const ATTESTED_PATH: &str = "/qfaas/v1/attested";

/// On a provider's answers: its version. It tells qfaas from a stock provider, and proves nothing.
pub const PROVIDER_HEADER: &str = "x-qfaas-provider";
/// On a provider's answers inside TLS: the [`Position`] that includes what the request changed.
pub const POSITION_HEADER: &str = "x-qfaas-position";

/// A provider sends an update at least this often, so that silence means a broken path.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// Either side ends a watch that has been silent for this long.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// Where workers reach this gateway. An unspecified address stands for the one that it calls from.
    pub worker_listener: SocketAddr,
    pub transport: Transport,
    pub post_quantum: bool,
    /// The names and addresses for the certificate of its HTTPS listener. None if it has its own.
    pub hosts: Vec<String>,
}

/// What has changed since the last update. The first of a watch has every function, and the keys.
#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    pub position: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<GatewayKeys>,
    /// A replica with an unspecified address is on the provider's host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<FunctionState>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<FunctionId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayKeys {
    /// Towards workers.
    pub credentials: Credentials,
    /// The certificate and key for HTTPS, as PEM, if the gateway named any hosts.
    pub https: Option<(String, Secret<String>)>,
}

/// One confidential worker.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuestName {
    /// That of the [`Position`] at which it was listed.
    pub run: u64,
    pub id: FunctionId,
    pub serial: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub guest: GuestName,
    /// As in the gateway's [`Hello`].
    pub worker_listener: SocketAddr,
    pub outcome: Outcome,
}

/// How far a provider's history has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Random, and new at each start of the provider. Changes and replicas are counted within one run.
    pub run: u64,
    pub change: u64,
}

impl Position {
    pub fn includes(self, other: Self) -> bool {
        self.run == other.run && self.change >= other.change
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.run, self.change)
    }
}

impl FromStr for Position {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (run, change) = text.split_once('.').unwrap_or_default();
        Ok(Self { run: run.parse()?, change: change.parse()? })
    }
}

//! What a provider and a handler tell each other: one JSON object a line, on a socket that the
//! handler inherits and function code never sees. When the socket closes, the provider is gone.
//! Each line names its [version](crate::protocol).

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::credentials::Credentials;
use crate::function::FunctionId;
use crate::link::LinkSettings;

/// The handler's flag that names the control socket's descriptor.
pub const CONTROL_FD_FLAG: &str = "--control-fd";

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToHandler {
    /// The first message.
    Start(Start),
    /// The first message to a confidential worker.
    StartGuest(GuestStart),
    /// Replaces credentials that are near their end.
    Renew(Credentials),
    /// The function's outgoing calls go to this gateway from now on.
    Gateway {
        address: SocketAddr,
    },
    Ping,
    /// Of a later release. It is ignored.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub credentials: Credentials,
    pub link: LinkSettings,
    /// Where to take calls, on UDP and TCP. Port 0 takes a free one.
    pub listen: SocketAddr,
    /// The gateway's worker listener, for the function's outgoing calls. `None` until one has joined.
    pub gateway: Option<SocketAddr>,
    /// A private folder with a short path, for this worker's Unix sockets.
    pub runtime_dir: PathBuf,
}

/// Like [`Start`], but with nothing secret: the handler makes its own keys.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuestStart {
    pub authority_pem: String,
    pub id: FunctionId,
    pub revision: u64,
    pub link: LinkSettings,
    pub listen: SocketAddr,
    pub gateway: Option<SocketAddr>,
    /// In memory, since it also gets the secrets. Other users may pass through the folders above it.
    pub runtime_dir: PathBuf,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromHandler {
    /// A confidential worker can be attested at `address`. Its function has not started.
    Listening {
        address: SocketAddr,
    },
    /// The function listens, and calls to `address` reach it.
    Ready {
        address: SocketAddr,
    },
    /// Its readiness probe fails. Another `Ready` may follow.
    Unready,
    /// It takes no more calls, and exits once the open ones are done. With no `fault`, it was told to.
    Stopping {
        fault: Option<String>,
    },
    Pong,
    /// The credentials of the last `Renew` are in use.
    Renewed,
    /// The handler is about to exit. The reason reads like "the function exited with status 3".
    Failed {
        reason: String,
    },
    /// Of a later release. It is ignored.
    #[serde(other)]
    Unknown,
}

//! Who a process is, and the keys that prove it.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::function::FunctionId;

/// What a certificate says of its holder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    Gateway,
    /// A revision is never used twice, even for a function that was deleted and deployed again.
    Function {
        id: FunctionId,
        revision: u64,
    },
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gateway => f.write_str("the gateway"),
            Self::Function { id, revision } => write!(f, "function {id} (revision {revision})"),
        }
    }
}

/// Key material, which never shows in a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret<T>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

pub type SymmetricKey = Secret<[u8; 32]>;

/// All that one process needs to make and take calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    pub authority_pem: String,
    pub certificate_pem: String,
    pub private_key_pem: Secret<String>,
    /// Seals session tickets. It serves one process, or a copied flight could run in another.
    /// Without one, the process makes a random key that never leaves it.
    pub ticket_key: Option<SymmetricKey>,
    /// Outlives the process, so that its successor on the same address can end the old connections.
    pub reset_key: SymmetricKey,
}

/// What a gateway needs to mint the ticket for one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketGrant {
    pub key: SymmetricKey,
    /// When the worker's certificate expires. Resuming shows no certificate, so this stands in.
    pub expires: SystemTime,
}

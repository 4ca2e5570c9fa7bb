//! What a gateway asks of whoever runs the functions.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::confidential::{Guest, Outcome, Provision};
use crate::credentials::{Credentials, TicketGrant};
use crate::function::{FunctionId, Namespace};
use crate::json::BadInput;
use crate::policy::Policy;
use crate::scaling::{Report, ScalingStatus, Usage};
use crate::secret::SecretId;

/// Every function's `problem` once its provider stops.
pub const STOPPING: &str = "qfaas is stopping";

/// Runs functions. This is all that calls need of it; the rest is its HTTP API, `/system/*`.
pub trait Provider: Send + Sync {
    /// Gives a function that wants no replicas its `com.openfaas.scale.min`, and leaves any other
    /// alone. Watchers learn of the result. The future may be polled on any thread.
    fn wake(&self, id: FunctionId) -> BoxFuture<'_, Result<(), ProviderError>>;

    /// Tells the watcher of every present function, then of each change, in order.
    fn watch(&self, watcher: Arc<dyn Watcher>);

    /// Takes a gateway's loads, and scales the functions by those of all gateways.
    fn report(&self, report: Report) -> BoxFuture<'_, Result<(), ProviderError>>;

    /// Of each function, where that is known.
    fn usage(&self) -> BoxFuture<'_, Result<Vec<(FunctionId, Usage)>, ProviderError>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Why a function has its count, if the provider's own API can't say.
    fn scaling(&self, _: &FunctionId) -> Option<ScalingStatus> {
        None
    }

    /// Where workers reach this gateway, if they have to ask it through a load balancer.
    fn worker_address(&self) -> Option<SocketAddr> {
        None
    }

    /// The secrets for one of [`FunctionState::guests`], which the gateway has just attested.
    fn provision(&self, id: FunctionId, _serial: u64) -> BoxFuture<'_, Result<Provision, ProviderError>> {
        Box::pin(async { Err(ProviderError::NotFound(id)) })
    }

    /// Takes the outcome of each attestation of a guest.
    fn attested(&self, id: FunctionId, _serial: u64, _: Outcome) -> BoxFuture<'_, Result<(), ProviderError>> {
        Box::pin(async { Err(ProviderError::NotFound(id)) })
    }
}

/// Follows a provider's functions, so that a call never has to ask.
pub trait Watcher: Send + Sync {
    fn function_changed(&self, state: &FunctionState);

    /// The function is deleted, and its last worker has exited.
    fn function_removed(&self, id: &FunctionId);

    fn gateway_credentials_renewed(&self, credentials: &Credentials);

    /// Whether a function that scales by itself has work now, or had some since its last [`Report`].
    fn has_work(&self, _: &FunctionId) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionState {
    pub id: FunctionId,
    /// The workers that take new calls. One leaves this list before it is told to drain.
    pub replicas: Vec<Replica>,
    /// Workers that are ready and take no new calls. One may join `replicas` later, with its serial.
    #[serde(default)]
    pub spares: Vec<Replica>,
    /// How many replicas there should be. At zero, a call has to wake the function.
    pub replicas_wanted: u32,
    /// The revisions that have a running worker, whether starting, ready or draining. Only these
    /// may call other functions.
    pub live_revisions: Vec<u64>,
    /// Why the function cannot start, with its last log lines. While this is set and no replica is
    /// ready, callers get it as their error; otherwise they wait for a replica.
    pub problem: Option<String>,
    /// Set once the function is deleted, while its last workers drain: they may still make calls.
    pub deleted: bool,
    /// The only functions that may call it. `None` admits anyone.
    pub callers: Option<Vec<FunctionId>>,
    /// No hop that is not encrypted may carry its calls.
    pub confidential: bool,
    /// Its confidential workers, from when they listen until they exit. A gateway attests each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guests: Vec<Guest>,
    #[serde(default)]
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    /// Names one process, and is never used again.
    pub serial: u64,
    pub revision: u64,
    pub address: SocketAddr,
    /// Changes when the worker's credentials are renewed.
    pub ticket: Option<TicketGrant>,
    /// The function's `max_inflight`.
    pub max_inflight: Option<NonZeroUsize>,
    /// The function's `exec_timeout`. `None` is no limit.
    pub exec_timeout: Option<Duration>,
    /// It has a stock watchdog, so its calls go in plain text whatever the gateway's transport.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plain: bool,
}

/// Each message gives the cause and the remedy, in words for the operator.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("{0}")]
    Invalid(String),
    #[error("function {0} is not deployed")]
    NotFound(FunctionId),
    #[error("function {0} is already deployed: update it with PUT, or delete it first")]
    Exists(FunctionId),
    #[error("there is no secret {0}")]
    SecretNotFound(SecretId),
    #[error("there is already a secret {0}: update it with PUT, or delete it first")]
    SecretExists(SecretId),
    #[error("there is no namespace {0}")]
    NamespaceNotFound(Namespace),
    #[error("there is already a namespace {0}: update it with PUT")]
    NamespaceExists(Namespace),
    #[error("namespace {0} cannot be deleted: {1}")]
    NamespaceInUse(Namespace, String),
    /// It is stopping, or cannot be reached.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Internal(String),
}

impl From<BadInput> for ProviderError {
    fn from(error: BadInput) -> Self {
        Self::Invalid(error.to_string())
    }
}

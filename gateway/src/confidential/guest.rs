//! One confidential worker, as this gateway knows it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderValue};
use qfaas_api::confidential::{self, Attestation};
use qfaas_api::credentials::Identity;
use qfaas_api::function::FunctionId;
use qfaas_transport::{Acceptor, Peer, Record, headers, socket};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub(crate) struct Guest {
    pub peer: Arc<Peer>,
    pub(super) id: FunctionId,
    pub(super) told: confidential::Guest,
    pub(super) record: Arc<Record>,
    pub(super) secrets_version: watch::Sender<u64>,
    pub(super) gone: CancellationToken,
    /// A call got no answer from it.
    pub(super) doubted: Notify,
    /// A record is for one guest, whose measurement never changes.
    header: OnceLock<HeaderValue>,
}

impl Guest {
    pub(super) fn new(id: &FunctionId, told: &confidential::Guest, acceptor: &Acceptor) -> Arc<Self> {
        let record = Record::new(Identity::Function { id: id.clone(), revision: told.revision }, acceptor);
        Arc::new(Self {
            peer: Peer::guest(socket::reachable(told.address), Arc::clone(&record)),
            id: id.clone(),
            told: told.clone(),
            record,
            secrets_version: watch::Sender::new(told.secrets_version),
            gone: CancellationToken::new(),
            doubted: Notify::new(),
            header: OnceLock::new(),
        })
    }

    /// Has its keeper look whether it is still there. No provider may be watching its process.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    /// Has an answer say who gave it. Any other worker could have set the header itself.
    pub fn mark(guest: Option<&Self>, answer: &mut HeaderMap) {
        match guest.and_then(|guest| guest.header.get()) {
            Some(header) => answer.insert(headers::ATTESTATION, header.clone()),
            None => answer.remove(headers::ATTESTATION),
        };
    }

    pub(super) fn show(&self, attestation: &Attestation) {
        let text =
            format!("{}; measurement={}", evidence_kind(attestation.simulated), attestation.measurement);
        if let Ok(header) = HeaderValue::try_from(text) {
            self.header.get_or_init(|| header);
        }
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the worker of function {} at {}", self.id, self.told.address)
    }
}

pub(super) fn evidence_kind(simulated: bool) -> &'static str {
    if simulated { "simulated" } else { "sev-snp" }
}

//! The little that the gateway reads of a stock provider's FunctionStatus. Providers differ in the rest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use qfaas_api::function::FunctionId;
use qfaas_api::openfaas::FunctionSpec;
use qfaas_api::policy::Policy;
use qfaas_api::provider::{FunctionState, Replica};
use qfaas_api::settings::MIN_REPLICAS_LABEL;
use qfaas_api::{callers, confidential, duration};
use serde::Deserialize;

/// Calls need one stand-in. The others only show in the metrics.
const MAX_COUNTED: u32 = 10_000;

type Map = Option<BTreeMap<String, String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    pub name: String,
    #[serde(default)]
    pub replicas: u32,
    #[serde(default)]
    available_replicas: u32,
    labels: Map,
    annotations: Map,
    env_vars: Map,
}

impl Status {
    /// A function that was just scaled to zero may still count the replicas that are leaving.
    pub fn is_ready(&self) -> bool {
        self.replicas > 0 && self.available_replicas > 0
    }

    /// What a function at zero is scaled to.
    pub fn least_replicas(&self) -> u32 {
        let label = self.labels.as_ref().and_then(|labels| labels.get(MIN_REPLICAS_LABEL));
        label.and_then(|text| text.trim().parse().ok()).unwrap_or(1).max(1)
    }

    pub fn max_inflight(&self) -> Option<NonZeroUsize> {
        self.env_vars.as_ref()?.get("max_inflight")?.trim().parse().ok()
    }

    /// The provider stands in for each ready replica.
    pub fn state(&self, id: &FunctionId, provider: SocketAddr) -> FunctionState {
        let exec_timeout = self.env_vars.as_ref().and_then(|variables| variables.get("exec_timeout"));
        let stand_in = Replica {
            serial: 0,
            revision: 0,
            address: provider,
            ticket: None,
            max_inflight: None,
            exec_timeout: exec_timeout
                .and_then(|text| duration::parse(text).ok())
                .filter(|limit| !limit.is_zero()),
            plain: false,
        };
        // The directory keeps a replica as it first saw it, so one that differs needs another serial.
        let serial =
            std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (provider, stand_in.exec_timeout));
        let spec = FunctionSpec {
            labels: self.labels.clone().unwrap_or_default(),
            annotations: self.annotations.clone().unwrap_or_default(),
            ..FunctionSpec::default()
        };
        let ready = if self.is_ready() { self.available_replicas.min(MAX_COUNTED) } else { 0 };
        FunctionState {
            id: id.clone(),
            replicas: vec![Replica { serial, ..stand_in }; ready as usize],
            spares: Vec::new(),
            replicas_wanted: self.replicas,
            live_revisions: Vec::new(),
            problem: None,
            deleted: false,
            callers: callers::in_force(id, &spec),
            confidential: confidential::is_marked(&spec),
            guests: Vec::new(),
            policy: Policy::read(&spec).0,
        }
    }
}

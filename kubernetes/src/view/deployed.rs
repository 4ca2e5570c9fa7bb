//! A function's Deployment.

use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use qfaas_api::openfaas::FunctionSpec;
use qfaas_api::policy::Policy;
use qfaas_api::settings::Settings;
use serde_json::Value;

use crate::json::Json;
use crate::names;
use crate::objects::{self, template};
use crate::pace::Count;

const USUAL_START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Deployed {
    pub uid: String,
    pub generation: u64,
    pub created: Timestamp,
    pub spec: FunctionSpec,
    pub policy: Policy,
    pub max_inflight: Option<NonZeroUsize>,
    pub start_timeout: Duration,
    pub runtime_class: Option<String>,
    /// `None` if its pods have no handler.
    pub revision: Option<u64>,
    pub is_guest: bool,
    pub replicas: u32,
    pub count: Option<Count>,
    /// Every pod is of its present template, and ready.
    pub is_rolled_out: bool,
    /// Why no pod can be made.
    pub failure: Option<String>,
    pub asks_to_migrate: bool,
    pub secrets_version: u64,
}

impl Deployed {
    pub fn read(deployment: &Value) -> Self {
        let (spec, template, status) =
            (objects::read(deployment), template(deployment), &deployment["status"]);
        let (generation, replicas) =
            (&deployment["metadata"]["generation"], deployment["spec"]["replicas"].count());
        let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|field| status[field].count());
        let failure = status["conditions"].find("type", "ReplicaFailure");
        let number = |text: &str| text.parse().ok();
        Self {
            uid: deployment["metadata"]["uid"].text().to_owned(),
            generation: generation.as_u64().unwrap_or_default(),
            created: deployment["metadata"]["creationTimestamp"].time().unwrap_or_default(),
            policy: Policy::read(&spec).0,
            max_inflight: objects::limits(template).0,
            start_timeout: Settings::read(&spec).map_or(USUAL_START_TIMEOUT, |it| it.start_timeout),
            runtime_class: template["spec"]["runtimeClassName"].as_str().map(str::to_owned),
            revision: objects::revision(template),
            is_guest: template.annotation(names::CONFIGURATION).is_some(),
            replicas,
            count: Count::read(deployment),
            is_rolled_out: status["observedGeneration"] == *generation && counts == [replicas; 3],
            failure: (failure["status"] == "True")
                .then(|| format!("Kubernetes makes no pod for it: {}", failure["message"].text())),
            asks_to_migrate: deployment.annotation(names::MIGRATE).is_some(),
            secrets_version: deployment
                .annotation(names::SECRETS_VERSION)
                .and_then(number)
                .unwrap_or_default(),
            spec,
        }
    }
}

//! One function: what calls need to know of it, and what its status says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use jiff::Timestamp;
use qfaas_api::callers;
use qfaas_api::confidential::{self, Guest, Outcome};
use qfaas_api::credentials::TicketGrant;
use qfaas_api::function::FunctionId;
use qfaas_api::isolation::Isolation;
use qfaas_api::openfaas::{Condition, FunctionStatus};
use qfaas_api::pod::PodKeys;
use qfaas_api::provider::{FunctionState, Replica};
use qfaas_transport::pod_ticket_key;

use super::{Deployed, Worker};
use crate::RuntimeClasses;
use crate::pace::Pace;

#[derive(Default)]
pub struct Function {
    /// `None` once it is deleted, while its pods drain.
    pub deployed: Option<Deployed>,
    pub pace: Option<Pace>,
    /// By the pod's name.
    pub workers: BTreeMap<String, Worker>,
    /// By revision.
    pub keys: BTreeMap<u64, Keys>,
    /// What this gateway has made of each guest, by serial.
    pub outcomes: BTreeMap<u64, Outcome>,
}

/// A revision's Secret.
pub struct Keys {
    /// `None` if it can't be read.
    pub content: Option<PodKeys>,
    pub first_seen: Instant,
}

impl Function {
    pub fn is_gone(&self) -> bool {
        self.deployed.is_none() && self.workers.is_empty()
    }

    pub fn state(&self, id: &FunctionId, now: Timestamp) -> FunctionState {
        let deployed = self.deployed.as_ref();
        let serving = self.serving();
        let confidential = deployed.is_some_and(|it| confidential::is_marked(&it.spec));
        // Ordinary pods of an earlier revision may still drain, but no longer speak for a confidential function.
        let speakers = self.workers.values().filter(|worker| worker.guest.is_some() || !confidential);
        FunctionState {
            id: id.clone(),
            replicas: serving.iter().filter_map(|worker| self.replica(worker)).collect(),
            spares: Vec::new(),
            replicas_wanted: deployed.map_or(0, |it| it.replicas),
            live_revisions: Vec::from_iter(speakers.filter_map(|it| it.revision).collect::<BTreeSet<_>>()),
            problem: self.problem(id, now),
            deleted: deployed.is_none(),
            callers: deployed.and_then(|it| callers::in_force(id, &it.spec)),
            confidential: confidential || serving.iter().any(|worker| worker.guest.is_some()),
            guests: self.workers.values().filter_map(|worker| self.guest(worker)).collect(),
            policy: deployed.map(|it| it.policy.clone()).unwrap_or_default(),
        }
    }

    pub fn status(
        &self,
        id: &FunctionId,
        classes: &RuntimeClasses,
        now: Timestamp,
    ) -> Option<FunctionStatus> {
        let deployed = self.deployed.as_ref()?;
        let (serving, problem) = (self.serving(), self.problem(id, now));
        let has_outdated = serving.iter().any(|worker| worker.revision != deployed.revision);
        let condition = match (serving.is_empty(), has_outdated, problem.is_some()) {
            _ if deployed.replicas == 0 => Condition::Idle,
            (true, _, true) => Condition::Failing,
            (true, _, false) => Condition::Starting,
            (false, true, true) => Condition::UpdateFailed,
            (false, true, false) => Condition::Updating,
            (false, false, _) => Condition::Ready,
        };
        let attestations = self.outcomes.values().filter_map(|outcome| match outcome {
            Outcome::Attested(attestation) => Some(attestation),
            _ => None,
        });
        Some(FunctionStatus {
            name: id.name().to_owned(),
            spec: deployed.spec.clone(),
            invocation_count: 0.0,
            replicas: deployed.replicas.into(),
            available_replicas: serving.len() as u64,
            created_at: deployed.created,
            condition: Some(condition),
            problem,
            scaling: self.pace.as_ref().map(|pace| pace.scaler.status(0)),
            attestation: attestations.max_by_key(|it| &it.verified_at).cloned(),
            isolation: (deployed.runtime_class.as_ref())
                .map_or(Some(Isolation::Container), |class| classes.level_of(class)),
        })
    }

    /// A guest keeps the highest version that it has seen.
    pub fn secrets_version(&self) -> u64 {
        self.deployed.as_ref().map_or(0, |it| it.secrets_version)
    }

    fn serving(&self) -> Vec<&Worker> {
        let Some(deployed) = self.deployed.as_ref().filter(|it| it.replicas > 0) else { return Vec::new() };
        let mut serving: Vec<_> = self.workers.values().filter(|worker| worker.takes_calls()).collect();
        // Once the latest revision can carry the load, the others are about to be stopped.
        let latest = serving.iter().filter(|worker| worker.revision == deployed.revision).count();
        if deployed.revision.is_some() && !deployed.is_guest && latest >= deployed.replicas as usize {
            serving.retain(|worker| worker.revision == deployed.revision);
        }
        serving
    }

    fn replica(&self, worker: &Worker) -> Option<Replica> {
        let keys = worker.revision.and_then(|revision| self.keys.get(&revision)?.content.as_ref());
        let ticket = keys.filter(|_| !worker.has_restarted && worker.guest.is_none()).and_then(|keys| {
            let key = pod_ticket_key(&keys.ticket_secret, &worker.uid).ok()?;
            Some(TicketGrant { key, expires: keys.expires })
        });
        Some(Replica {
            serial: worker.serial,
            revision: worker.revision.unwrap_or_default(),
            address: worker.address?,
            ticket,
            max_inflight: worker.max_inflight,
            exec_timeout: worker.exec_timeout,
            plain: worker.revision.is_none(),
        })
    }

    fn guest(&self, worker: &Worker) -> Option<Guest> {
        Some(Guest {
            serial: worker.serial,
            revision: worker.revision?,
            address: worker.address?,
            configuration: worker.guest.as_ref()?.configuration.clone(),
            secrets_version: self.secrets_version(),
        })
    }

    /// Only the latest revision's pods count: the others are on their way out.
    fn problem(&self, id: &FunctionId, now: Timestamp) -> Option<String> {
        let deployed = self.deployed.as_ref().filter(|it| it.replicas > 0)?;
        let latest =
            || self.workers.iter().filter(|(_, it)| it.revision == deployed.revision && !it.is_leaving);
        let refusal = |worker: &Worker| match self.outcomes.get(&worker.serial)? {
            Outcome::Refused { cause } => Some(format!("its attestation failed: {cause}")),
            _ => None,
        };
        let lateness = |(name, worker): (&String, &Worker)| {
            let (limit, stage, namespace) = (deployed.start_timeout, &worker.stage, id.namespace());
            let due = worker.unready_since?.checked_add(limit).ok()?;
            (due < now).then(|| {
                format!(
                    "a pod is not ready after {limit:?}: {stage}. See `kubectl describe pod -n {namespace} {name}`, \
                     or raise the label {}",
                    qfaas_api::settings::START_TIMEOUT_LABEL
                )
            })
        };
        (latest().find_map(|(_, worker)| worker.trouble.clone().or_else(|| refusal(worker))))
            .or_else(|| deployed.failure.clone())
            .or_else(|| latest().find_map(lateness))
    }
}

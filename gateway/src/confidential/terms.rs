//! The policy in force, which follows its file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus::IntGauge;
use qfaas_api::confidential::LABEL;
use qfaas_api::function::FunctionId;
use qfaas_attestation::{Policy, PolicyError, Rules};
use tokio::time::sleep;

use super::judge::Judge;
use crate::WebClient;
use crate::directory::Directory;

/// Polling sees what file events miss: a mounted volume's swapped link, and network file systems.
const POLL: Duration = Duration::from_secs(1);
/// Half of a file could be a valid policy, and a weaker one. So a new text must stand this long.
const SETTLING: Duration = Duration::from_millis(200);
/// How often the log says that the file is still broken.
const REMINDER: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Terms {
    pub policy: Option<Arc<Policy>>,
    /// Rises with each certificate that is revoked.
    pub revocations: u64,
}

impl Terms {
    /// An edit for one function costs the others nothing.
    pub fn differ_for(&self, id: &FunctionId, other: &Self) -> bool {
        self.revocations != other.revocations || self.rules(id) != other.rules(id)
    }

    fn rules(&self, id: &FunctionId) -> Option<&Rules> {
        self.policy.as_ref()?.rules(id)
    }
}

pub struct PolicyFile {
    path: PathBuf,
    policy: Arc<Policy>,
}

impl PolicyFile {
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        Ok(Self { path: path.to_owned(), policy: Arc::new(Policy::load(path)?) })
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy)
    }

    pub(super) async fn follow(self, judge: &Judge, directory: &Directory) {
        warn_of_simulation(&self.policy);
        let in_force = directory.guests.meters.policy_in_force();
        in_force.set(1);
        tokio::join!(
            self.follow_text(judge, in_force),
            follow_revocations(judge),
            warn_of_unmarked(judge, directory)
        );
    }

    /// `in_force` says whether the policy is what the file says.
    async fn follow_text(&self, judge: &Judge, in_force: IntGauge) {
        let read = || std::fs::read_to_string(&self.path).map_err(|error| error.to_string());
        let (mut settled, mut complaint) = (None, None::<(String, Instant)>);
        loop {
            sleep(POLL).await;
            note_revocations(judge);
            let text = read();
            if settled.as_ref() != Some(&text) {
                sleep(SETTLING).await;
                if read() != text {
                    continue;
                }
            }
            // An unchanged text too, for the files that it names.
            let policy = match settled.insert(text) {
                Ok(text) => Policy::parse(text, &self.path).map_err(|error| error.to_string()),
                Err(cause) => Err(format!("{}: {cause}", self.path.display())),
            };
            in_force.set(policy.is_ok().into());
            complaint
                .take_if(|(cause, when)| policy.as_ref().err() != Some(cause) || when.elapsed() >= REMINDER);
            match policy {
                Ok(policy) => self.adopt(judge, policy),
                Err(_) if complaint.is_some() => {}
                Err(cause) => {
                    tracing::error!(
                        "the attestation policy is broken, so NO edit to it applies and the last sound one stays: {cause}"
                    );
                    complaint = Some((cause, Instant::now()));
                }
            }
        }
    }

    fn adopt(&self, judge: &Judge, policy: Policy) {
        if judge.terms.borrow().policy.as_deref() != Some(&policy) {
            tracing::info!("the attestation policy in {} has changed", self.path.display());
            warn_of_simulation(&policy);
            judge.terms.send_modify(|terms| terms.policy = Some(Arc::new(policy)));
        }
    }
}

/// Apart from the file's own loop, since a download may take seconds.
async fn follow_revocations(judge: &Judge) {
    loop {
        let policy = judge.terms.borrow().policy.clone().unwrap_or_default();
        judge.verifier.refresh(&policy, Timestamp::now(), &WebClient).await;
        note_revocations(judge);
        sleep(POLL).await;
    }
}

fn note_revocations(judge: &Judge) {
    let now = judge.verifier.revocation_generation();
    judge.terms.send_if_modified(|terms| std::mem::replace(&mut terms.revocations, now) != now);
}

/// Rules for a function that lacks the label mean that somebody believes it to be protected.
async fn warn_of_unmarked(judge: &Judge, directory: &Directory) {
    let is_unmarked = |id: &FunctionId| {
        let state = directory.find(&id.to_string()).map(|function| function.state.load_full());
        state.is_some_and(|state| !state.confidential && !state.deleted)
    };
    let mut warned = BTreeSet::new();
    loop {
        sleep(POLL).await;
        let policy = judge.terms.borrow().policy.clone().unwrap_or_default();
        let unmarked: BTreeSet<_> =
            policy.functions().map(|(id, _)| id.clone()).filter(is_unmarked).collect();
        for id in unmarked.difference(&warned) {
            tracing::warn!(
                "function {id} is served without attestation, though the policy has rules for it: \
                 give it the label {LABEL}=true"
            );
        }
        warned = unmarked;
    }
}

fn warn_of_simulation(policy: &Policy) {
    for (id, _) in policy.functions().filter(|(_, rules)| rules.is_simulated()) {
        tracing::warn!("the policy lets function {id} use simulated attestation, which protects nothing");
    }
}

//! The leader's chores: each revision's keys from its first pod to its last, migrations, and stale Leases.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::{StreamExt, stream};
use qfaas_api::function::FunctionId;
use qfaas_api::pod::PodKeys;
use qfaas_api::provider::ProviderError;
use tokio::time::sleep;

use super::CONCURRENT_WRITES;
use crate::cluster::Kind;
use crate::view::Function;
use crate::{Kubernetes, names};

const PERIOD: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// A deployment stores its keys before its Deployment. Any that go too soon are issued again.
const UNUSED_KEYS_STAY: Duration = Duration::from_secs(15);

enum Chore {
    /// With the keys that they replace, if the Secret is there.
    Issue(FunctionId, u64, Option<Option<Box<PodKeys>>>),
    Discard(FunctionId, u64),
    Migrate(FunctionId),
    Forget(String),
}

pub async fn keep_up(this: Arc<Kubernetes>) {
    loop {
        let outcomes = stream::iter(chores(&this)).map(|chore| carry_out(&this, chore));
        let outcomes: Vec<_> = outcomes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        let failure = outcomes.into_iter().find_map(Result::err);
        if let Some(error) = &failure {
            tracing::warn!("cannot keep the functions' objects up to date, and tries again: {error}");
        }
        sleep(if failure.is_some() { PAUSE_AFTER_FAILURE } else { PERIOD }).await;
    }
}

fn chores(this: &Kubernetes) -> Vec<Chore> {
    let (model, now) = (this.model.lock(), Instant::now());
    if !model.members.leads(now) {
        return Vec::new();
    }
    let mut chores: Vec<_> = model.members.dead(now).into_iter().map(Chore::Forget).collect();
    for (id, function) in model.served() {
        let in_use = revisions_with_keys(function);
        for revision in &in_use {
            let keys = function.keys.get(revision).map(|keys| keys.content.as_ref());
            // `kubectl rollout undo` brings back a revision whose keys are gone.
            let is_missing = keys.is_none() && function.deployed.is_some();
            if is_missing || keys.is_some_and(|keys| keys.is_none_or(|keys| is_due(this, keys))) {
                chores.push(Chore::Issue(id.clone(), *revision, keys.map(|it| it.cloned().map(Box::new))));
            }
        }
        for (revision, keys) in &function.keys {
            if !in_use.contains(revision) && now.duration_since(keys.first_seen) > UNUSED_KEYS_STAY {
                chores.push(Chore::Discard(id.clone(), *revision));
            }
        }
        if function.deployed.as_ref().is_some_and(|deployed| deployed.asks_to_migrate) {
            chores.push(Chore::Migrate(id.clone()));
        }
    }
    chores
}

/// A guest makes its own keys.
fn revisions_with_keys(function: &Function) -> BTreeSet<u64> {
    let running = function.workers.values().filter(|it| it.guest.is_none()).filter_map(|it| it.revision);
    running.chain(function.deployed.as_ref().filter(|it| !it.is_guest).and_then(|it| it.revision)).collect()
}

/// After a third of their lifetime, or when the installation has changed.
fn is_due(this: &Kubernetes, keys: &PodKeys) -> bool {
    let authority = &this.issuer.authority;
    let left = keys.expires.duration_since(SystemTime::now()).unwrap_or_default();
    left < this.issuer.lifetime / 3 * 2 && keys.expires < authority.expires()
        || keys.credentials.authority_pem != authority.certificate_pem()
        || (keys.link, keys.gateways) != (this.options.link, this.gateways)
}

async fn carry_out(this: &Kubernetes, chore: Chore) -> Result<(), ProviderError> {
    let cluster = &this.cluster;
    match chore {
        Chore::Issue(id, revision, None) => {
            drop(cluster.create(Kind::Secret, &this.keys(&id, revision, None)?).await?)
        }
        Chore::Issue(id, revision, Some(earlier)) => {
            let secret = this.keys(&id, revision, earlier.as_deref())?;
            cluster.patch(Kind::Secret, id.namespace(), &names::keys_secret(&id, revision), &secret).await?;
        }
        Chore::Discard(id, revision) => {
            cluster.delete(Kind::Secret, id.namespace(), &names::keys_secret(&id, revision)).await?;
        }
        Chore::Migrate(id) => this.migrate(&id).await?,
        Chore::Forget(lease) => drop(cluster.delete(Kind::Lease, cluster.own_namespace(), &lease).await?),
    }
    Ok(())
}

//! Waking a function that has been scaled to zero. All the calls that wait share one request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use qfaas_api::function::FunctionId;
use qfaas_api::provider::Provider;

use crate::directory::Snapshot;

const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_secs(1);

/// Set while the function wants no replicas and nobody has asked for any. Each state has its own.
#[derive(Default)]
pub(crate) struct Sleep(AtomicBool);

impl Sleep {
    pub fn new(replicas_wanted: u32) -> Self {
        Self(AtomicBool::new(replicas_wanted == 0))
    }
}

/// The request is a task of its own, so that it outlives a first caller who leaves.
pub(crate) fn if_asleep(id: &FunctionId, state: &Arc<Snapshot>, provider: &Arc<dyn Provider>) {
    if !state.sleep.0.swap(false, Ordering::Relaxed) {
        return;
    }
    let (id, state, provider) = (id.clone(), Arc::clone(state), Arc::clone(provider));
    tokio::task::spawn_local(async move {
        for _ in 0..ATTEMPTS {
            let outcome = provider.wake(id.clone()).await;
            let outcome = outcome.inspect_err(|error| tracing::warn!("cannot wake function {id}: {error}"));
            tokio::time::sleep(PAUSE).await;
            if outcome.is_ok() {
                break;
            }
        }
        // If no new state has taken this one's place by now, the next call asks again.
        state.sleep.0.store(true, Ordering::Relaxed);
    });
}

//! Scaling from zero through a stock provider. All the calls that wait for one function share one attempt.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use qfaas_api::function::FunctionId;
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep};

use super::StockProvider;
use crate::upstream::{Failure, broken};

/// The pause between two questions grows from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(200));
/// After this long an attempt ends, so that none outlives its callers by much. Those left start another.
const ATTEMPT: Duration = Duration::from_secs(10);

type Attempt = Shared<BoxFuture<'static, Result<(), Failure>>>;

#[derive(Default)]
pub(super) struct ScaleUps(Mutex<FxHashMap<FunctionId, Attempt>>);

impl StockProvider {
    /// Resolves when the function is ready or gone, or a while has passed. The directory tells which.
    pub(super) fn scale_up(&self, id: &FunctionId) -> Attempt {
        let mut attempts = self.scale_ups.0.lock();
        let start = || self.spawn(id, |this, id| async move { this.attempt_scale_up(&id).await });
        attempts.entry(id.clone()).or_insert_with(start).clone()
    }

    /// Calls that find no replica wait for this work, and scale up only after it.
    pub(super) fn hold_calls(&self, id: &FunctionId, work: impl Future<Output = ()> + Send + 'static) {
        let mut attempts = self.scale_ups.0.lock();
        attempts.insert(id.clone(), self.spawn(id, |_, _| work.map(Ok)));
    }

    fn spawn<F>(
        &self,
        id: &FunctionId,
        work: impl FnOnce(Arc<Self>, FunctionId) -> F + Send + 'static,
    ) -> Attempt
    where
        F: Future<Output = Result<(), Failure>> + Send,
    {
        let (this, id) = (self.this.upgrade(), id.clone());
        let attempt = tokio::spawn(async move {
            let this = this.ok_or_else(|| broken("the gateway is stopping"))?;
            let outcome = work(Arc::clone(&this), id.clone()).await;
            this.scale_ups.0.lock().remove(&id);
            outcome
        });
        attempt.map(|joined| joined.map_err(broken)?).boxed().shared()
    }

    async fn attempt_scale_up(&self, id: &FunctionId) -> Result<(), Failure> {
        let Some(status) = self.look_up(id).await? else { return Ok(()) };
        if status.replicas == 0 || self.autoscaler.is_at_zero(id) {
            let replicas = status.least_replicas();
            tracing::info!("function {id} is called, and is scaled from 0 to {replicas}");
            self.write_count(id, replicas).await?;
            self.autoscaler.woken(id, replicas);
        } else if status.is_ready() {
            return Ok(());
        }
        let (end, mut pause) = (Instant::now() + ATTEMPT, PAUSES.0);
        while Instant::now() < end {
            sleep(pause).await;
            pause = PAUSES.1.min(pause * 5 / 4);
            // One failed question need not fail the calls: the function is on its way.
            if let Ok(status) = self.look_up(id).await
                && status.is_none_or(|status| status.is_ready())
            {
                break;
            }
        }
        Ok(())
    }
}

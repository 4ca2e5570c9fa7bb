//! Autoscaling through a stock provider's scale API. The gateway decides, and others may set counts too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::FunctionState;
use qfaas_api::scaling::{Metric, Report, Scaler, ScalingStatus};
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::StockProvider;
use super::status::Status;
use crate::upstream::Failure;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// How long a provider may go on showing the count from before a write. faas-netes answers from a cache,
/// and faasd takes any count and runs one replica: neither must set off a write for each answer.
const LAG: Duration = Duration::from_secs(5);

/// It has the functions that scale by themselves.
#[derive(Default)]
pub(super) struct Autoscaler {
    functions: Mutex<FxHashMap<FunctionId, Scaled>>,
    news: Notify,
}

struct Scaled {
    scaler: Scaler,
    /// What the provider has, for all that is known.
    state: FunctionState,
    /// Answers to earlier questions may show the count from before the last write. `None` during one.
    settled_at: Option<Instant>,
    /// The count from before the last write.
    replaced: Option<u32>,
    retry_at: Option<Instant>,
}

impl Scaled {
    fn is_outdated(&self, replicas: u32, asked: Instant) -> bool {
        let lag = if self.replaced == Some(replicas) { LAG } else { Duration::ZERO };
        self.settled_at.is_none_or(|at| asked < at + lag)
    }

    fn expect(&mut self, replicas: u32) {
        let before = std::mem::replace(&mut self.state.replicas_wanted, replicas);
        self.replaced = Some(before).filter(|before| *before != replicas);
    }
}

impl Autoscaler {
    /// Takes what the provider says of a function. Returns whether calls may rely on it.
    pub fn observe(&self, status: &Status, state: &FunctionState, asked: Instant) -> bool {
        let (id, scaling, now) = (&state.id, state.policy.scaling, Instant::now());
        let mut functions = self.functions.lock();
        if !scaling.is_automatic() {
            functions.remove(id);
            return true;
        }
        let known = functions.get(id).map(|scaled| scaled.state.replicas_wanted);
        let is_by_cpu = scaling.target.is_some_and(|target| target.metric == Metric::Cpu);
        let scaled = functions.entry(id.clone()).or_insert_with(|| {
            if is_by_cpu {
                tracing::warn!("function {id} scales on cpu, which a stock provider does not tell: use rps");
            }
            Scaled {
                scaler: Scaler::new(now),
                state: state.clone(),
                settled_at: Some(asked),
                replaced: None,
                retry_at: None,
            }
        });
        if scaled.is_outdated(status.replicas, asked) {
            return scaled.state.replicas_wanted > 0;
        }
        scaled
            .scaler
            .configure(if is_by_cpu { scaling.without_target() } else { scaling }, status.max_inflight());
        if known != Some(status.replicas) {
            scaled.scaler.found(status.replicas, now);
        }
        if known.is_none() || scaled.state != *state {
            scaled.state = state.clone();
            self.news.notify_one();
        }
        true
    }

    pub fn forget(&self, id: &FunctionId) {
        self.functions.lock().remove(id);
    }

    /// The provider has just taken this count, by way of this gateway's API.
    pub fn scaled_by_hand(&self, id: &FunctionId, replicas: u32) {
        self.was_set(id, replicas, |scaler, now| scaler.scale_by_hand(replicas, now));
    }

    /// The provider has this count, for the sake of a call.
    pub fn woken(&self, id: &FunctionId, replicas: u32) {
        self.was_set(id, replicas, |scaler, now| _ = scaler.wake(now));
    }

    pub fn is_at_zero(&self, id: &FunctionId) -> bool {
        self.functions.lock().get(id).is_some_and(|scaled| scaled.state.replicas_wanted == 0)
    }

    fn was_set(&self, id: &FunctionId, replicas: u32, tell: impl FnOnce(&mut Scaler, Instant)) {
        if let Some(scaled) = self.functions.lock().get_mut(id) {
            let now = Instant::now();
            tell(&mut scaled.scaler, now);
            scaled.scaler.decide(now);
            scaled.expect(replicas);
            scaled.settled_at = scaled.settled_at.and(Some(now));
            self.news.notify_one();
        }
    }

    pub fn report(&self, Report { gateway, loads }: Report) {
        let (mut functions, now) = (self.functions.lock(), Instant::now());
        for (id, load) in loads {
            if let Some(scaled) = functions.get_mut(&id) {
                scaled.scaler.report(gateway, load, now);
            }
        }
        self.news.notify_one();
    }

    pub fn status(&self, id: &FunctionId) -> Option<ScalingStatus> {
        self.functions.lock().get(id).map(|scaled| scaled.scaler.status(0))
    }

    /// The counts to write, each with the state that it changes, and when to decide again.
    fn decide(&self, now: Instant) -> (Vec<(FunctionState, u32)>, Option<Instant>) {
        let (mut writes, mut next) = (Vec::new(), None);
        for (id, scaled) in self.functions.lock().iter_mut() {
            scaled.scaler.decide(now);
            scaled.retry_at.take_if(|at| *at <= now);
            next = [next, scaled.scaler.next_decision(now), scaled.retry_at].into_iter().flatten().min();
            let replicas = scaled.scaler.replicas();
            let may_write = scaled.settled_at.is_some() && scaled.retry_at.is_none();
            if may_write && replicas != scaled.state.replicas_wanted {
                tracing::info!("function {id} is scaled to {replicas}: {}", scaled.scaler.explain());
                scaled.settled_at = None;
                writes.push((scaled.state.clone(), replicas));
                scaled.expect(replicas);
            }
        }
        (writes, next)
    }

    /// `unchanged` is the count that the provider still has, if the write failed.
    fn written(&self, id: &FunctionId, unchanged: Option<u32>) {
        if let Some(scaled) = self.functions.lock().get_mut(id) {
            let now = Instant::now();
            scaled.settled_at = Some(now);
            if let Some(replicas) = unchanged {
                (scaled.state.replicas_wanted, scaled.replaced) = (replicas, None);
                scaled.retry_at = Some(now + RETRY_AFTER);
            }
        }
        self.news.notify_one();
    }
}

impl StockProvider {
    /// Never resolves.
    pub(super) async fn keep_scaled(self: &Arc<Self>) {
        loop {
            let (writes, next) = self.autoscaler.decide(Instant::now());
            writes.into_iter().for_each(|(before, replicas)| self.start_write(before, replicas));
            let news = self.autoscaler.news.notified();
            match next {
                Some(next) => drop(timeout_at(next.into(), news).await),
                None => news.await,
            }
        }
    }

    fn start_write(self: &Arc<Self>, before: FunctionState, replicas: u32) {
        let (this, id) = (Arc::clone(self), before.id.clone());
        if replicas == 0 {
            self.hold_calls(&id, async move { this.put_to_sleep(before).await });
        } else {
            tokio::spawn(async move { this.write(&id, before.replicas_wanted, replicas).await });
        }
    }

    /// Calls are held first and counted second, so none is sent to a replica that is leaving.
    async fn put_to_sleep(&self, awake: FunctionState) {
        let Some(watcher) = self.catalog.watcher.get() else { return };
        let id = &awake.id;
        watcher.function_changed(&FunctionState {
            replicas: Vec::new(),
            replicas_wanted: 0,
            ..awake.clone()
        });
        if !watcher.has_work(id) {
            return self.write(id, awake.replicas_wanted, 0).await;
        }
        tracing::info!("function {id} keeps its replicas after all: a call has come");
        self.autoscaler.woken(id, awake.replicas_wanted);
        self.autoscaler.written(id, None);
        watcher.function_changed(&awake);
    }

    async fn write(&self, id: &FunctionId, before: u32, replicas: u32) {
        let outcome = self.write_count(id, replicas).await;
        if let Err(failure) = &outcome {
            tracing::warn!("cannot scale function {id}, and tries again in {RETRY_AFTER:?}: {failure}");
        }
        self.autoscaler.written(id, outcome.err().map(|_| before));
        // If this fails, the next reading of the lists makes up for it.
        let _ = self.look_up(id).await;
    }

    pub(super) async fn write_count(&self, id: &FunctionId, replicas: u32) -> Result<(), Failure> {
        let (name, namespace) = (id.name(), id.namespace());
        let request = serde_json::json!({"serviceName": name, "namespace": namespace, "replicas": replicas});
        let path = format!("/system/scale-function/{name}?namespace={namespace}");
        self.client().await?.post(&path, &request).await.map(drop)
    }
}

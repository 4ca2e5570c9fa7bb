//! Running the scalers, and at the gateway that leads, writing what they decide.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use qfaas_api::scaling::TICK;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::CONCURRENT_WRITES;
use crate::cluster::Kind;
use crate::json::Json;
use crate::model::{Handle, Model};
use crate::pace::Count;
use crate::view::Function;
use crate::{Kubernetes, names};

/// The least time between two rounds, in which a burst's reports gather.
const PAUSE: Duration = Duration::from_millis(100);
/// metrics-server has news about this often.
const METRICS_PERIOD: Duration = Duration::from_secs(15);

struct Change {
    id: FunctionId,
    count: Count,
    /// That of the Deployment for which it was decided.
    generation: u64,
    why: String,
}

pub async fn keep_scaled(this: Arc<Kubernetes>) {
    let (mut changed, mut last_tick, mut was_leading) = (this.changed.subscribe(), Instant::now(), false);
    loop {
        let now = Instant::now();
        let is_tick = now.duration_since(last_tick) >= TICK;
        last_tick = if is_tick { now } else { last_tick };
        let leads = this.model.lock().members.leads(now);
        if std::mem::replace(&mut was_leading, leads) != leads {
            tracing::info!(
                "this gateway {} the functions",
                if leads { "scales" } else { "no longer scales" }
            );
        }
        let changes = decide(&mut this.model.lock(), this.options.scales_plain, is_tick, now);
        if leads {
            stream::iter(changes).for_each_concurrent(CONCURRENT_WRITES, |change| write(&this, change)).await;
        }
        sleep(PAUSE).await;
        let _ = timeout(TICK.saturating_sub(last_tick.elapsed()), changed.changed()).await;
    }
}

fn decide(model: &mut Model, scales_plain: bool, is_tick: bool, now: Instant) -> Vec<Change> {
    let (mut changes, mut unready) = (Vec::new(), Vec::new());
    let has_heard_all = model.members.has_heard_all(now);
    for (id, function) in &mut model.functions {
        let Function { deployed: Some(deployed), pace: Some(pace), workers, .. } = function else { continue };
        if is_tick && workers.values().any(|worker| worker.unready_since.is_some()) {
            unready.push(id.clone());
        }
        let may_scale =
            model.namespaces.contains(id.namespace()) && (scales_plain || deployed.revision.is_some());
        if !may_scale || !deployed.policy.scaling.is_automatic() {
            continue;
        }
        // A revision has to start, to show that it can.
        let is_starting = !deployed.is_rolled_out && workers.values().all(|worker| worker.trouble.is_none());
        if is_starting && deployed.failure.is_none() || model.board.has_work(id) {
            pace.scaler.keep_awake(now);
        }
        if is_tick && pace.scaler.needs_cpu() {
            pace.scaler.used_cpu(pace.millicores);
        }
        pace.scaler.decide(now);
        changes.extend(pace.change(deployed, has_heard_all).map(|count| Change {
            id: id.clone(),
            count,
            generation: deployed.generation,
            why: pace.scaler.explain(),
        }));
    }
    // Time alone makes a slow start a problem.
    unready.into_iter().for_each(|id| model.touch(id));
    model.publish(Timestamp::now());
    changes
}

async fn write(this: &Kubernetes, Change { id, count, generation, why }: Change) {
    match this.set_count_if(&id, count, "/metadata/generation", generation).await {
        Ok(true) => tracing::info!("function {id} is scaled to {}: {why}", count.replicas),
        Ok(false) => {}
        Err(error) => {
            tracing::warn!("cannot scale function {id}: {error}");
            sleep(TICK).await;
        }
    }
}

/// It asks only while a function scales by CPU.
pub async fn measure_cpu(this: Arc<Kubernetes>) {
    loop {
        sleep(METRICS_PERIOD).await;
        let needs_cpu = |function: &Function| function.pace.as_ref().is_some_and(|it| it.scaler.needs_cpu());
        let namespaces: BTreeSet<_> = (this.model.lock().served())
            .filter(|(_, function)| needs_cpu(function))
            .map(|(id, _)| id.namespace().to_owned())
            .collect();
        let mut used = BTreeMap::new();
        for namespace in namespaces {
            match this.cluster.list(Kind::PodMetrics, &namespace, names::FUNCTION).await {
                Ok(pods) => used.append(&mut millicores(&pods)),
                Err(error) => tracing::warn!("scaling by CPU needs metrics-server: {error}"),
            }
        }
        for (id, function) in &mut this.model.lock().functions {
            if let Some(pace) = &mut function.pace {
                pace.millicores = used.get(id).copied().unwrap_or_default();
            }
        }
    }
}

fn millicores(pods: &[Value]) -> BTreeMap<FunctionId, f64> {
    let of_container = |container: &Value| {
        let text = container["usage"]["cpu"].text();
        let units = [("n", 1e-6), ("u", 1e-3), ("m", 1.0), ("", 1e3)];
        units.iter().find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
    };
    let mut used = BTreeMap::new();
    for (id, pod) in pods.iter().filter_map(|pod| Some((Handle::of(pod).function?, pod))) {
        *used.entry(id).or_default() +=
            pod["containers"].items().iter().filter_map(of_container).sum::<f64>();
    }
    used
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_functions_cpu_is_that_of_all_its_containers() {
        let pod = |amounts: [&str; 2]| {
            let containers = amounts.map(|cpu| json!({"usage": {"cpu": cpu}}));
            json!({"metadata": {"labels": {"faas_function": "f"}}, "containers": containers})
        };
        let used = millicores(&[pod(["250000000n", "0"]), pod(["1", "5m"])]);
        assert_eq!(used[&FunctionId::parse("f").unwrap()].round(), 1255.0);
    }
}

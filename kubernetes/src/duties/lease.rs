//! A gateway's Lease, which shows that it is alive and carries its loads to the others.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use qfaas_api::scaling::Report;
use qfaas_api::watch::{HEARTBEAT, SILENCE_LIMIT};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::cluster::Kind;
use crate::{Kubernetes, Options, names};

/// Bounds the writes that a burst costs the API server.
const SHORTEST_GAP: Duration = Duration::from_millis(200);
/// An object's annotations may take 256 KiB. The rest goes with the next write.
const MOST_LOADS: usize = 600;

pub fn lease_name(options: &Options) -> String {
    format!("qfaas-gateway-{}", options.pod_name)
}

pub async fn keep(this: Arc<Kubernetes>) {
    let mut is_failing = false;
    loop {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": lease_name(&this.options),
                "namespace": this.cluster.own_namespace(),
                "labels": {names::GATEWAY: this.options.worker_service},
                "annotations": {names::LOADS: json!(next_report(&this)).to_string()},
            },
            "spec": {
                "holderIdentity": this.options.pod_name,
                "leaseDurationSeconds": SILENCE_LIMIT.as_secs(),
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let failure = this.cluster.apply(Kind::Lease, &lease).await.err();
        match (&failure, is_failing) {
            (Some(error), false) => {
                tracing::warn!("cannot renew the gateway's Lease, so it scales nothing: {error}")
            }
            (None, true) => tracing::info!("the gateway's Lease is renewed again"),
            _ => {}
        }
        is_failing = failure.is_some();
        sleep(if is_failing { HEARTBEAT / 2 } else { SHORTEST_GAP }).await;
        let _ = timeout(HEARTBEAT - SHORTEST_GAP, this.has_loads.notified()).await;
    }
}

fn next_report(this: &Kubernetes) -> Report {
    let (gateway, unsent) = &mut this.model.lock().unsent;
    let mut loads: Vec<_> = std::iter::from_fn(|| unsent.pop_first()).take(MOST_LOADS).collect();
    // Each gateway has serials of its own, and Kubernetes chooses which pod goes.
    loads.iter_mut().for_each(|(_, load)| load.busy.clear());
    if !unsent.is_empty() {
        this.has_loads.notify_one();
    }
    Report { gateway: *gateway, loads }
}

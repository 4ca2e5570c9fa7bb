//! Measuring what calls ask of each function, for whoever decides its count of replicas. A call does
//! nothing for this: once a tick, the reporter reads the counts that the metrics keep anyway.

mod demand;
mod gauge;
pub(crate) mod metrics;

use std::sync::Arc;
use std::time::{Duration, Instant};

use qfaas_api::provider::Provider;
use qfaas_api::scaling::{Report, TICK};
use tokio::time::{sleep, timeout_at};

pub(crate) use self::demand::Demand;
use crate::directory::{Directory, Snapshot};

/// The least time between two reports, in which a burst's calls gather.
const PAUSE: Duration = Duration::from_millis(20);

/// Never resolves. With no function that scales by itself, it has no timer.
pub(crate) async fn report_loads(directory: Arc<Directory>, provider: Arc<dyn Provider>) {
    let gateway = fastrand::u64(..);
    let mut last_tick = Instant::now();
    let mut is_failing = false;
    loop {
        let now = Instant::now();
        let tick = Some(now - last_tick).filter(|since| *since >= TICK);
        let (mut loads, mut any_automatic) = (Vec::new(), false);
        directory.for_each(|function| {
            let state = function.state.load();
            if !state.policy.scaling.is_automatic() {
                return;
            }
            any_automatic = true;
            if let Some(mut load) = function.demand.measure(&function.meter, tick, now)
                && (tick.is_some() || may_need_more(&state, load.open.recent))
            {
                load.busy = busy_workers(&state);
                loads.push((function.id.clone(), load));
            }
        });
        if tick.is_some() {
            last_tick = now;
        }
        if !loads.is_empty() {
            let outcome = provider.report(Report { gateway, loads }).await;
            if let (Err(error), false) = (&outcome, is_failing) {
                tracing::warn!("cannot tell the provider of the functions' loads: {error}");
            }
            is_failing = outcome.is_err();
        }
        if any_automatic {
            sleep(PAUSE).await;
            let _ = timeout_at((last_tick + TICK).into(), directory.bell.notified()).await;
        } else {
            directory.bell.notified().await;
            last_tick = Instant::now();
        }
    }
}

/// A lone call at zero has its wake-up already, and should not share the processor with a report.
fn may_need_more(state: &Snapshot, open: f64) -> bool {
    let scaling = &state.policy.scaling;
    scaling.target.is_some()
        && state.replicas_wanted < scaling.max
        && (open > 1.0 || !state.replicas.is_empty())
}

fn busy_workers(state: &Snapshot) -> Vec<u64> {
    state.workers().filter(|worker| worker.load.open() > 0).map(|worker| worker.serial).collect()
}

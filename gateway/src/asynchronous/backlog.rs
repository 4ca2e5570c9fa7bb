//! Telling the autoscaler and the metrics how much work each function has queued.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use qfaas_queue::Queue;
use rustc_hash::FxHashMap;
use tokio::time::{sleep, timeout};

use super::AsyncCalls;

const MIN_INTERVAL: Duration = Duration::from_millis(200);
/// While there is work, whose function may be deployed only later. An empty queue is not asked.
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// Never resolves.
pub(super) async fn follow(calls: Arc<AsyncCalls>, queue: Queue) {
    let mut changes = queue.changes();
    let mut unfinished = FxHashMap::<String, u64>::default();
    loop {
        changes.mark_unchanged();
        let read = queue.backlog().await;
        if let Ok(backlogs) = &read {
            unfinished.values_mut().for_each(|count| *count = 0);
            for backlog in backlogs {
                // No replica is needed for calls that all wait for a later attempt.
                let due = backlog.oldest.map_or(0, |_| backlog.pending);
                *unfinished.entry(backlog.function.clone()).or_default() += due + backlog.running;
            }
            for (name, count) in &unfinished {
                if let Some(function) = calls.directory.find(name) {
                    function.demand.set_backlog(*count, queue.is_shared());
                }
            }
            unfinished.retain(|_, count| *count > 0);
        }
        let is_idle = read.map(|backlogs| calls.metrics.show(backlogs)).is_ok() && unfinished.is_empty();
        sleep(MIN_INTERVAL).await;
        if let Ok(Err(_)) =
            timeout(if is_idle { Duration::MAX } else { MAX_INTERVAL }, changes.changed()).await
        {
            return;
        }
    }
}

/// Another gateway's clock may be ahead.
pub(super) fn age(since: Option<Timestamp>, now: Timestamp) -> Duration {
    since.and_then(|since| now.duration_since(since).try_into().ok()).unwrap_or_default()
}

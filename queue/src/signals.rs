//! What a back end tells this process: a lane has work, a call was cancelled, the backlog has changed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::record::{Millis, Record, now, until};
use crate::{CallId, Lane};

/// Times are the wall clock's, which may be set, or run on while the machine sleeps.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Signals {
    /// The earliest time for each lane, and nothing for each call: memory does not grow with a backlog.
    alarms: Mutex<HashMap<Lane, Millis>>,
    earlier: Notify,
    holds: Mutex<HashMap<u64, Held>>,
    next_hold: AtomicU64,
    pub changes: watch::Sender<()>,
}

struct Held {
    id: CallId,
    cancelled: CancellationToken,
    /// Beside the hold's own, a clone for each task that renews its lease.
    keepers: Weak<()>,
}

/// A call that this process is working on.
pub(crate) struct Hold {
    signals: Arc<Signals>,
    key: u64,
    pub cancelled: CancellationToken,
    pub keepers: Arc<()>,
}

impl Signals {
    pub fn wake(&self, lane: Lane, at: Millis) {
        let mut alarms = self.alarms.lock();
        if alarms.get(&lane).is_none_or(|set| at < *set) {
            alarms.insert(lane, at);
            self.earlier.notify_one();
        }
    }

    pub async fn due(&self) -> Vec<Lane> {
        loop {
            let now = now();
            let next = {
                let mut alarms = self.alarms.lock();
                let due: Vec<_> = alarms.extract_if(|_, at| *at <= now).map(|(lane, _)| lane).collect();
                if !due.is_empty() {
                    return due;
                }
                alarms.values().min().copied()
            };
            match next {
                Some(at) => {
                    _ = tokio::time::timeout(until(at, now).min(LONGEST_SLEEP), self.earlier.notified())
                        .await;
                }
                None => self.earlier.notified().await,
            }
        }
    }

    /// Taken before the claim is stored, so that no cancellation can fall between the two.
    pub fn hold(self: &Arc<Self>, id: CallId) -> Hold {
        let (key, cancelled) = (self.next_hold.fetch_add(1, Ordering::Relaxed), CancellationToken::new());
        let keepers = Arc::default();
        self.holds
            .lock()
            .insert(key, Held { id, cancelled: cancelled.clone(), keepers: Arc::downgrade(&keepers) });
        Hold { signals: self.clone(), key, cancelled, keepers }
    }

    /// Whether its lease has only run out because the queue was away, and this process still runs the call.
    pub fn is_still_kept(&self, record: &Record) -> bool {
        record.leased
            && self.holds.lock().values().any(|held| held.id == record.id && held.keepers.strong_count() > 1)
    }

    pub fn cancel(&self, id: CallId) {
        self.holds.lock().values().filter(|held| held.id == id).for_each(|held| held.cancelled.cancel());
    }

    pub fn changed(&self) {
        self.changes.send_replace(());
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.signals.holds.lock().remove(&self.key);
    }
}

//! What has become of one call so far, on its way to a replica that takes it.

use std::time::{Duration, Instant};

use qfaas_transport::CallError;

use crate::directory::{Replica, Snapshot};

/// How long a call tries again while no replica can be reached, for the provider to notice and replace them.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Its caller waits for the answer.
    Synchronous,
    Queued,
}

pub(crate) struct Progress {
    pub kind: Kind,
    pub arrived: Instant,
    /// It has waited while the function had no replica, so the longer limit applies.
    pub(super) awaited_start: bool,
    /// The serials of replicas that were full, with calls that this gateway does not know of.
    full: Vec<u64>,
    /// And of those that were dead or stopping, with the time of the first try.
    failed: Vec<(u64, Instant)>,
    /// Why the last replica did not run it.
    pub(super) error: Option<CallError>,
}

impl Progress {
    pub fn new(kind: Kind, arrived: Instant) -> Self {
        Self { kind, arrived, awaited_start: false, full: Vec::new(), failed: Vec::new(), error: None }
    }

    pub fn is_untried(&self, replica: &Replica) -> bool {
        !self.full.contains(&replica.serial) && !self.has_failed(replica)
    }

    pub fn has_met_full_replica(&self) -> bool {
        !self.full.is_empty()
    }

    /// After a wait at one full replica, the others are worth another try.
    pub fn forget_full_replicas(&mut self) {
        self.full.clear();
    }

    /// The call, `sent` to the replica, certainly did not run there.
    pub fn note(&mut self, replica: &Replica, error: CallError, sent: Instant) {
        if replica.is_full_by(&error) {
            if !self.full.contains(&replica.serial) {
                self.full.push(replica.serial);
            }
        } else if !self.has_failed(replica) {
            self.failed.push((replica.serial, sent));
        }
        self.error = Some(error);
    }

    /// The last error, once every replica has been failing for too long.
    pub fn final_error(&mut self, state: &Snapshot, now: Instant) -> Option<CallError> {
        let (_, since) = self.failed.last()?;
        let have_all_failed =
            !state.replicas.is_empty() && state.replicas.iter().all(|it| self.has_failed(it));
        // A replacement would have the same handler.
        let is_hopeless = matches!(self.error, Some(CallError::Incompatible(_)));
        let is_over = have_all_failed && (is_hopeless || now.duration_since(*since) >= REPLACEMENT_WAIT);
        self.error.take_if(|_| is_over)
    }

    pub fn has_failed(&self, replica: &Replica) -> bool {
        self.failed.iter().any(|(serial, _)| *serial == replica.serial)
    }
}

impl Replica {
    /// A replica without a limit rejects calls only when it is stopping.
    pub(super) fn is_full_by(&self, error: &CallError) -> bool {
        *error == CallError::Rejected && self.load.limit().is_some()
    }
}

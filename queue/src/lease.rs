//! The right to work on one call, or on its callback.

use std::sync::Arc;
use std::time::Duration;

use crate::message::{Part, Size};
use crate::queue::{Store, check_name, check_note};
use crate::record::{Change, Record, Step};
use crate::signals::Hold;
use crate::{Call, Error, Lane, Message, NewCallback, Outcome};

const RENEWALS_PER_TERM: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// Dropped without being settled, it runs out after its term, and the attempt counts.
///
/// Settling gives [`Error::Lost`] or [`Error::Cancelled`] to a holder that is too late, and may be
/// repeated after a transient error. A `note` of `None` keeps the stored one.
pub struct Lease {
    store: Arc<dyn Store>,
    lane: Lane,
    call: Call,
    attempt: u32,
    part: Part,
    size: u64,
    fence: u64,
    term: Duration,
    hold: Hold,
}

impl Lease {
    pub(crate) fn new(store: Arc<dyn Store>, lane: Lane, record: Record, term: Duration, hold: Hold) -> Self {
        let part = if matches!(lane, Lane::Calls { .. }) { Part::Request } else { Part::Answer };
        let (attempt, size, fence) =
            (record.attempt(), record.size(part).map_or(0, Size::total), record.fence);
        Self { store, lane, call: record.into(), attempt, part, size, fence, term, hold }
    }

    /// As it was when it was claimed.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn lane(&self) -> &Lane {
        &self.lane
    }

    /// From 1. In a lane of callbacks it counts the callback's attempts.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The bytes that [`Lease::load`] will bring.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The request, or in a lane of callbacks the function's answer.
    pub async fn load(&self) -> Result<Message, Error> {
        self.store.load(self.call.id, self.part, true).await.map_err(for_holder)
    }

    /// Renews the lease, through any outage, until the call is cancelled or the lease is lost.
    /// While the future lives, this process does not claim the call again.
    pub fn keep(&self) -> impl Future<Output = Error> {
        let keeper = Arc::clone(&self.hold.keepers);
        let renew = async {
            let usual = self.term / RENEWALS_PER_TERM;
            let mut pause = usual;
            loop {
                tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
                pause = match self.take(Step::Renew(self.term), None).await {
                    Ok(()) => usual,
                    Err(error) if error.is_transient() => (usual / 4).min(Duration::from_secs(1)),
                    Err(Error::Cancelled) => return Error::Cancelled,
                    Err(_) => return Error::Lost,
                };
            }
        };
        async move {
            let _keeper = keeper;
            self.hold.cancelled.run_until_cancelled(renew).await.unwrap_or(Error::Cancelled)
        }
    }

    /// Unless it is `counted`, the next attempt has this one's number.
    pub async fn retry(&self, delay: Duration, counted: bool, note: Option<String>) -> Result<(), Error> {
        self.take(Step::Retry { delay, counted }, note).await
    }

    /// The end of the call and the start of its callback are one change.
    pub async fn finish(
        &self,
        outcome: Outcome,
        callback: Option<NewCallback>,
        note: Option<String>,
    ) -> Result<(), Error> {
        callback.iter().try_for_each(|callback| check_name("receiver", &callback.receiver))?;
        self.take(Step::Finish(outcome, callback), note).await
    }

    pub async fn end_callback(&self, delivered: bool, note: Option<String>) -> Result<(), Error> {
        self.take(Step::EndCallback { delivered }, note).await
    }

    async fn take(&self, step: Step, note: Option<String>) -> Result<(), Error> {
        note.as_deref().map_or(Ok(()), check_note)?;
        let change = Change::ByHolder { fence: self.fence, step, note };
        self.store.change(self.call.id, change).await.map(drop).map_err(for_holder)
    }
}

fn for_holder(error: Error) -> Error {
    match error {
        Error::WrongState(crate::State::Cancelled) => Error::Cancelled,
        Error::NotFound | Error::WrongState(_) => Error::Lost,
        other => other,
    }
}

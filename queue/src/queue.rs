//! The one interface to both back ends.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use crate::message::Part;
use crate::nats::{self, Fallback, NatsSettings};
use crate::record::{Change, Record};
use crate::signals::{Hold, Signals};
use crate::slot::Slot;
use crate::sqlite::Sqlite;
use crate::{Backlog, Call, CallId, Cursor, Error, Filter, Lane, Lease, Limits, Message, NewCall};
use crate::{OpenError, Page};

pub const MAX_CLAIM: usize = 256;
const MAX_PAGE: usize = 1000;
const MAX_NAME: usize = 300;
const MAX_NOTE: usize = 16 << 10;

/// How many calls may be on their way into a store at once.
pub(crate) const MAX_PUSHES: usize = 16_384;
/// How long a store may take over one request.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// A back end. What it has begun runs to its end, even if the future is dropped.
pub(crate) trait Store: Send + Sync {
    fn is_shared(&self) -> bool;
    fn plain_server(&self) -> Option<String> {
        None
    }
    fn push(&self, call: NewCall) -> Answer<'_, Record>;
    fn claim(&self, lane: Lane, most: usize, term: Duration) -> Answer<'_, Vec<(Record, Hold)>>;
    fn get(&self, id: CallId) -> Answer<'_, Record>;
    fn load(&self, id: CallId, part: Part, with_body: bool) -> Answer<'_, Message>;
    fn change(&self, id: CallId, change: Change) -> Answer<'_, Record>;
    fn delete(&self, id: CallId) -> Answer<'_, ()>;
    fn list(&self, filter: Filter, after: Cursor, most: usize) -> Answer<'_, Page>;
    fn backlog(&self) -> Answer<'_, Vec<Backlog>>;
}

/// Its methods work on any thread's runtime, and none waits without a bound but [`Queue::due`].
#[derive(Clone)]
pub struct Queue {
    slot: Arc<Slot>,
    signals: Arc<Signals>,
    _open: Arc<DropGuard>,
}

impl Queue {
    /// No other process may have a queue open in `file`: the calls that it shows as running become due.
    pub fn sqlite(file: &Path, limits: Limits) -> Result<Self, OpenError> {
        let queue = Self::empty();
        queue.slot.fill(Arc::new(Sqlite::open(file, limits, queue.signals.clone())?));
        Ok(queue)
    }

    /// A server that can't be reached is no error: the queue is unavailable until it can.
    pub async fn nats(
        settings: NatsSettings,
        limits: Limits,
        fallback: Option<Fallback>,
    ) -> Result<Self, OpenError> {
        let queue = Self::empty();
        nats::start(settings, limits, fallback, queue.slot.clone(), queue.signals.clone()).await?;
        Ok(queue)
    }

    fn empty() -> Self {
        let slot = Arc::<Slot>::default();
        Self { _open: Arc::new(slot.closed.clone().drop_guard()), slot, signals: Arc::default() }
    }

    /// Whether other gateways may be working on the same calls.
    pub fn is_shared(&self) -> bool {
        self.slot.store().ok().is_none_or(|store| store.is_shared())
    }

    /// Where the calls go, if they get there in plain text.
    pub fn plain_server(&self) -> Option<String> {
        self.slot.store().ok()?.plain_server()
    }

    /// `Ok` means stored.
    pub async fn push(&self, call: NewCall) -> Result<Call, Error> {
        check_name("function", &call.function)?;
        check_name("queue", &call.queue)?;
        check_note(&call.note)?;
        self.slot.store()?.push(call).await.map(Call::from)
    }

    /// Waits for lanes that may have due work. It is cancel-safe, and meant for one consumer.
    ///
    /// A lane need not be reported again before a claim on it has returned fewer leases than were asked for.
    pub async fn due(&self) -> Vec<Lane> {
        self.signals.due().await
    }

    /// Leases what is due now, the longest due first. It loads no message.
    pub async fn claim(&self, lane: &Lane, most: usize, term: Duration) -> Result<Vec<Lease>, Error> {
        let store = self.slot.store()?;
        let claimed = store.claim(lane.clone(), most.min(MAX_CLAIM), term).await?;
        let lease = |(record, hold)| Lease::new(store.clone(), lane.clone(), record, term, hold);
        Ok(claimed.into_iter().map(lease).collect())
    }

    pub async fn get(&self, id: CallId) -> Result<Call, Error> {
        self.slot.store()?.get(id).await.map(Call::from)
    }

    /// The request is kept while its call is unfinished or dead.
    pub async fn request_head(&self, id: CallId) -> Result<Bytes, Error> {
        Ok(self.slot.store()?.load(id, Part::Request, false).await?.head)
    }

    pub async fn request_body(&self, id: CallId) -> Result<Bytes, Error> {
        Ok(self.slot.store()?.load(id, Part::Request, true).await?.body)
    }

    /// Also ends [`Lease::keep`], in whichever gateway runs the call.
    pub async fn cancel(&self, id: CallId) -> Result<Call, Error> {
        self.slot.store()?.change(id, Change::Cancel).await.map(Call::from)
    }

    /// Queues a dead letter again, with no attempts behind it. A callback that is still pending is dropped.
    pub async fn replay(&self, id: CallId) -> Result<Call, Error> {
        self.slot.store()?.change(id, Change::Replay).await.map(Call::from)
    }

    /// Forgets a dead or finished call.
    pub async fn delete(&self, id: CallId) -> Result<(), Error> {
        self.slot.store()?.delete(id).await
    }

    pub async fn list(&self, filter: Filter, after: Option<Cursor>, most: usize) -> Result<Page, Error> {
        self.slot.store()?.list(filter, after.unwrap_or_default(), most.clamp(1, MAX_PAGE)).await
    }

    /// Of every function that has unfinished or dead calls, by function and queue.
    pub async fn backlog(&self) -> Result<Vec<Backlog>, Error> {
        self.slot.store()?.backlog().await
    }

    /// Ticks when the backlog may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.signals.changes.subscribe()
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the name of a {what} must have 1 to {MAX_NAME} bytes, and no control character"
    )))
}

pub(crate) fn check_note(note: &str) -> Result<(), Error> {
    if note.len() <= MAX_NOTE {
        return Ok(());
    }
    Err(Error::Invalid(format!("the note on a call may have at most {MAX_NOTE} bytes")))
}

pub(crate) fn id_taken(id: CallId) -> Error {
    Error::Invalid(format!("the queue already has a call {id}"))
}

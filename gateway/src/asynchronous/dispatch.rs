//! The thread that works the queue off: a task for each lane that has work, and what those share.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use qfaas_queue::{Error, Lane, Lease, Queue};
use rustc_hash::FxHashMap;
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::gather::Room;
use super::lane::LaneState;
use super::memory::{Budget, Pool};
use super::stored::{Head, Note};
use super::{AsyncCalls, backlog};
use crate::invoke::Invoker;
use crate::thread::Shared;

/// Each holds a socket.
const OPEN_CALLBACKS: usize = 256;
/// Before a queue that has failed is asked again.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Dispatcher {
    pub calls: Arc<AsyncCalls>,
    pub queue: Queue,
    pub invoker: Rc<Invoker>,
    pub answers: Room,
    pub lanes: RefCell<FxHashMap<Lane, Rc<LaneState>>>,
    /// After this, nothing more is taken from the queue.
    pub closing: CancellationToken,
    /// What a stop waits for.
    pub work: TaskTracker,
    for_calls: Pool,
    for_callbacks: Pool,
    named_queues: FxHashMap<String, Arc<Semaphore>>,
    open_callbacks: Arc<Semaphore>,
}

pub(crate) fn start(calls: &Arc<AsyncCalls>, invoker: Rc<Invoker>, shared: &Shared) {
    let Some(queue) = calls.queue.clone() else { return };
    let budget = Budget::of(calls.settings.memory);
    let semaphore = |permits| Arc::new(Semaphore::new(permits));
    let named =
        calls.settings.queues.iter().map(|(name, most)| (name.clone(), semaphore(most.get() as usize)));
    let dispatcher = Rc::new(Dispatcher {
        calls: Arc::clone(calls),
        queue: queue.clone(),
        invoker,
        answers: Room::new(budget.answers),
        lanes: RefCell::default(),
        closing: shared.closing.child_token(),
        work: shared.public_work.clone(),
        for_calls: Pool::new(budget.calls),
        for_callbacks: Pool::new(budget.callbacks),
        named_queues: named.collect(),
        open_callbacks: semaphore(OPEN_CALLBACKS),
    });
    spawn_local(backlog::follow(Arc::clone(calls), queue));
    spawn_local(dispatcher.wake_lanes());
}

impl Dispatcher {
    async fn wake_lanes(self: Rc<Self>) {
        while let Some(due) = self.closing.run_until_cancelled(self.queue.due()).await {
            for lane in due {
                self.lanes.borrow_mut().entry(lane).or_insert_with_key(|lane| self.open(lane)).wake();
            }
        }
    }

    fn open(self: &Rc<Self>, lane: &Lane) -> Rc<LaneState> {
        let (places, memory) = match lane {
            Lane::Calls { queue, .. } => (self.named_queues.get(queue), &self.for_calls),
            Lane::Callbacks { .. } => (Some(&self.open_callbacks), &self.for_callbacks),
        };
        let state = Rc::new(LaneState::new(lane.clone(), places.cloned(), memory.share()));
        self.work.spawn_local(Rc::clone(&state).work_off(Rc::clone(self)));
        state
    }

    /// Waits for memory, then reads the message. `None` if that is for later, or for the next gateway.
    pub async fn load(&self, lane: &LaneState, lease: &Lease) -> Option<Result<(Head, Bytes), Error>> {
        let room = self.closing.run_until_cancelled(lane.memory.reserve(lease.size())).await?;
        let message = lease.load().await.and_then(|message| Ok((Head::read(&message.head)?, message.body)));
        match message {
            Ok((head, body)) => Some(Ok((head, room.fill(body)))),
            Err(damage @ Error::Damaged(_)) => Some(Err(damage)),
            Err(_) => None,
        }
    }

    /// Records a result, through any outage of the queue: to give up would be to run the call again.
    /// False if the call is no longer this gateway's.
    pub async fn settle(&self, lease: &Lease, record: impl AsyncFn() -> Result<(), Error>) -> bool {
        let id = lease.call().id;
        let mut keeping = pin!(lease.keep());
        // By then the lease has run out, so a stop gains little by waiting longer.
        let mut stopping = pin!(async {
            self.closing.cancelled().await;
            sleep(self.calls.settings.ack_wait).await;
        });
        let mut warned = false;
        loop {
            let outage = match record().await {
                Ok(()) => return true,
                Err(error) if error.is_transient() => error,
                Err(error) => return given_up(lease, &error),
            };
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!(
                    call_id = Note::call_id(lease),
                    "cannot record the result of async call {id} yet: {outage}"
                );
            }
            tokio::select! {
                error = &mut keeping => return given_up(lease, &error),
                () = &mut stopping => return given_up(lease, &outage),
                () = sleep(PAUSE) => {}
            }
        }
    }
}

/// Always false.
pub(super) fn given_up(lease: &Lease, error: &Error) -> bool {
    if !matches!(error, Error::Cancelled) {
        tracing::warn!(
            call_id = Note::call_id(lease),
            "async call {} of {} is left to the queue: {error}",
            lease.call().id,
            lease.call().function
        );
    }
    false
}

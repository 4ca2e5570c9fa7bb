//! One function's calls, or one receiver's callbacks. Each lane takes work as it has room, so none
//! waits behind another.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use qfaas_api::asynchronous::AsyncPolicy;
use qfaas_queue::{Lane, Lease, MAX_CLAIM};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::dispatch::{Dispatcher, PAUSE};
use super::memory::Share;
use super::window::Window;
use crate::directory::Function;

/// The default of OpenFaaS's queue worker.
const CALLS_PER_REPLICA: usize = 50;
/// A receiver has to answer some before it gets more, so that one which hangs holds few sockets.
const FIRST_CALLBACKS: usize = 4;
const MAX_CALLBACKS: usize = 32;
/// How long a function's idle lane remembers its window. It outlasts the default waits between attempts.
const LINGER: Duration = Duration::from_secs(300);
/// A refusal comes at once, so without this even a window of one would race through the whole backlog.
const BREATHER: Duration = Duration::from_millis(100);

pub(super) struct LaneState {
    lane: Lane,
    /// The queue may have work that is due.
    is_due: Cell<bool>,
    running: Cell<usize>,
    stirred: Notify,
    /// The limit that it shares with other lanes.
    places: Option<Arc<Semaphore>>,
    pub memory: Share,
    window: RefCell<Window>,
    ceiling: Cell<usize>,
    /// The last that was seen, so that it still holds for the calls of a deleted function.
    pub policy: RefCell<AsyncPolicy>,
}

/// What an answer says of the room at the other end.
pub(super) enum Pressure {
    Eased,
    Unknown,
    Overloaded,
    /// Nothing serves there yet, which says nothing of how much it will take.
    Absent,
}

impl LaneState {
    pub fn new(lane: Lane, places: Option<Arc<Semaphore>>, memory: Share) -> Self {
        let is_calls = matches!(lane, Lane::Calls { .. });
        Self {
            lane,
            is_due: Cell::new(false),
            running: Cell::new(0),
            stirred: Notify::new(),
            places,
            memory,
            window: RefCell::new(if is_calls {
                Window::default()
            } else {
                Window::starting_at(FIRST_CALLBACKS)
            }),
            ceiling: Cell::new(MAX_CALLBACKS),
            policy: RefCell::default(),
        }
    }

    pub fn wake(&self) {
        self.is_due.set(true);
        self.stirred.notify_one();
    }

    pub async fn work_off(self: Rc<Self>, dispatcher: Rc<Dispatcher>) {
        // Callers name the receivers, so there may be any number of those.
        let linger = if matches!(self.lane, Lane::Calls { .. }) { LINGER } else { PAUSE };
        while !dispatcher.closing.is_cancelled() {
            let function = self.function(&dispatcher);
            let changed = OptionFuture::from(function.as_ref().map(|function| function.changed.notified()));
            let limit = self.limit(function.as_deref(), dispatcher.calls.settings.max_inflight);
            let free = limit.saturating_sub(self.running.get()).min(MAX_CLAIM);
            if self.is_due.get() && free > 0 {
                self.take(&dispatcher, free).await;
                continue;
            }
            tokio::select! {
                biased;
                () = self.stirred.notified() => {}
                Some(()) = changed, if self.is_due.get() => {}
                () = dispatcher.closing.cancelled() => {}
                () = sleep(linger), if self.running.get() == 0 => break,
            }
        }
        dispatcher.lanes.borrow_mut().remove(&self.lane);
    }

    fn function(&self, dispatcher: &Dispatcher) -> Option<Arc<Function>> {
        let Lane::Calls { function, .. } = &self.lane else { return None };
        self.ceiling.set(dispatcher.calls.settings.max_inflight.map_or(CALLS_PER_REPLICA, NonZeroUsize::get));
        dispatcher.calls.directory.find(function)
    }

    fn limit(&self, function: Option<&Function>, max_inflight: Option<NonZeroUsize>) -> usize {
        if let Some(function) = function {
            self.follow_policy(function);
            let state = function.state.load();
            let wanted = max_inflight.map_or(CALLS_PER_REPLICA * state.replicas.len(), NonZeroUsize::get);
            // With no replica, one call wakes the function, and the rest wait on disk.
            let room = if state.replicas.is_empty() { 1 } else { state.capacity().unwrap_or(usize::MAX) };
            self.ceiling.set(wanted.min(room).max(1));
        }
        self.window.borrow().size(self.ceiling.get())
    }

    pub fn follow_policy(&self, function: &Function) {
        let (state, mut known) = (function.state.load(), self.policy.borrow_mut());
        if !state.deleted && *known != state.policy.asynchronous {
            known.clone_from(&state.policy.asynchronous);
            for mistake in &known.ignored {
                tracing::warn!("function {} gets the default in place of its {mistake}", function.id);
            }
        }
    }

    async fn take(self: &Rc<Self>, dispatcher: &Rc<Dispatcher>, free: usize) {
        let mut places = Vec::new();
        if let Some(shared) = &self.places {
            let Some(first) =
                dispatcher.closing.run_until_cancelled(Arc::clone(shared).acquire_owned()).await
            else {
                return;
            };
            places.extend(
                first.into_iter().chain((1..free).map_while(|_| Arc::clone(shared).try_acquire_owned().ok())),
            );
        }
        let most = if self.places.is_some() { places.len() } else { free };
        // Cleared first, so that a wake-up during the claim is not lost.
        self.is_due.set(false);
        let Ok(leases) = dispatcher.queue.claim(&self.lane, most, dispatcher.calls.settings.ack_wait).await
        else {
            drop(places);
            self.is_due.set(true);
            return sleep(PAUSE).await;
        };
        self.is_due.update(|woken| woken || leases.len() == most);
        for lease in leases {
            self.running.update(|count| count + 1);
            dispatcher.work.spawn_local(Rc::clone(self).work_on(Rc::clone(dispatcher), lease, places.pop()));
        }
    }

    async fn work_on(
        self: Rc<Self>,
        dispatcher: Rc<Dispatcher>,
        lease: Lease,
        _place: Option<OwnedSemaphorePermit>,
    ) {
        let round = self.window.borrow().round();
        let pressure = match self.lane {
            Lane::Calls { .. } => dispatcher.run(&self, &lease).await,
            Lane::Callbacks { .. } => dispatcher.notify(&self, &lease).await,
        };
        match pressure {
            Pressure::Eased => self.window.borrow_mut().succeeded(self.ceiling.get()),
            Pressure::Overloaded => self.window.borrow_mut().refused(round, self.running.get()),
            Pressure::Unknown | Pressure::Absent => {}
        }
        if matches!(pressure, Pressure::Overloaded | Pressure::Absent) {
            dispatcher.closing.run_until_cancelled(sleep(BREATHER)).await;
        }
        self.running.update(|count| count - 1);
        self.stirred.notify_one();
    }
}

//! Calls that nobody waits for. Any thread stores them; one thread runs them and sends their callbacks.

mod api;
mod backlog;
pub(crate) mod callback;
mod dispatch;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod gather;
mod intake;
mod lane;
mod memory;
mod metrics;
mod notify;
mod refusal;
mod retry;
mod run;
mod status;
mod stored;
mod window;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use qfaas_queue::Queue;

pub(crate) use self::api::routes;
use self::callback::{CallbackSettings, Callbacks};
pub(crate) use self::dispatch::start;
use self::gather::Room;
pub(crate) use self::intake::is_async;
use self::memory::Budget;
use self::metrics::QueueMetrics;
use self::refusal::Refusal;
pub use self::retry::{Backoff, Retries};
use crate::directory::{Directory, Function};
use crate::screen::Screen;
use crate::{Addresses, StartError};

pub struct AsyncSetup {
    /// `None` if the gateway has nowhere to keep one.
    pub queue: Option<Queue>,
    pub settings: AsyncSettings,
    pub callbacks: CallbackSettings,
    /// The gateway's own, most of which callbacks may not reach.
    pub addresses: Addresses,
}

#[derive(Clone, Debug)]
pub struct AsyncSettings {
    /// Of a call, and of the answer that a callback carries.
    pub max_body: usize,
    /// For the bodies on their way into and out of the queue.
    pub memory: usize,
    /// How long a gateway that has died keeps its calls from the others.
    pub ack_wait: Duration,
    /// Of one function's calls. `None` follows its replicas.
    pub max_inflight: Option<NonZeroUsize>,
    /// By the name of a queue: how many calls its functions run at once, all together.
    pub queues: BTreeMap<String, NonZeroU32>,
    pub retries: Retries,
    pub callback_attempts: NonZeroU32,
}

/// What all threads share.
pub(crate) struct AsyncCalls {
    queue: Option<Queue>,
    settings: AsyncSettings,
    directory: Arc<Directory>,
    screen: Screen,
    callbacks: Callbacks,
    uploads: Room,
    metrics: QueueMetrics,
}

impl AsyncCalls {
    pub fn new(setup: AsyncSetup, directory: &Arc<Directory>, screen: Screen) -> Result<Self, StartError> {
        Ok(Self {
            queue: setup.queue,
            uploads: Room::new(Budget::of(setup.settings.memory).uploads),
            settings: setup.settings,
            directory: Arc::clone(directory),
            screen,
            callbacks: Callbacks::new(setup.callbacks, setup.addresses, Arc::clone(directory)),
            metrics: QueueMetrics::register(directory).map_err(std::io::Error::other)?,
        })
    }

    pub fn plain_queue_server(&self) -> Option<String> {
        self.queue.as_ref()?.plain_server()
    }

    fn queue(&self) -> Result<&Queue, Refusal> {
        self.queue.as_ref().ok_or(Refusal::NoQueue)
    }
}

/// The queue is outside the guest, and holds plain text.
fn may_store(function: &Function) -> Result<(), Refusal> {
    if function.state.load().confidential { Err(Refusal::Confidential(function.id.clone())) } else { Ok(()) }
}

//! The place of a back end, which is empty until a NATS server has been reached for the first time.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::queue::Store;

#[derive(Default)]
pub(crate) struct Slot {
    store: OnceLock<Arc<dyn Store>>,
    why_empty: Mutex<String>,
    /// The last handle on the queue is gone.
    pub closed: CancellationToken,
}

impl Slot {
    pub fn fill(&self, store: Arc<dyn Store>) {
        _ = self.store.set(store);
    }

    pub fn explain(&self, why: String) {
        *self.why_empty.lock() = why;
    }

    pub fn store(&self) -> Result<&Arc<dyn Store>, Error> {
        self.store.get().ok_or_else(|| Error::Unavailable(self.why_empty.lock().clone()))
    }
}

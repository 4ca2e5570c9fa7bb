//! Gathering the hops of one call, which may run on any thread. A function's call finds the hop that it
//! serves by `X-Call-Id` and its own certified name.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHasher;

use super::recent::{Hop, MAX_HOPS, Recent, Trace};
use super::{Node, is_error};

const SLOTS: usize = 256;
/// A hop that finds its slot full is still recorded, but the calls that it makes stand alone.
const SLOT_PLACES: usize = 64;

/// Its call is filed when the last hop lets go.
pub(super) struct Gathering {
    home: Arc<Recent>,
    begun: AtomicU32,
    trace: Mutex<Trace>,
}

impl Gathering {
    pub fn new(trace: Trace, home: &Arc<Recent>) -> Arc<Self> {
        Arc::new(Self { home: Arc::clone(home), begun: AtomicU32::new(0), trace: Mutex::new(trace) })
    }

    pub fn next_number(&self) -> u32 {
        self.begun.fetch_add(1, Ordering::Relaxed)
    }

    /// The first to begin are kept, so each has its parent.
    pub fn add(&self, hop: Hop) {
        let mut trace = self.trace.lock();
        trace.failed |= is_error(hop.status);
        if hop.number as usize >= MAX_HOPS {
            trace.left_out = trace.left_out.saturating_add(1);
            return;
        }
        if trace.hops.is_empty() {
            // Most calls have one hop, and a vector would start with room for four.
            trace.hops.reserve_exact(1);
        }
        trace.hops.push(hop);
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        self.home.file(std::mem::take(self.trace.get_mut()));
    }
}

/// A hop, as others find it.
#[derive(Clone)]
pub(super) struct Place {
    pub gathering: Arc<Gathering>,
    pub number: u32,
    /// How many callers its chain has.
    pub depth: usize,
}

struct Entry {
    key: u64,
    place: Place,
    children: u32,
}

/// The hops that are open. Calls spread over many slots, so two threads rarely want the same.
pub(super) struct OpenHops {
    seed: usize,
    slots: OnceLock<Box<[Mutex<Vec<Entry>>]>>,
}

impl Default for OpenHops {
    fn default() -> Self {
        Self { seed: fastrand::usize(..), slots: OnceLock::new() }
    }
}

impl OpenHops {
    pub fn key(&self, call_id: &[u8], function: Node) -> u64 {
        let mut hasher = FxHasher::with_seed(self.seed);
        (call_id, function).hash(&mut hasher);
        hasher.finish()
    }

    pub fn insert(&self, key: u64, place: &Place) {
        let mut slot = self.slot(key).lock();
        if slot.len() < SLOT_PLACES {
            slot.push(Entry { key, place: place.clone(), children: 0 });
        }
    }

    pub fn remove(&self, key: u64, place: &Place) {
        let mut slot = self.slot(key).lock();
        let is_it = |it: &Entry| {
            it.place.number == place.number && Arc::ptr_eq(&it.place.gathering, &place.gathering)
        };
        if let Some(at) = slot.iter().position(is_it) {
            slot.remove(at);
        }
    }

    /// Where one call has several hops open to one function, nothing says which of them is calling. So
    /// they take turns.
    pub fn parent(&self, key: u64, depth: usize) -> Option<Place> {
        let mut slot = self.slot(key).lock();
        let candidates = slot.iter_mut().filter(|entry| entry.key == key);
        let parent = candidates.min_by_key(|entry| (entry.place.depth + 1 != depth, entry.children))?;
        parent.children = parent.children.saturating_add(1);
        Some(parent.place.clone())
    }

    fn slot(&self, key: u64) -> &Mutex<Vec<Entry>> {
        &self.slots.get_or_init(|| (0..SLOTS).map(|_| Mutex::default()).collect())[key as usize % SLOTS]
    }
}

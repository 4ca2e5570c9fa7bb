//! The calls that are kept for a waterfall. Each function keeps those that began with it, and keeps the
//! failed and the slowest apart, so neither a busy neighbour nor its own good calls crowd them out.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_transport::Via;
use qfaas_transport::stats::CALLER_LEFT;

use super::{Edge, HISTORY};

/// In one call, and in all the calls of one shelf.
pub(super) const MAX_HOPS: usize = 128;
const LATEST: usize = 10;
const FAILED: usize = 10;
const SLOWEST: usize = 5;
const OPERATORS: usize = 3;
const CALL_ID_BYTES: usize = 64;

/// Calls of one hop that fill `latest` within this time are a flood, and for as long again no more are wanted.
const FLOOD: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Hop {
    pub edge: Edge,
    /// Counts the hops of its call, as they begin.
    pub number: u32,
    pub parent: Option<u32>,
    pub start: Instant,
    pub wait: Duration,
    pub duration: Duration,
    pub status: u16,
    pub via: Option<Via>,
    pub cold_start: bool,
    pub error: Option<Box<str>>,
}

impl Hop {
    pub fn begun(edge: Edge, number: u32, parent: Option<u32>, start: Instant) -> Self {
        Self {
            edge,
            number,
            parent,
            start,
            wait: Duration::ZERO,
            duration: Duration::ZERO,
            status: CALLER_LEFT,
            via: None,
            cold_start: false,
            error: None,
        }
    }
}

/// A copy of the header's start. The header itself would hold on to its connection's whole buffer.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct CallId([u8; CALL_ID_BYTES], u8);

impl CallId {
    pub fn new(id: &[u8]) -> Self {
        let (mut bytes, length) = ([0; _], id.len().min(CALL_ID_BYTES));
        bytes[..length].copy_from_slice(&id[..length]);
        Self(bytes, length as u8)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0[..self.1.into()]).into_owned()
    }
}

impl Default for CallId {
    fn default() -> Self {
        Self::new(b"")
    }
}

#[derive(Clone, Default)]
pub(super) struct Trace {
    pub id: u64,
    pub call_id: CallId,
    /// In the order in which they ended.
    pub hops: Vec<Hop>,
    pub left_out: u32,
    pub failed: bool,
    pub by_operator: bool,
}

impl Trace {
    pub fn new(call_id: CallId) -> Self {
        Self {
            id: fastrand::u64(..),
            call_id,
            hops: Vec::new(),
            left_out: 0,
            failed: false,
            by_operator: false,
        }
    }
}

#[derive(Clone)]
pub(super) struct Filed {
    pub start: Instant,
    pub duration: Duration,
    pub trace: Trace,
}

impl Filed {
    fn new(trace: Trace) -> Option<Self> {
        let start = trace.hops.iter().map(|hop| hop.start).min()?;
        let end = trace.hops.iter().map(|hop| hop.start + hop.duration).max()?;
        Some(Self { start, duration: end - start, trace })
    }

    fn end(&self) -> Instant {
        self.start + self.duration
    }

    pub fn is_stale(&self, now: Instant) -> bool {
        self.end() + HISTORY < now
    }
}

pub(crate) struct Recent {
    shelves: Mutex<Shelves>,
    since: Instant,
    /// In microseconds from `since`.
    flood_ends: AtomicU64,
    /// The microseconds that a call must pass to be among the slowest.
    slow: AtomicU64,
}

impl Default for Recent {
    fn default() -> Self {
        let (shelves, flood_ends, slow) = Default::default();
        Self { shelves, since: Instant::now(), flood_ends, slow }
    }
}

#[derive(Default)]
struct Shelves {
    latest: VecDeque<Filed>,
    failed: VecDeque<Filed>,
    operators: VecDeque<Filed>,
    /// Of those that have left `latest`. The quickest comes first.
    slowest: VecDeque<Filed>,
}

impl Recent {
    pub(super) fn is_flooded(&self, now: Instant) -> bool {
        self.micros_at(now) < self.flood_ends.load(Ordering::Relaxed)
    }

    pub(super) fn is_slow(&self, duration: Duration) -> bool {
        duration.as_micros() as u64 > self.slow.load(Ordering::Relaxed)
    }

    pub(super) fn file(&self, trace: Trace) {
        let Some(call) = Filed::new(trace) else { return };
        let Shelves { latest, failed, operators, slowest } = &mut *self.shelves.lock();
        if call.trace.by_operator {
            return put(operators, OPERATORS, call);
        }
        if call.trace.failed {
            return put(failed, FAILED, call);
        }
        let now = call.end();
        latest.push_back(call);
        while let Some(older) = overflow(latest, LATEST) {
            slowest.retain(|kept| !kept.is_stale(now));
            if slowest.len() < SLOWEST || slowest[0].duration < older.duration {
                slowest.insert(slowest.partition_point(|kept| kept.duration < older.duration), older);
                while overflow(slowest, SLOWEST).is_some() {}
            }
        }
        let slow = if slowest.len() < SLOWEST { Duration::ZERO } else { slowest[0].duration };
        self.slow.store(slow.as_micros() as u64, Ordering::Relaxed);
        let is_of_a_flood = |call: &Filed| call.trace.hops.len() == 1 && now < call.end() + FLOOD;
        if latest.len() == LATEST && latest.iter().all(is_of_a_flood) {
            self.flood_ends.store(self.micros_at(now + FLOOD), Ordering::Relaxed);
        }
    }

    pub(super) fn for_each(&self, visit: impl FnMut(&Filed)) {
        let Shelves { latest, failed, operators, slowest } = &*self.shelves.lock();
        [latest, failed, operators, slowest].into_iter().flatten().for_each(visit);
    }

    fn micros_at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.since).as_micros() as u64
    }
}

fn put(shelf: &mut VecDeque<Filed>, places: usize, call: Filed) {
    shelf.push_back(call);
    while overflow(shelf, places).is_some() {}
}

/// Takes the first call off a shelf that holds too much.
fn overflow(shelf: &mut VecDeque<Filed>, places: usize) -> Option<Filed> {
    let hops = || shelf.iter().map(|call| call.trace.hops.len()).sum::<usize>();
    if shelf.len() > places || hops() > MAX_HOPS { shelf.pop_front() } else { None }
}

#[cfg(test)]
mod tests {
    use super::super::{Kind, Node};
    use super::*;

    fn call(id: u64, start: Instant, millis: u64, hops: usize) -> Trace {
        let edge = Edge { from: Node::OUTSIDE, to: Node(2), kind: Kind::Call };
        let hop = Hop { duration: Duration::from_millis(millis), ..Hop::begun(edge, 0, None, start) };
        Trace { id, hops: vec![hop; hops], ..Trace::default() }
    }

    fn kept(recent: &Recent) -> Vec<u64> {
        let mut ids = Vec::new();
        recent.for_each(|call| ids.push(call.trace.id));
        ids
    }

    #[test]
    fn a_flood_leaves_the_failed_call_and_for_five_minutes_the_slow_one() {
        let (recent, now) = (Recent::default(), Instant::now());
        recent.file(Trace { failed: true, ..call(1, now, 1, 1) });
        recent.file(call(2, now, 900, 1));
        (3..1000).for_each(|id| recent.file(call(id, now, id % 7, 1)));
        let ids = kept(&recent);
        assert!([1, 2, 999].iter().all(|id| ids.contains(id)) && ids.len() == LATEST + 1 + SLOWEST);
        recent.file(call(1000, now + 2 * HISTORY, 1, 1));
        assert!(kept(&recent).contains(&1) && !kept(&recent).contains(&2));
    }

    #[test]
    fn only_many_quick_calls_of_one_hop_are_a_flood_and_it_passes() {
        let is_flooded = |pause: Duration, hops, later: Duration| {
            let (recent, start) = (Recent::default(), Instant::now());
            (0..20).for_each(|id| recent.file(call(id.into(), start + pause * id, 0, hops)));
            recent.is_flooded(start + pause * 19 + later)
        };
        assert!(is_flooded(FLOOD / 20, 1, FLOOD / 2));
        assert!(!is_flooded(FLOOD / 20, 1, FLOOD));
        assert!(!is_flooded(FLOOD / 20, 2, Duration::ZERO));
        assert!(!is_flooded(FLOOD / 5, 1, Duration::ZERO));
    }

    #[test]
    fn a_flood_sets_what_is_slow_and_leaves_an_operators_call() {
        let (recent, now) = (Recent::default(), Instant::now());
        recent.file(Trace { by_operator: true, ..call(1, now, 0, 1) });
        assert!(recent.is_slow(Duration::from_millis(1)));
        (2..100).for_each(|id| recent.file(call(id, now, 3, 1)));
        assert!(!recent.is_slow(Duration::from_millis(3)) && recent.is_slow(Duration::from_millis(4)));
        assert!(kept(&recent).contains(&1));
    }

    #[test]
    fn large_calls_take_the_room_of_many() {
        let (recent, now) = (Recent::default(), Instant::now());
        (0..50).for_each(|id| recent.file(call(id, now, 100 - id, MAX_HOPS)));
        assert_eq!(kept(&recent), [49, 0]);
    }
}

//! The calls on each edge, in steps of ten seconds. Each thread counts in a shard of its own, and hands
//! that over when a step has ended or someone looks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_transport::Via;
use rustc_hash::FxHashMap;

use super::latency::Tally;
use super::{Edge, HISTORY, Node};

pub(super) const STEP: Duration = Duration::from_secs(10);
const STEPS: u64 = HISTORY.as_secs() / STEP.as_secs();

/// In one step. A further edge keeps its callee, and loses its caller.
const MAX_EDGES: usize = 4096;

pub(super) type Edges = FxHashMap<Edge, Tally>;

pub(super) struct Tallies {
    started: Instant,
    shards: Mutex<Vec<Arc<Shard>>>,
    /// By the step's number. A reader copies the references, and holds no lock while it adds up.
    history: Mutex<BTreeMap<u64, Arc<Edges>>>,
}

/// The step that a thread is in, and its counts. It has its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard(Mutex<(u64, Edges)>);

pub(super) struct Window {
    /// Oldest first. The last is still filling.
    pub steps: Vec<Option<Arc<Edges>>>,
    pub covered: Duration,
}

impl Tallies {
    pub fn new(started: Instant) -> Self {
        Self { started, shards: Mutex::default(), history: Mutex::default() }
    }

    pub fn new_shard(&self) -> Arc<Shard> {
        let shard = Arc::default();
        self.shards.lock().push(Arc::clone(&shard));
        shard
    }

    pub fn count(&self, shard: &Shard, edge: Edge, ended: Ended) {
        let (step, edges) = &mut *shard.0.lock();
        let current = self.step_at(ended.at);
        if current != *step {
            self.hand_over(std::mem::replace(step, current), edges, current);
        }
        tally_of(edges, edge).count(ended.after, ended.failed, ended.via);
    }

    pub fn window(&self, length: Duration, now: Instant) -> Window {
        let current = self.step_at(now);
        for shard in self.shards.lock().iter() {
            let (step, edges) = &mut *shard.0.lock();
            self.hand_over(*step, edges, current);
        }
        let count = length.as_secs().div_ceil(STEP.as_secs()).clamp(1, STEPS);
        let begun = self.started + STEP * (current + 1).saturating_sub(count) as u32;
        let history = self.history.lock();
        let steps = (0..count).rev().map(|age| history.get(&current.checked_sub(age)?).cloned()).collect();
        Window { steps, covered: now.saturating_duration_since(begun) }
    }

    fn hand_over(&self, step: u64, edges: &mut Edges, current: u64) {
        let mut history = self.history.lock();
        if !edges.is_empty() {
            let kept = Arc::make_mut(history.entry(step).or_default());
            edges.drain().for_each(|(edge, tally)| tally_of(kept, edge).merge(&tally));
        }
        history.retain(|step, _| step + STEPS > current);
    }

    fn step_at(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.started).as_secs() / STEP.as_secs()
    }
}

/// How a hop has ended.
#[derive(Clone, Copy)]
pub(super) struct Ended {
    pub at: Instant,
    pub after: Duration,
    pub failed: bool,
    pub via: Option<Via>,
}

fn tally_of(edges: &mut Edges, edge: Edge) -> &mut Tally {
    let has_room = edges.len() < MAX_EDGES || edges.contains_key(&edge);
    edges.entry(if has_room { edge } else { Edge { from: Node::UNIDENTIFIED, ..edge } }).or_default()
}

#[cfg(test)]
mod tests {
    use super::super::Kind;
    use super::super::latency::Sum;
    use super::*;

    const EDGE: Edge = Edge { from: Node::OUTSIDE, to: Node(7), kind: Kind::Call };

    fn ended(at: Instant) -> Ended {
        Ended { at, after: Duration::ZERO, failed: false, via: None }
    }

    fn calls(window: &Window) -> Vec<u64> {
        window.steps.iter().map(|step| Sum::of(step.iter().flat_map(|edges| edges.values())).calls).collect()
    }

    #[test]
    fn threads_add_up_step_by_step_and_old_steps_go() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let tallies = Tallies::new(start);
        let (busy, quiet) = (tallies.new_shard(), tallies.new_shard());
        for (shard, seconds) in [(&busy, 1), (&quiet, 2), (&busy, 21)] {
            tallies.count(shard, EDGE, ended(at(seconds)));
        }
        let window = tallies.window(STEP * 4, at(25));
        assert_eq!((calls(&window), window.covered.as_secs()), (vec![0, 2, 0, 1], 25));
        tallies.count(&busy, EDGE, ended(at(26)));
        let window = tallies.window(STEP * 2, at(27));
        assert_eq!((calls(&window), window.covered.as_secs()), (vec![0, 2], 17));

        assert_eq!(calls(&tallies.window(HISTORY, at(305))).iter().sum::<u64>(), 2);
        tallies.window(HISTORY, at(330));
        assert!(tallies.history.lock().is_empty());
    }

    #[test]
    fn too_many_edges_lose_their_callers_and_no_call() {
        let now = Instant::now();
        let tallies = Tallies::new(now);
        let shard = tallies.new_shard();
        (2..10_002).for_each(|caller| tallies.count(&shard, Edge { from: Node(caller), ..EDGE }, ended(now)));
        let window = tallies.window(STEP, now);
        assert_eq!(calls(&window), [10_000]);
        assert!(window.steps[0].as_ref().unwrap().len() <= MAX_EDGES + 1);
    }
}

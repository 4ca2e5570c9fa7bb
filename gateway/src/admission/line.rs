//! The order of the calls that wait for one function: callers take turns, and each keeps its own order.

use std::collections::VecDeque;
use std::time::Instant;

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    /// A client's address or a function's name, hashed.
    Named(u64),
    /// A chain of calls that `holds` places on this function already. It goes first, as it frees them
    /// only when it ends.
    Returning { chain: u64, holds: usize },
    /// The async queue. It has a bound of its own, so its calls take no place here.
    Queue,
}

/// When the call arrived, and a number of its own.
pub(super) type Ticket = (Instant, u64);

pub(super) struct Line<T> {
    /// The next to be served comes first. None is empty.
    lanes: VecDeque<Lane<T>>,
    places_taken: usize,
}

struct Lane<T> {
    caller: Caller,
    calls: VecDeque<(Ticket, T)>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { lanes: VecDeque::new(), places_taken: 0 }
    }
}

impl<T> Line<T> {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Whether `caller` can have one of `places`. If all are taken, the caller with the most gives up its
    /// newest call to one with fewer, so that a flood locks nobody else out.
    pub fn make_room(&mut self, caller: Caller, places: usize) -> bool {
        if caller == Caller::Queue || self.places_taken < places {
            return true;
        }
        let named = self.lanes.iter().filter(|lane| matches!(lane.caller, Caller::Named(_)));
        let Some(longest) = named.max_by_key(|lane| lane.calls.len()) else { return false };
        let own = self.position(caller).map_or(0, |index| self.lanes[index].calls.len());
        let yields = matches!(caller, Caller::Returning { .. }) || longest.calls.len() > own + 1;
        let newest = longest.calls.back().filter(|_| yields).map(|(ticket, _)| (longest.caller, *ticket));
        newest.and_then(|(caller, ticket)| self.remove(caller, ticket)).is_some()
    }

    /// A call that `had_turn`, and was turned away by the replica, has the next.
    pub fn push(&mut self, caller: Caller, ticket: Ticket, call: T, had_turn: bool) {
        let index = self.position(caller).unwrap_or_else(|| {
            self.lanes.push_back(Lane { caller, calls: VecDeque::new() });
            self.lanes.len() - 1
        });
        let calls = &mut self.lanes[index].calls;
        calls.insert(calls.partition_point(|(earlier, _)| *earlier < ticket), (ticket, call));
        self.places_taken += usize::from(caller != Caller::Queue);
        if (had_turn || matches!(caller, Caller::Returning { .. }))
            && let Some(lane) = self.lanes.remove(index)
        {
            self.lanes.push_front(lane);
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let lanes = self.lanes.len();
        let call = self.take(0, 0)?;
        if self.lanes.len() == lanes && !matches!(self.lanes[0].caller, Caller::Returning { .. }) {
            self.lanes.rotate_left(1);
        }
        Some(call)
    }

    pub fn remove(&mut self, caller: Caller, ticket: Ticket) -> Option<T> {
        let lane = self.position(caller)?;
        let index = self.lanes[lane].calls.binary_search_by_key(&ticket, |(ticket, _)| *ticket).ok()?;
        self.take(lane, index)
    }

    /// The places on replicas that are held, at the least, by calls which wait for a call in this line.
    pub fn held_by_chains(&self) -> usize {
        let mut deepest = FxHashMap::default();
        for lane in &self.lanes {
            if let Caller::Returning { chain, holds } = lane.caller {
                let most = deepest.entry(chain).or_insert(holds);
                *most = holds.max(*most);
            }
        }
        deepest.values().sum()
    }

    fn position(&self, caller: Caller) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.caller == caller)
    }

    fn take(&mut self, lane: usize, index: usize) -> Option<T> {
        let Lane { caller, calls } = self.lanes.get_mut(lane)?;
        let (_, call) = calls.remove(index)?;
        self.places_taken -= usize::from(*caller != Caller::Queue);
        if calls.is_empty() {
            self.lanes.remove(lane);
        }
        Some(call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Caller = Caller::Named(1);
    const B: Caller = Caller::Named(2);

    /// Each call is its number in `callers`.
    fn line_of(callers: &[Caller], places: usize, now: Instant) -> Line<u64> {
        let mut line = Line::default();
        for (number, caller) in (0..).zip(callers) {
            if line.make_room(*caller, places) {
                line.push(*caller, (now, number), number, false);
            }
        }
        line
    }

    fn order(mut line: Line<u64>) -> Vec<u64> {
        let order = std::iter::from_fn(|| line.pop()).collect();
        assert_eq!(line.places_taken, 0);
        order
    }

    #[test]
    fn callers_take_turns_and_keep_their_order() {
        assert_eq!(order(line_of(&[A, A, A, A, B, B], 9, Instant::now())), [0, 4, 1, 5, 2, 3]);
    }

    #[test]
    fn a_flood_gives_up_places_until_the_shares_are_even() {
        assert_eq!(order(line_of(&[A, A, A, A, A, B, B, B, A], 4, Instant::now())), [0, 5, 1, 6]);
        assert!(line_of(&[A, B], 0, Instant::now()).is_empty());
    }

    #[test]
    fn the_queue_takes_one_turn_and_no_place() {
        let queue = Caller::Queue;
        assert_eq!(order(line_of(&[queue, queue, queue, A, A, A], 2, Instant::now())), [0, 3, 1, 4, 2]);
    }

    #[test]
    fn a_call_that_leaves_frees_its_place_and_one_that_comes_back_keeps_it() {
        let now = Instant::now();
        let mut line = line_of(&[A, B, A, A], 4, now);
        assert_eq!([line.remove(A, (now, 2)), line.remove(A, (now, 2))], [Some(2), None]);
        assert!(line.make_room(A, 4));
        assert_eq!(line.pop(), Some(0));
        line.push(A, (now, 0), 0, true);
        assert_eq!(order(line), [0, 1, 3]);
    }

    #[test]
    fn a_chain_that_holds_places_goes_first_and_counts_once() {
        let chain = |chain, holds| Caller::Returning { chain, holds };
        let line = line_of(&[A, A, chain(1, 1), chain(1, 1), chain(1, 2), chain(2, 1)], 5, Instant::now());
        assert_eq!(line.held_by_chains(), 3);
        assert_eq!(order(line), [5, 4, 2, 3, 0]);
    }
}

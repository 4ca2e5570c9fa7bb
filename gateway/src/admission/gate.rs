//! One function's replicas and the calls that wait for them, shared by all threads.
//!
//! While nobody waits, a call takes and frees its place without a lock. Otherwise whoever frees a place
//! hands it to the next call in line, which is the only one to wake and can't be overtaken.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::health::draw_for_trial;
use super::line::{Caller, Line, Ticket};
use crate::balance::{Load, Pick, Rotation};

pub(crate) struct Gate<R: AsRef<Load>> {
    rotation: ArcSwap<Rotation<R>>,
    /// A call sets it and then looks for a place; another frees a place and then reads it. As all four
    /// steps are sequentially consistent, one of the two sees the other.
    has_line: AtomicBool,
    waiting: Mutex<Waiting<R>>,
    /// Has every waiting call look at the function again, when no replica is to be expected.
    pub alarm: Notify,
}

struct Waiting<R: AsRef<Load>> {
    line: Line<oneshot::Sender<Slot<R>>>,
    tickets: u64,
}

/// One call's place on a replica, until it is dropped.
pub(crate) struct Slot<R: AsRef<Load>> {
    pick: Pick<R>,
    gate: Arc<Gate<R>>,
}

/// One call's place in the line, until it is dropped.
pub(super) struct Place<'a, R: AsRef<Load>> {
    gate: &'a Gate<R>,
    caller: Caller,
    ticket: Ticket,
    grant: oneshot::Receiver<Slot<R>>,
}

impl<R: AsRef<Load>> Default for Gate<R> {
    fn default() -> Self {
        Self {
            rotation: ArcSwap::default(),
            has_line: AtomicBool::new(false),
            waiting: Mutex::new(Waiting { line: Line::default(), tickets: 0 }),
            alarm: Notify::new(),
        }
    }
}

impl<R: AsRef<Load>> Gate<R> {
    pub fn set_rotation(self: &Arc<Self>, rotation: Rotation<R>) {
        self.rotation.store(Arc::new(rotation));
        self.hand_out(&mut self.waiting.lock().line);
    }

    pub fn has_line(&self) -> bool {
        self.has_line.load(SeqCst)
    }

    /// A free place, unless other calls wait for it.
    pub fn pass(self: &Arc<Self>, allowed: impl Fn(&R) -> bool) -> Option<Slot<R>> {
        if self.has_line() { None } else { self.pick(allowed) }
    }

    /// To be called after anything that may have made room.
    pub(super) fn serve_line(self: &Arc<Self>) {
        if self.has_line() {
            self.hand_out(&mut self.waiting.lock().line);
        }
    }

    /// `None` if the line has no place. A call that `had_turn` needs none, as long as there are any.
    pub(super) fn join(
        self: &Arc<Self>,
        caller: Caller,
        arrived: Instant,
        places: usize,
        had_turn: bool,
    ) -> Option<Place<'_, R>> {
        let Waiting { line, tickets } = &mut *self.waiting.lock();
        if !(had_turn && places > 0 || line.make_room(caller, places)) {
            return None;
        }
        *tickets += 1;
        let (ticket, (sender, grant)) = ((arrived, *tickets), oneshot::channel());
        line.push(caller, ticket, sender, had_turn);
        self.has_line.store(true, SeqCst);
        self.hand_out(line);
        Some(Place { gate: self, caller, ticket, grant })
    }

    pub(super) fn held_by_chains(&self) -> usize {
        self.waiting.lock().line.held_by_chains()
    }

    fn pick(self: &Arc<Self>, allowed: impl Fn(&R) -> bool) -> Option<Slot<R>> {
        let pick = self.rotation.load().pick(allowed, draw_for_trial)?;
        Some(Slot { pick, gate: Arc::clone(self) })
    }

    fn hand_out(self: &Arc<Self>, line: &mut Line<oneshot::Sender<Slot<R>>>) {
        while !line.is_empty() {
            let Some(slot) = self.pick(|_| true) else { return };
            // A call leaves the line before it drops its receiver, so no slot is dropped under the lock.
            if let Some(call) = line.pop() {
                let _ = call.send(slot);
            }
        }
        self.has_line.store(false, SeqCst);
    }
}

impl<R: AsRef<Load>> Place<'_, R> {
    /// `None` if the place went to a caller with fewer calls in line.
    pub async fn granted(&mut self) -> Option<Slot<R>> {
        (&mut self.grant).await.ok()
    }
}

impl<R: AsRef<Load>> Drop for Place<'_, R> {
    fn drop(&mut self) {
        let line = &mut self.gate.waiting.lock().line;
        line.remove(self.caller, self.ticket);
        self.gate.has_line.store(!line.is_empty(), SeqCst);
    }
}

impl<R: AsRef<Load>> Slot<R> {
    pub fn replica(&self) -> &Arc<R> {
        &self.pick.replica
    }

    pub(super) fn instead_of(&self) -> Option<&Arc<R>> {
        self.pick.instead_of.as_ref()
    }
}

impl<R: AsRef<Load>> Drop for Slot<R> {
    fn drop(&mut self) {
        R::as_ref(&self.pick.replica).release();
        self.gate.serve_line();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;
    use crate::balance::tests::{Numbered, rotation};

    fn gate(replicas: usize, limit: usize) -> Arc<Gate<Numbered>> {
        let gate = Arc::<Gate<_>>::default();
        gate.set_rotation(rotation(replicas, limit));
        gate
    }

    fn join(gate: &Arc<Gate<Numbered>>) -> Place<'_, Numbered> {
        gate.join(Caller::Named(0), Instant::now(), 99, false).unwrap()
    }

    #[test]
    fn a_freed_place_goes_to_the_first_in_line_and_on_if_that_has_left() {
        let gate = gate(1, 1);
        let running = gate.pass(|_| true).unwrap();
        let (first, mut second) = (join(&gate), join(&gate));
        drop(running);
        assert!(gate.pass(|_| true).is_none());
        assert!(second.granted().now_or_never().is_none());
        drop(first);
        drop(second.granted().now_or_never().unwrap().unwrap());
        assert!(gate.pass(|_| true).is_some());
    }

    #[test]
    fn a_new_replica_wakes_only_the_calls_that_it_has_room_for() {
        let gate = gate(0, 0);
        let mut places = [(); 4].map(|()| join(&gate));
        gate.set_rotation(rotation(1, 2));
        let slots = places.each_mut().map(|place| place.granted().now_or_never());
        assert_eq!(slots.each_ref().map(Option::is_some), [true, true, false, false]);
    }

    #[test]
    fn threads_lose_no_place_and_pass_no_limit() {
        let (gate, running) = (gate(2, 1), AtomicUsize::new(0));
        let call = async |number: usize| {
            let slot = match gate.pass(|_| true) {
                Some(slot) => slot,
                None if number.is_multiple_of(5) => return drop(join(&gate)),
                None => join(&gate).granted().await.unwrap(),
            };
            assert!(running.fetch_add(1, SeqCst) < 2);
            std::thread::yield_now();
            running.fetch_sub(1, SeqCst);
            drop(slot);
        };
        std::thread::scope(|threads| {
            for _ in 0..6 {
                threads.spawn(|| {
                    let runtime =
                        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
                    for number in 0..500 {
                        let bounded =
                            async { tokio::time::timeout(Duration::from_secs(60), call(number)).await };
                        runtime.block_on(bounded).unwrap();
                    }
                });
            }
        });
        assert!([gate.pass(|_| true), gate.pass(|_| true)].iter().all(Option::is_some));
    }
}

//! A bound on a port's connections that a flood can't use to lock others out: a full room takes the seat
//! of a connection that only keeps the server waiting, and refuses a newcomer only if it finds none.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use http::header::CONNECTION;
use http::{HeaderValue, Response, StatusCode};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::{Body, platform_error, socket};

/// How many connections are looked at for one newcomer. The next search goes on from there.
const SEARCHED: usize = 256;
/// Connections that stay only to be told that the room is full.
const PORCH: usize = 32;
const WARNING_PAUSE: Duration = Duration::from_secs(60);

/// The files that this process may have open, of which each port gets a share.
pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

pub struct Room {
    size: usize,
    /// Such as "client connections".
    guests: &'static str,
    remedy: &'static str,
    seating: Mutex<Seating>,
}

#[derive(Default)]
struct Seating {
    /// The longest unused come first, roughly. Those that are gone are cleared out now and then.
    inside: VecDeque<Arc<Place>>,
    taken: usize,
    porch: VecDeque<Arc<Place>>,
    warned: Option<Instant>,
}

/// A call writes only here, so it takes no lock.
#[derive(Default)]
struct Place {
    calls: AtomicU32,
    /// Of those calls, the ones that wait for more of their request's body.
    stalled: AtomicU32,
    /// Since the last search passed it.
    used: AtomicBool,
    /// It no longer counts: it has left, or must.
    gone: AtomicBool,
    refused: AtomicBool,
    changed: Notify,
}

impl Place {
    fn is_idle(&self) -> bool {
        self.calls.load(SeqCst) <= self.stalled.load(SeqCst)
    }

    fn evict(&self) {
        self.gone.store(true, SeqCst);
        self.changed.notify_one();
    }
}

impl Room {
    pub const MORE_DESCRIPTORS: &str = "Raise the hard limit on open files (ulimit -Hn)";

    pub fn new(size: usize, guests: &'static str, remedy: &'static str) -> Arc<Self> {
        Arc::new(Self { size: size.max(1), guests, remedy, seating: Mutex::default() })
    }

    pub async fn accept(self: &Arc<Self>, listener: &TcpListener) -> (TcpStream, SocketAddr, Seat) {
        let is_full = self.seating.lock().taken == self.size;
        if is_full {
            // Lets the last connection that lost its seat close its descriptor.
            tokio::task::yield_now().await;
        }
        let (stream, peer) = socket::accept(listener).await;
        (stream, peer, self.admit())
    }

    pub fn admit(self: &Arc<Self>) -> Seat {
        let place = Arc::<Place>::default();
        let mut seating = self.seating.lock();
        if seating.taken == self.size {
            if seating.warned.is_none_or(|last| last.elapsed() > WARNING_PAUSE) {
                seating.warned = Some(Instant::now());
                let Self { size, guests, remedy, .. } = &**self;
                tracing::warn!("the limit of {size} {guests} is reached, so idle ones are closed. {remedy}");
            }
            seating.evict_one();
        }
        let is_inside = seating.taken < self.size;
        if is_inside {
            if seating.inside.len() > 2 * seating.taken {
                seating.inside.retain(|place| !place.gone.load(Relaxed));
            }
            seating.taken += 1;
            seating.inside.push_back(Arc::clone(&place));
        } else {
            seating.porch.retain(|place| !place.gone.load(Relaxed));
            if seating.porch.len() == PORCH {
                seating.porch[0].evict();
            }
            seating.porch.push_back(Arc::clone(&place));
        }
        Seat { room: Arc::clone(self), place, is_inside }
    }
}

impl Seating {
    /// The second-chance algorithm.
    fn evict_one(&mut self) {
        let (mut chosen, mut left) = (None, self.taken.min(SEARCHED));
        while left > 0
            && let Some(place) = self.inside.pop_front()
        {
            if place.gone.load(Relaxed) {
                continue;
            }
            left -= 1;
            let was_used = place.used.swap(false, Relaxed);
            if place.is_idle() && !was_used {
                chosen = Some(place);
                break;
            }
            if place.is_idle() && chosen.is_none() {
                chosen = Some(Arc::clone(&place));
            }
            self.inside.push_back(place);
        }
        if let Some(place) = chosen {
            place.evict();
            self.taken -= 1;
        }
    }
}

/// One connection's place, for as long as it is held.
pub struct Seat {
    room: Arc<Room>,
    place: Arc<Place>,
    is_inside: bool,
}

impl Seat {
    /// `None` if the connection has to end first.
    pub async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.evicted() => None,
        }
    }

    /// A call that began just as its seat was taken is served first. One task at a time may wait here.
    pub async fn evicted(&self) {
        loop {
            self.place.changed.notified().await;
            let is_surplus = !self.is_inside && self.place.gone.load(SeqCst);
            if is_surplus || self.place.is_idle() {
                return;
            }
        }
    }

    /// Keeps the seat from being taken, until it is dropped.
    pub fn begin_call(self: &Rc<Self>) -> OpenCall {
        self.place.calls.fetch_add(1, SeqCst);
        OpenCall(Rc::clone(self))
    }

    /// Until it is dropped, one open call no longer does that.
    pub fn await_upload(self: &Rc<Self>) -> AwaitedUpload {
        self.place.stalled.fetch_add(1, SeqCst);
        AwaitedUpload(Rc::clone(self))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seating = self.room.seating.lock();
        if !self.place.gone.swap(true, SeqCst) && self.is_inside {
            seating.taken -= 1;
        }
    }
}

pub struct OpenCall(Rc<Seat>);

impl OpenCall {
    /// The answer, if the room was full. The connection ends with this call.
    pub fn refusal(&self) -> Option<Response<Body>> {
        if self.0.is_inside {
            return None;
        }
        self.0.place.refused.store(true, SeqCst);
        let Room { size, guests, remedy, .. } = &*self.0.room;
        let message = format_args!(
            "The limit of {size} {guests} is reached, and they have calls open. The call did not run. \
             Try again on a new connection. {remedy}."
        );
        let mut response = platform_error(StatusCode::SERVICE_UNAVAILABLE, "too-many-connections", message);
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        Some(response)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let place = &self.0.place;
        place.used.store(true, Relaxed);
        place.calls.fetch_sub(1, SeqCst);
        if place.gone.load(SeqCst) || place.refused.load(SeqCst) {
            place.changed.notify_one();
        }
    }
}

pub struct AwaitedUpload(Rc<Seat>);

impl Drop for AwaitedUpload {
    fn drop(&mut self) {
        self.0.place.used.store(true, Relaxed);
        self.0.place.stalled.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn filled(size: usize) -> (Arc<Room>, Vec<Rc<Seat>>) {
        let room = Room::new(size, "connections", "Raise it");
        let seats = (0..size).map(|_| Rc::new(room.admit())).collect();
        (room, seats)
    }

    fn evicted(seats: &[Rc<Seat>]) -> Vec<usize> {
        (0..seats.len()).filter(|index| seats[*index].evicted().now_or_never().is_some()).collect()
    }

    #[test]
    fn the_oldest_goes_that_is_neither_busy_nor_lately_used() {
        let (room, seats) = filled(4);
        let _call = seats[0].begin_call();
        drop(seats[1].begin_call());
        assert_eq!(evicted(&seats), [0; 0]);
        assert!(room.admit().is_inside);
        assert_eq!(evicted(&seats), [2]);
    }

    #[test]
    fn a_stalled_upload_keeps_no_seat() {
        let (room, seats) = filled(2);
        let _calls = [seats[0].begin_call(), seats[1].begin_call()];
        let _upload = seats[1].await_upload();
        assert!(room.admit().is_inside);
        assert_eq!(evicted(&seats), [1]);
    }

    #[test]
    fn a_call_that_begins_on_a_lost_seat_is_served() {
        let (room, seats) = filled(1);
        let _newcomer = room.admit();
        let call = seats[0].begin_call();
        assert!(call.refusal().is_none() && evicted(&seats).is_empty());
        drop(call);
        assert_eq!(evicted(&seats), [0]);
    }

    #[test]
    fn a_busy_room_keeps_few_waiting_for_their_refusal() {
        let (room, seats) = filled(1);
        let _call = seats[0].begin_call();
        let late: Vec<_> = (0..PORCH + 2).map(|_| Rc::new(room.admit())).collect();
        assert_eq!(evicted(&late), [0, 1]);
        assert!(late[5].begin_call().refusal().is_some());
        assert_eq!(evicted(&late), [5]);
    }

    #[test]
    fn connections_that_come_and_go_leave_nothing() {
        let room = Room::new(100, "connections", "Raise it");
        let _first = room.admit();
        (0..1000).for_each(|_| drop(room.admit()));
        let seating = room.seating.lock();
        assert!(seating.taken == 1 && seating.inside.len() <= 3);
    }
}

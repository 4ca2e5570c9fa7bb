//! Many connections on one socket: routing their datagrams, sending for them, and their timers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::ops::Deref;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::closed::Closed;
use super::connection::Connection;
use super::datagrams::{Arrival, Batch, Path, Socket};
use crate::Alarm;

pub(super) const ID_BYTES: usize = 16;
const TICK_NANOS: u32 = 1_000_000;
const LONG_PAUSE: Duration = Duration::from_millis(50);

/// What a listening endpoint does with a datagram that belongs to no connection.
pub(super) type OnStranger = Box<dyn Fn(&Rc<Endpoint>, &mut [u8], Path) -> Option<Rc<Connection>>>;

pub(crate) struct Endpoint {
    pub(super) socket: Socket,
    pub(super) local: SocketAddr,
    on_stranger: Option<OnStranger>,
    /// A connection stays under the id that its caller first chose, too. The whole first flight
    /// carries that one, and so does any copy of it that the network makes.
    routes: RefCell<HashMap<Route, Rc<Connection>>>,
    ready_to_send: RefCell<VecDeque<Rc<Connection>>>,
    timers: RefCell<BTreeMap<(Instant, usize), Rc<Connection>>>,
    alarm: Cell<Option<Instant>>,
    transmitter: Cell<Option<Waker>>,
    released: Cell<bool>,
    started: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Route {
    Id([u8; ID_BYTES]),
    ResetToken(u128),
}

impl Route {
    /// Ids of other lengths are cut or padded. They only ever come in long headers.
    pub fn to_id(id: &[u8]) -> Self {
        Self::Id(std::array::from_fn(|index| id.get(index).copied().unwrap_or(0)))
    }
}

/// Keeps an endpoint open. Once dropped, the endpoint ends with its last connection.
pub(crate) struct EndpointHandle(Rc<Endpoint>);

impl EndpointHandle {
    pub(super) fn start(socket: UdpSocket, on_stranger: Option<OnStranger>) -> io::Result<Self> {
        let alarm = Alarm::new()?;
        let endpoint = Rc::new(Endpoint {
            local: socket.local_addr()?,
            socket: Socket::new(socket)?,
            on_stranger,
            routes: RefCell::default(),
            ready_to_send: RefCell::default(),
            timers: RefCell::default(),
            alarm: Cell::new(None),
            transmitter: Cell::new(None),
            released: Cell::new(false),
            started: Instant::now(),
        });
        let receiver = tokio::task::spawn_local(Rc::clone(&endpoint).receive());
        let transmitter = Rc::clone(&endpoint).transmit(alarm);
        tokio::task::spawn_local(async move {
            transmitter.await;
            receiver.abort();
        });
        Ok(Self(endpoint))
    }
}

impl Deref for EndpointHandle {
    type Target = Rc<Endpoint>;

    fn deref(&self) -> &Rc<Endpoint> {
        &self.0
    }
}

impl Drop for EndpointHandle {
    fn drop(&mut self) {
        self.released.set(true);
        if self.on_stranger.is_some() {
            self.routes.borrow().values().for_each(Connection::close);
        }
        self.wake_transmitter();
    }
}

impl Endpoint {
    pub(super) fn add_route(&self, route: Route, connection: &Rc<Connection>) -> bool {
        let mut routes = self.routes.borrow_mut();
        let free = !routes.contains_key(&route);
        if free {
            routes.insert(route, Rc::clone(connection));
        }
        free
    }

    pub(super) fn remove_route(&self, route: &Route) {
        self.routes.borrow_mut().remove(route);
    }

    /// Has the transmitter visit the connection, after the tasks that are already runnable. So the
    /// writes of many calls leave together.
    pub(super) fn schedule(&self, connection: &Rc<Connection>) {
        // With no transmitter left, the queue and the connection would keep each other, and the socket.
        if !connection.scheduled.replace(true) && !self.is_over() {
            self.ready_to_send.borrow_mut().push_back(Rc::clone(connection));
            self.wake_transmitter();
        }
    }

    /// Rounds down to a whole millisecond, so that one wake-up serves many connections.
    pub(super) fn tick_before(&self, deadline: Instant) -> Instant {
        deadline - Duration::new(0, deadline.duration_since(self.started).subsec_nanos() % TICK_NANOS)
    }

    /// Only ever brings a timer forward: one that fires early costs less than moving it at each packet.
    pub(super) fn wake_by(&self, connection: &Rc<Connection>, deadline: Instant) {
        if connection.timer.get().is_some_and(|set| set <= deadline) {
            return;
        }
        self.cancel_timer(connection);
        connection.timer.set(Some(deadline));
        self.timers.borrow_mut().insert((deadline, Rc::as_ptr(connection).addr()), Rc::clone(connection));
        if self.alarm.get().is_none_or(|alarm| deadline < alarm) {
            self.wake_transmitter();
        }
    }

    pub(super) fn cancel_timer(&self, connection: &Rc<Connection>) {
        if let Some(set) = connection.timer.take() {
            self.timers.borrow_mut().remove(&(set, Rc::as_ptr(connection).addr()));
        }
    }

    fn is_over(&self) -> bool {
        self.released.get() && self.routes.borrow().is_empty()
    }

    fn wake_transmitter(&self) {
        if let Some(waker) = self.transmitter.take() {
            waker.wake();
        }
    }

    async fn receive(self: Rc<Self>) {
        let mut touched: Vec<Rc<Connection>> = Vec::new();
        // The socket fails only when the runtime is shutting down.
        while let Ok(more) = self.socket.receive(|arrival| self.route(arrival, &mut touched)).await {
            let now = Instant::now();
            touched.drain(..).for_each(|connection| connection.digest(now));
            if more {
                tokio::task::yield_now().await;
            }
        }
    }

    fn route(self: &Rc<Self>, arrival: Arrival<'_>, touched: &mut Vec<Rc<Connection>>) {
        match arrival {
            Arrival::Datagram(datagram, path) => {
                let Some(connection) = self.connection_for(datagram, path) else { return };
                let is_first = match self.on_stranger {
                    Some(_) => receive_from_caller(&connection, datagram, path.peer),
                    None => connection.receive(datagram, path.peer),
                };
                if is_first {
                    touched.push(connection);
                }
            }
            Arrival::Bounced(quote, destination) => {
                // Anyone can send ICMP, but only someone on the path knows the id that it must quote.
                let Some(id) = destination_id(quote) else { return };
                let routes = self.routes.borrow();
                if let Some(connection) = routes.values().find(|open| open.sends_to(destination, id)) {
                    connection.abort(Closed::NoListener);
                }
            }
        }
    }

    fn connection_for(self: &Rc<Self>, datagram: &mut [u8], path: Path) -> Option<Rc<Connection>> {
        let find = |route| self.routes.borrow().get(&route).cloned();
        if let Some(connection) = find(Route::to_id(destination_id(datagram)?)) {
            return Some(connection);
        }
        match &self.on_stranger {
            Some(_) if self.released.get() => None,
            Some(on_stranger) => on_stranger(self, datagram, path),
            None => {
                find(Route::ResetToken(u128::from_be_bytes(*datagram.last_chunk()?)))?.abort(Closed::Reset);
                None
            }
        }
    }

    async fn transmit(self: Rc<Self>, mut alarm: Alarm) {
        let mut batch = Batch::new();
        while let Some(connection) = poll_fn(|cx| self.poll_ready_to_send(cx, &mut alarm)).await {
            connection.scheduled.set(false);
            let (mut path, more) = connection.fill(&mut batch);
            path.peer = connection.streams().caller.map_or(path.peer, |(_, latest)| latest);
            self.socket.send_batch(&batch, path).await;
            if more {
                self.schedule(&connection);
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    fn poll_ready_to_send(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        alarm: &mut Alarm,
    ) -> Poll<Option<Rc<Connection>>> {
        // While it runs, nothing needs to wake it.
        self.transmitter.take();
        // The alarm fails only when the runtime is shutting down.
        while let Poll::Ready(Ok(())) = alarm.poll_rung(cx) {
            self.fire_timers();
        }
        if let Some(connection) = self.ready_to_send.borrow_mut().pop_front() {
            return Poll::Ready(Some(connection));
        }
        if self.is_over() {
            return Poll::Ready(None);
        }
        let next = self.timers.borrow().first_key_value().map(|((deadline, _), _)| *deadline);
        if next.is_some_and(|next| self.alarm.get().is_none_or(|set| next < set) && alarm.set(next).is_ok()) {
            self.alarm.set(next);
        }
        self.transmitter.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    fn is_overdue(&self, now: Instant) -> bool {
        self.timers.borrow().first_key_value().is_some_and(|((deadline, _), _)| *deadline + LONG_PAUSE < now)
    }

    fn fire_timers(self: &Rc<Self>) {
        self.alarm.set(None);
        // After a pause of this thread, what the peers sent meanwhile counts before any deadline does.
        let mut touched = Vec::new();
        if self.is_overdue(Instant::now()) {
            self.socket.read_datagrams(&mut |arrival| self.route(arrival, &mut touched));
        }
        let now = Instant::now();
        touched.iter().for_each(|connection| connection.digest(now));
        let next_due = || {
            self.timers.borrow_mut().first_entry().filter(|due| due.key().0 <= now).map(|due| due.remove())
        };
        while let Some(connection) = next_due() {
            connection.timer.set(None);
            connection.on_timer(now);
        }
    }
}

/// Follows a caller whose address changes, as behind a NAT, and hides the change from quiche. That would
/// start a new path, and never send again most of what was lost on the old one.
fn receive_from_caller(connection: &Connection, datagram: &mut [u8], from: SocketAddr) -> bool {
    let (known, latest) = *connection.streams().caller.get_or_insert((from, from));
    if from == latest {
        return connection.receive(datagram, known);
    }
    // A copy, or a forgery, does not count.
    let packets = || connection.streams().quic.stats().recv;
    let (before, is_first) = (packets(), connection.receive(datagram, known));
    if packets() > before {
        connection.streams().caller = Some((known, from));
    }
    is_first
}

/// The destination connection id of a QUIC packet of any version (RFC 8999).
pub(super) fn destination_id(packet: &[u8]) -> Option<&[u8]> {
    if is_long_header(packet) {
        packet.get(6..6 + usize::from(*packet.get(5)?))
    } else {
        packet.get(1..=ID_BYTES)
    }
}

pub(super) fn is_long_header(packet: &[u8]) -> bool {
    packet.first().is_some_and(|byte| byte & 0x80 != 0)
}

pub(super) fn random_id() -> [u8; ID_BYTES] {
    let random = crate::random_key().0;
    std::array::from_fn(|index| random[index])
}

//! A UDP path between callers and one listener. Its TCP port is closed, so nothing falls back to TLS.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use qfaas_transport::Alarm;
use qfaas_transport::socket::bind_both;
use tokio::net::UdpSocket;
use tokio::sync::Notify;

use crate::rig::ANY_PORT;

/// Chances are in thousandths, for each datagram.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub one_way: Duration,
    /// Up to this much is added, which reorders.
    pub jitter: Duration,
    pub loss: u32,
    pub duplication: u32,
    /// That a caller's datagram comes again up to a minute later, from another port.
    pub replay: u32,
    pub mtu: usize,
    /// Towards the listener, and back.
    pub is_cut: [bool; 2],
}

impl Conditions {
    pub fn clear(one_way: Duration) -> Self {
        let (jitter, loss, duplication, replay, is_cut) = Default::default();
        Self { one_way, jitter, loss, duplication, replay, mtu: 65_000, is_cut }
    }
}

struct Flight {
    from: Rc<UdpSocket>,
    to: SocketAddr,
    bytes: Vec<u8>,
}

pub struct Path {
    pub address: SocketAddr,
    pub conditions: Cell<Conditions>,
    /// The callers' ports, in order of appearance.
    pub ports: RefCell<Vec<SocketAddr>>,
    /// So many of the first of them lead nowhere.
    pub stale_ports: Cell<usize>,
    /// Nothing reaches the listener's port, not even what is under way.
    pub listener_is_down: Cell<bool>,
    pub offered: Cell<u64>,
    /// Of what has passed, each way.
    pub largest: [Cell<usize>; 2],
    listener: SocketAddr,
    front: Rc<UdpSocket>,
    replayer: Rc<UdpSocket>,
    random: RefCell<Rng>,
    under_way: RefCell<BTreeMap<(Instant, u64, u8), Flight>>,
    queued: Notify,
    _tcp_port: tokio::net::TcpSocket,
}

fn udp_socket() -> Rc<UdpSocket> {
    let (_, mut udp) = bind_both(ANY_PORT, NonZeroUsize::MIN).unwrap();
    Rc::new(UdpSocket::from_std(udp.remove(0)).unwrap())
}

impl Path {
    /// It takes two tasks, whatever passes.
    pub fn start(listener: SocketAddr, conditions: Conditions, random: Rng) -> Rc<Self> {
        let with_tcp_port = |front: Rc<UdpSocket>| {
            let tcp = tokio::net::TcpSocket::new_v4().unwrap();
            tcp.bind(front.local_addr().unwrap()).ok().map(|()| (front, tcp))
        };
        let (front, _tcp_port) = std::iter::repeat_with(udp_socket).find_map(with_tcp_port).unwrap();
        let (ports, stale_ports, listener_is_down, offered, largest, under_way, queued) = Default::default();
        let path = Rc::new(Self {
            address: front.local_addr().unwrap(),
            conditions: conditions.into(),
            ports,
            stale_ports,
            listener_is_down,
            offered,
            largest,
            listener,
            front,
            replayer: udp_socket(),
            random: random.into(),
            under_way,
            queued,
            _tcp_port,
        });
        tokio::task::spawn_local(Rc::clone(&path).take_in());
        tokio::task::spawn_local(Rc::clone(&path).let_out());
        path
    }

    pub fn change(&self, change: impl FnOnce(&mut Conditions)) {
        let mut conditions = self.conditions.get();
        change(&mut conditions);
        self.conditions.set(conditions);
    }

    async fn take_in(self: Rc<Self>) {
        let (mut backs, mut replies) = (Vec::new(), FuturesUnordered::new());
        let mut buffer = vec![0; 1 << 14];
        loop {
            let (length, caller) = tokio::select! {
                biased;
                Some(()) = replies.next() => unreachable!(),
                received = self.front.recv_from(&mut buffer) => received.unwrap(),
            };
            let known = self.ports.borrow().iter().position(|port| *port == caller);
            let port = known.unwrap_or(backs.len());
            if known.is_none() {
                self.ports.borrow_mut().push(caller);
                backs.push(udp_socket());
                replies.push(self.take_replies(Rc::clone(&backs[port]), port, caller));
            }
            self.offer(0, port, &backs[port], self.listener, &buffer[..length]);
        }
    }

    async fn take_replies(&self, back: Rc<UdpSocket>, port: usize, caller: SocketAddr) {
        let mut buffer = vec![0; 1 << 14];
        loop {
            let length = back.recv(&mut buffer).await.unwrap();
            self.offer(1, port, &self.front, caller, &buffer[..length]);
        }
    }

    fn offer(&self, way: usize, port: usize, from: &Rc<UdpSocket>, to: SocketAddr, bytes: &[u8]) {
        let (it, mut random) = (self.conditions.get(), self.random.borrow_mut());
        let serial = self.offered.replace(self.offered.get() + 1);
        if bytes.len() > it.mtu || way == 1 && self.listener_is_down.get() {
            return;
        }
        let is_open = !it.is_cut[way] && port >= self.stale_ports.get();
        let copies = [
            (is_open && random.u32(..1000) >= it.loss, from, it.jitter),
            (is_open && random.u32(..1000) < it.duplication, from, it.jitter + it.one_way),
            (way == 0 && random.u32(..1000) < it.replay, &self.replayer, Duration::from_secs(60)),
        ];
        for (copy, (_, from, longest)) in (0..).zip(copies).filter(|(_, (is_sent, ..))| *is_sent) {
            let due = Instant::now() + it.one_way + longest.mul_f64(random.f64().powi(3));
            let flight = Flight { from: Rc::clone(from), to, bytes: bytes.to_vec() };
            self.under_way.borrow_mut().insert((due, serial, copy), flight);
            self.largest[way].set(self.largest[way].get().max(bytes.len()));
            self.queued.notify_one();
        }
    }

    async fn let_out(self: Rc<Self>) {
        let mut alarm = Alarm::new().unwrap();
        loop {
            let due = self.under_way.borrow().first_key_value().map(|((due, ..), _)| *due);
            tokio::select! {
                biased;
                () = self.queued.notified() => continue,
                rung = async { alarm.wait_until(due?).await.ok() }, if due.is_some() => rung.unwrap(),
            }
            let (_, Flight { from, to, bytes }) = self.under_way.borrow_mut().pop_first().unwrap();
            if !(to == self.listener && self.listener_is_down.get()) {
                from.send_to(&bytes, to).await.unwrap();
            }
            // The receiver keeps up, so its socket's buffer loses nothing.
            tokio::task::yield_now().await;
        }
    }
}

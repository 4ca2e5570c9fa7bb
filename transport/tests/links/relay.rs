//! A UDP and TCP relay on one port.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use crate::rig::ANY_PORT;

#[derive(Clone)]
pub struct Datagram {
    pub to_server: bool,
    pub client_port: u16,
    pub bytes: Vec<u8>,
}

type Rule = Box<dyn FnMut(&Datagram) -> bool>;

pub struct Relay {
    pub address: SocketAddr,
    /// Every datagram that was let through.
    pub seen: RefCell<Vec<Datagram>>,
    pub tcp_bytes: RefCell<Vec<u8>>,
    pub tcp_connections: Cell<usize>,
    pub one_way: Cell<Duration>,
    pub drop_tcp_replies: Cell<bool>,
    pub cut_tcp: Notify,
    server: SocketAddr,
    passes: RefCell<Rule>,
    /// The longest chain of causes that has reached the server, and the client, in round trips.
    /// Counting so, and not by the clock, makes a busy machine irrelevant.
    depth: [Cell<u32>; 2],
}

impl Relay {
    pub fn start(server: SocketAddr) -> Rc<Self> {
        let (tcp, mut udp) = qfaas_transport::socket::bind_both(ANY_PORT, NonZeroUsize::MIN).unwrap();
        let relay = Rc::new(Self {
            address: tcp.local_addr().unwrap(),
            seen: RefCell::default(),
            tcp_bytes: RefCell::default(),
            tcp_connections: Cell::new(0),
            one_way: Cell::default(),
            drop_tcp_replies: Cell::new(false),
            cut_tcp: Notify::new(),
            server,
            passes: RefCell::new(Box::new(|_| true)),
            depth: Default::default(),
        });
        spawn_local(Rc::clone(&relay).relay_udp(UdpSocket::from_std(udp.remove(0)).unwrap().into()));
        spawn_local(Rc::clone(&relay).relay_tcp(TcpListener::from_std(tcp).unwrap()));
        relay
    }

    pub fn pass_only(&self, rule: impl FnMut(&Datagram) -> bool + 'static) {
        *self.passes.borrow_mut() = Box::new(rule);
    }

    /// How many round trips the work took, on a path of 20 ms.
    pub async fn round_trips<T>(&self, work: impl Future<Output = T>) -> (u32, T) {
        self.one_way.set(Duration::from_millis(10));
        let before = self.depth[1].get();
        let result = work.await;
        (self.depth[1].get() - before, result)
    }

    pub fn sent_by_client(&self) -> Vec<Datagram> {
        self.seen.borrow().iter().filter(|datagram| datagram.to_server).cloned().collect()
    }

    async fn relay_udp(self: Rc<Self>, front: Rc<UdpSocket>) {
        let mut lines = HashMap::new();
        let mut buffer = vec![0; 65_536];
        while let Ok((length, client)) = front.recv_from(&mut buffer).await {
            let line = lines.entry(client).or_insert_with(|| {
                let (_, mut back) = qfaas_transport::socket::bind_both(ANY_PORT, NonZeroUsize::MIN).unwrap();
                let back = Rc::new(UdpSocket::from_std(back.remove(0)).unwrap());
                let (relay, from, down) = (Rc::clone(&self), Rc::clone(&back), self.line(&front, client, 1));
                spawn_local(async move {
                    let mut buffer = vec![0; 65_536];
                    while let Ok(length) = from.recv(&mut buffer).await {
                        relay.offer(&down, false, client, &buffer[..length]);
                    }
                });
                self.line(&back, self.server, 0)
            });
            self.offer(line, true, client, &buffer[..length]);
        }
    }

    fn offer(&self, line: &Line, to_server: bool, client: SocketAddr, bytes: &[u8]) {
        let datagram = Datagram { to_server, client_port: client.port(), bytes: bytes.to_vec() };
        if self.passes.borrow_mut()(&datagram) {
            let depth = if to_server { self.depth[1].get() + 1 } else { self.depth[0].get() };
            line.send((Instant::now() + self.one_way.get(), depth, bytes.to_vec())).unwrap();
            self.seen.borrow_mut().push(datagram);
        }
    }

    fn line(self: &Rc<Self>, socket: &Rc<UdpSocket>, to: SocketAddr, end: usize) -> Line {
        let (line, mut queue): (Line, _) = mpsc::unbounded_channel();
        let (relay, socket) = (Rc::clone(self), Rc::clone(socket));
        spawn_local(async move {
            while let Some((due, depth, bytes)) = queue.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                relay.depth[end].set(relay.depth[end].get().max(depth));
                socket.send_to(&bytes, to).await.unwrap();
            }
        });
        line
    }

    async fn relay_tcp(self: Rc<Self>, listener: TcpListener) {
        loop {
            let (client, _) = qfaas_transport::socket::accept(&listener).await;
            let Ok(server) = TcpStream::connect(self.server).await else { continue };
            server.set_nodelay(true).unwrap();
            self.tcp_connections.set(self.tcp_connections.get() + 1);
            let ((from_client, to_client), (from_server, to_server)) =
                (client.into_split(), server.into_split());
            let relay = Rc::clone(&self);
            spawn_local(async move {
                tokio::select! {
                    _ = relay.copy(from_client, to_server, false) => {}
                    _ = relay.copy(from_server, to_client, true) => {}
                    () = relay.cut_tcp.notified() => {}
                }
            });
        }
    }

    async fn copy(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf, is_reply: bool) -> Option<()> {
        let mut buffer = vec![0; 65_536];
        loop {
            let length = from.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
            self.tcp_bytes.borrow_mut().extend(&buffer[..length]);
            if !(is_reply && self.drop_tcp_replies.get()) {
                to.write_all(&buffer[..length]).await.ok()?;
            }
        }
    }
}

type Line = mpsc::UnboundedSender<(Instant, u32, Vec<u8>)>;

/// The long-header packet types in a datagram: 0 is Initial, 1 is 0-RTT, 2 is Handshake.
pub fn packet_types(datagram: &[u8]) -> Vec<u8> {
    long_packets(datagram).0
}

/// Whether it ends in a packet under the keys of a finished handshake, rather than in padding.
pub fn has_short_header(datagram: &[u8]) -> bool {
    long_packets(datagram).1.first().is_some_and(|first| first & 0x40 != 0)
}

fn long_packets(mut datagram: &[u8]) -> (Vec<u8>, &[u8]) {
    fn varint(bytes: &[u8]) -> (usize, &[u8]) {
        let (number, rest) = bytes.split_at(1 << (bytes[0] >> 6));
        (
            number[1..].iter().fold(usize::from(number[0] & 0x3f), |sum, byte| sum << 8 | usize::from(*byte)),
            rest,
        )
    }
    let mut types = Vec::new();
    while datagram.first().is_some_and(|first| first & 0x80 != 0) {
        types.push(datagram[0] >> 4 & 3);
        let mut rest = &datagram[5..];
        for _id in 0..2 {
            rest = &rest[1 + usize::from(rest[0])..];
        }
        for _token_then_payload in 0..1 + usize::from(types.last() == Some(&0)) {
            let (length, content) = varint(rest);
            rest = &content[length..];
        }
        datagram = rest;
    }
    (types, datagram)
}

//! Whether UDP reaches a QUIC server, and how large a datagram may be on the way there.
//!
//! A server answers a packet of an unknown version with the versions it knows (RFC 9000, section 6).
//! That takes no keys and leaves no state, and the packet may have any size from 1200 bytes.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::net::UdpSocket;
use tokio::time::timeout;

const MIN_DATAGRAM_BYTES: usize = 1200;
const ETHERNET_MTU: usize = 1500;
/// Of the form that RFC 9000 reserves for drawing this answer.
const UNKNOWN_VERSION: [u8; 4] = [0x1a, 0x2a, 0x3a, 0x4a];
const TRIES: u32 = 4;
/// It doubles with each try.
const FIRST_WAIT: Duration = Duration::from_millis(200);
const TIME_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Reach {
    Reached {
        round_trip_ms: f64,
        /// The largest IP packet that arrives, up to 1500 bytes.
        mtu: usize,
        /// Larger ones vanish, and nothing tells their sender.
        black_hole: bool,
    },
    Silent,
    /// The host, or a firewall, says that nothing listens.
    Refused,
    /// Not even QUIC's smallest datagram fits.
    TooNarrow,
    Failed {
        cause: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Arrived,
    Vanished,
    TooLarge,
}

pub async fn probe(server: SocketAddr) -> Reach {
    match timeout(TIME_LIMIT, search(server)).await {
        Ok(Ok(reach)) => reach,
        Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Reach::Refused,
        Ok(Err(error)) if is_too_large(&error) => Reach::TooNarrow,
        Ok(Err(error)) => Reach::Failed { cause: error.to_string() },
        Err(_) => {
            Reach::Failed { cause: format!("too many datagrams were lost to finish in {TIME_LIMIT:?}") }
        }
    }
}

async fn search(server: SocketAddr) -> io::Result<Reach> {
    let prober = Prober::new(server).await?;
    let Some(round_trip) = prober.ping().await? else { return Ok(Reach::Silent) };
    let headers = if server.is_ipv4() { 28 } else { 48 };
    let (mut fits, mut fails, mut black_hole) = (MIN_DATAGRAM_BYTES, ETHERNET_MTU - headers + 1, false);
    let mut size = fails - 1;
    while size > fits {
        match prober.fate(size).await? {
            Fate::Arrived => fits = size,
            fate => (fails, black_hole) = (size, fate == Fate::Vanished),
        }
        size = fits.midpoint(fails);
    }
    Ok(Reach::Reached { round_trip_ms: round_trip.as_secs_f64() * 1e3, mtu: fits + headers, black_hole })
}

struct Prober(UdpSocket);

impl Prober {
    async fn new(server: SocketAddr) -> io::Result<Self> {
        let socket = match server {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        // This forbids fragments, as on every QUIC socket.
        quinn_udp::UdpSocketState::new((&socket).into())?;
        socket.connect(server).await?;
        Ok(Self(socket))
    }

    async fn ping(&self) -> io::Result<Option<Duration>> {
        let mut sent = Vec::new();
        for attempt in 0..TRIES {
            sent.push((self.send(MIN_DATAGRAM_BYTES).await?, Instant::now()));
            let ids: Vec<_> = sent.iter().map(|(id, _)| *id).collect();
            if let Ok(answered) = timeout(FIRST_WAIT * (1 << attempt), self.first_answer(&ids)).await {
                return Ok(Some(sent[answered?].1.elapsed()));
            }
        }
        Ok(None)
    }

    /// A small datagram follows each large one. Its answer shows that the large one is lost, not late.
    async fn fate(&self, size: usize) -> io::Result<Fate> {
        let trial = async {
            let (mut ids, mut overtaken) = (vec![0], 0);
            while overtaken < TRIES {
                ids.push(self.send(size).await?);
                ids[0] = self.send(MIN_DATAGRAM_BYTES).await?;
                match timeout(FIRST_WAIT * TRIES, self.first_answer(&ids)).await.ok().transpose()? {
                    Some(0) => overtaken += 1,
                    Some(_) => return Ok(Fate::Arrived),
                    None => {}
                }
            }
            Ok(Fate::Vanished)
        };
        trial.await.or_else(|error| if is_too_large(&error) { Ok(Fate::TooLarge) } else { Err(error) })
    }

    /// Gives the connection id, which the answer repeats.
    async fn send(&self, size: usize) -> io::Result<u64> {
        let id = fastrand::u64(..);
        let mut packet =
            [&[0xc0][..], &UNKNOWN_VERSION, &[8], &id.to_be_bytes(), &[8], &id.to_be_bytes()].concat();
        packet.resize(size, 0);
        self.0.send(&packet).await.map(|_| id)
    }

    /// Its place in `ids`.
    async fn first_answer(&self, ids: &[u64]) -> io::Result<usize> {
        let mut datagram = [0; 64];
        loop {
            let length = self.0.recv(&mut datagram).await?;
            if let [0x80..=0xff, 0, 0, 0, 0, 8, rest @ ..] = &datagram[..length]
                && let Some(place) = ids.iter().position(|id| rest.starts_with(&id.to_be_bytes()))
            {
                return Ok(place);
            }
        }
    }
}

/// The device's word, or that of a router's ICMP message.
fn is_too_large(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MSGSIZE)
}

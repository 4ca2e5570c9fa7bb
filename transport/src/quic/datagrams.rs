//! A UDP socket that sends and receives in batches, with offload where the system has it.

use std::cell::RefCell;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::mtu::MIN_DATAGRAM_BYTES;

/// Writability is left out: the kernel would wake the thread after every send to report it.
const INTEREST: Interest = Interest::READABLE.add(Interest::ERROR);

const RECEIVE_SLOTS: usize = 8;
const SLOT_BYTES: usize = 64 << 10;

/// The most that one offloaded send may carry.
const BATCH_BYTES: usize = 65_000;
const BATCH_DATAGRAMS: usize = 64;

/// After this many failures a datagram counts as lost, and QUIC sends its content again.
const SEND_TRIES: usize = 4;

pub(super) struct Socket {
    io: AsyncFd<UdpSocket>,
    offload: UdpSocketState,
}

/// Where a datagram came from, and which of this host's addresses it reached.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub peer: SocketAddr,
    pub local_ip: Option<IpAddr>,
}

pub(super) enum Arrival<'a> {
    Datagram(&'a mut [u8], Path),
    /// The destination's host says that nothing listens there, and quotes the datagram's start.
    Bounced(&'a [u8], SocketAddr),
}

impl Socket {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        let offload = UdpSocketState::new((&socket).into())?;
        // Without these reports, a dead peer is found by its silence.
        let _ = offload.enable_transport_errors((&socket).into());
        // SAFETY: the `AsyncFd` owns the socket, whose descriptor stays open and the same until it drops.
        let io = unsafe { AsyncFd::register_with_interest(socket, INTEREST) }?;
        Ok(Self { io, offload })
    }

    /// Waits for a batch and hands it over. True if more may be waiting.
    pub async fn receive(&self, mut deliver: impl FnMut(Arrival<'_>)) -> io::Result<bool> {
        let mut ready = self.io.ready(INTEREST).await?;
        let more = ready.ready().is_readable() && self.read_datagrams(&mut deliver);
        if more {
            // A dead peer's last datagrams count before the news of its death.
            return Ok(true);
        }
        #[cfg(target_os = "linux")]
        if ready.ready().is_error() {
            let mut quote = [0; 32];
            while let Ok(bounce) = super::linux::next_bounce(self.io.get_ref(), &mut quote) {
                if let Some(destination) = bounce.destination.filter(|_| bounce.port_closed) {
                    deliver(Arrival::Bounced(&quote[..bounce.quoted_bytes.min(quote.len())], destination));
                }
            }
        }
        ready.clear_ready();
        Ok(false)
    }

    /// Hands over one batch, if there is one. True if more may be waiting.
    pub fn read_datagrams(&self, deliver: &mut impl FnMut(Arrival<'_>)) -> bool {
        thread_local! {
            // Zeroed pages take no memory until a datagram lands in them.
            static SLOTS: RefCell<Vec<u8>> = RefCell::new(vec![0; RECEIVE_SLOTS * SLOT_BYTES]);
        }
        SLOTS.with_borrow_mut(|memory| {
            let mut chunks = memory.chunks_mut(SLOT_BYTES);
            let mut slots: [_; RECEIVE_SLOTS] =
                std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
            let mut metas = [RecvMeta::default(); RECEIVE_SLOTS];
            let count = match self.offload.recv(self.io.get_ref().into(), &mut slots, &mut metas) {
                Ok(count) => count,
                // Any other error belongs to an earlier send, and is reported once.
                Err(error) => return error.kind() != io::ErrorKind::WouldBlock,
            };
            for (slot, meta) in slots.iter_mut().zip(&metas).take(count) {
                let path = Path { peer: meta.addr, local_ip: meta.dst_ip };
                for datagram in slot[..meta.len.min(SLOT_BYTES)].chunks_mut(meta.stride.max(1)) {
                    deliver(Arrival::Datagram(datagram, path));
                }
            }
            // A short batch proves the queue empty, which saves the call that would say so.
            count == RECEIVE_SLOTS.min(quinn_udp::BATCH_SIZE)
        })
    }

    pub async fn send_batch(&self, batch: &Batch, path: Path) {
        let (mut bytes, mut lengths) = (&batch.bytes[..batch.used], &batch.lengths[..]);
        while let Some(&segment) = lengths.first() {
            let offloaded = self.offload.max_gso_segments();
            let count = run_length(lengths, offloaded);
            let (run, rest) = bytes.split_at(lengths[..count].iter().sum());
            for _ in 0..SEND_TRIES {
                match self.try_send(run, (count > 1).then_some(segment), path) {
                    Ok(()) => break,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    // The error may be another destination's, left by an ICMP message.
                    Err(_) => {}
                }
            }
            // If the device has just turned out to lack offload, the same datagrams go one by one.
            if self.offload.max_gso_segments() == offloaded {
                (bytes, lengths) = (rest, &lengths[count..]);
            }
        }
    }

    pub fn try_send(&self, contents: &[u8], segment_size: Option<usize>, path: Path) -> io::Result<()> {
        let transmit =
            Transmit { destination: path.peer, ecn: None, contents, segment_size, src_ip: path.local_ip };
        self.offload.try_send(self.io.get_ref().into(), &transmit)
    }
}

/// How many datagrams one send can take: equal ones, and then one that is shorter.
fn run_length(lengths: &[usize], limit: usize) -> usize {
    let Some(&first) = lengths.first() else { return 0 };
    let equal = lengths.iter().take_while(|length| **length == first).count();
    // A lone large datagram may be a probe. Refused as part of a run, it would turn offload off.
    let may_be_probe = equal == 1 && first > MIN_DATAGRAM_BYTES;
    let tail = !may_be_probe && lengths.get(equal).is_some_and(|length| *length < first);
    (equal + usize::from(tail)).min(limit.max(1))
}

/// Datagrams for one peer, end to end.
pub(super) struct Batch {
    bytes: Vec<u8>,
    used: usize,
    lengths: Vec<usize>,
}

impl Batch {
    pub fn new() -> Self {
        Self { bytes: vec![0; BATCH_BYTES], used: 0, lengths: Vec::with_capacity(BATCH_DATAGRAMS) }
    }

    /// Refills the batch from `write`, which gets up to `room` bytes for each datagram. True if it
    /// stopped for lack of space.
    pub fn fill(&mut self, room: usize, mut write: impl FnMut(&mut [u8]) -> Option<usize>) -> bool {
        self.used = 0;
        self.lengths.clear();
        let mut largest = MIN_DATAGRAM_BYTES;
        while self.lengths.len() < BATCH_DATAGRAMS && self.used + largest <= BATCH_BYTES {
            let end = BATCH_BYTES.min(self.used + room);
            let Some(length) = write(&mut self.bytes[self.used..end]) else { return false };
            self.lengths.push(length);
            self.used += length;
            largest = largest.max(length);
        }
        true
    }

    pub fn len(&self) -> usize {
        self.used
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_equal_datagrams_and_one_shorter() {
        assert_eq!(run_length(&[1400, 1400, 90, 90], 64), 3);
        assert_eq!(run_length(&[90, 1400], 64), 1);
        assert_eq!(run_length(&[1200, 90], 64), 2);
        assert_eq!(run_length(&[9000, 1200], 64), 1);
        assert_eq!(run_length(&[1400, 1400, 90], 1), 1);
    }
}

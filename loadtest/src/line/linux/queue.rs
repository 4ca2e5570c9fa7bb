//! One direction of the line: which packets are lost, and when the others arrive.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    Queued,
    Lost,
    Overflowed,
}

pub struct DelayQueue {
    packets: VecDeque<(Instant, Vec<u8>)>,
    free_bytes: usize,
    random: fastrand::Rng,
}

impl DelayQueue {
    pub fn new(capacity_bytes: usize, seed: u64) -> Self {
        Self { packets: VecDeque::new(), free_bytes: capacity_bytes, random: fastrand::Rng::with_seed(seed) }
    }

    /// `loss` is the chance, from 0 to 1, that this packet never arrives.
    pub fn offer(&mut self, packet: &[u8], due: Instant, loss: f64) -> Fate {
        if loss > 0.0 && self.random.f64() < loss {
            return Fate::Lost;
        }
        let Some(free_bytes) = self.free_bytes.checked_sub(packet.len()) else {
            return Fate::Overflowed;
        };
        self.free_bytes = free_bytes;
        self.packets.push_back((due, packet.to_vec()));
        Fate::Queued
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.packets.front().map(|(due, _)| *due)
    }

    /// The oldest packet, if it is due, and how late it is. No packet overtakes another.
    pub fn release(&mut self, now: Instant) -> Option<(Vec<u8>, Duration)> {
        let lateness = now.checked_duration_since(self.next_due()?)?;
        let (_, packet) = self.packets.pop_front()?;
        self.free_bytes += packet.len();
        Some((packet, lateness))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLI: Duration = Duration::from_millis(1);

    #[test]
    fn packets_leave_in_order_and_never_early() {
        let (mut queue, start) = (DelayQueue::new(100, 1), Instant::now());
        queue.offer(b"first", start + 5 * MILLI, 0.0);
        queue.offer(b"second", start + 3 * MILLI, 0.0);
        assert_eq!(queue.release(start + 4 * MILLI), None);
        assert_eq!(queue.release(start + 5 * MILLI), Some((b"first".to_vec(), Duration::ZERO)));
        assert_eq!(queue.release(start + 5 * MILLI), Some((b"second".to_vec(), 2 * MILLI)));
        assert_eq!(queue.next_due(), None);
    }

    #[test]
    fn a_full_queue_says_so_until_a_packet_leaves() {
        let (mut queue, now) = (DelayQueue::new(10, 1), Instant::now());
        assert_eq!(queue.offer(&[0; 6], now, 0.0), Fate::Queued);
        assert_eq!(queue.offer(&[0; 6], now, 0.0), Fate::Overflowed);
        queue.release(now).unwrap();
        assert_eq!(queue.offer(&[0; 10], now, 0.0), Fate::Queued);
    }

    #[test]
    fn loss_has_its_rate_and_follows_its_seed() {
        let lost = |seed| {
            let (mut queue, now) = (DelayQueue::new(0, seed), Instant::now());
            (0..100_000).filter(|_| queue.offer(&[], now, 0.01) == Fate::Lost).collect::<Vec<u32>>()
        };
        assert!((900..1100).contains(&lost(7).len()));
        assert_eq!(lost(7), lost(7));
        assert_ne!(lost(7), lost(8));
    }
}

//! Makes the line's round trip, as `ping` would see it, equal the one that was asked for.

use std::io;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

/// Waking threads takes no longer than this, one way. Any more is a busy machine, which passes.
const MAX_CORRECTION: Duration = Duration::from_micros(100);
const BURST_TIME: Duration = Duration::from_millis(50);
const MIN_BURST: usize = 3;
const MAX_BURST: usize = 200;
const PATIENCE: Duration = Duration::from_secs(10);

/// How long to hold a packet, given the round trips seen while it was held for half of `rtt`.
/// Disturbances only add time, so the shortest shows the line's own overhead.
pub fn corrected_hold(rtt: Duration, measured: &[Duration]) -> Duration {
    let overhead = measured.iter().min().map_or(Duration::ZERO, |shortest| shortest.saturating_sub(rtt) / 2);
    (rtt / 2).saturating_sub(overhead.min(MAX_CORRECTION))
}

/// A UDP socket at each end of the line.
pub struct Echo([UdpSocket; 2]);

impl Echo {
    pub fn new(near: UdpSocket, far: UdpSocket) -> io::Result<Self> {
        for (socket, peer) in [(&near, &far), (&far, &near)] {
            socket.connect(peer.local_addr()?)?;
            socket.set_read_timeout(Some(PATIENCE))?;
        }
        Ok(Self([near, far]))
    }

    pub fn once(&self) -> io::Result<Duration> {
        let ([near, far], sent) = (&self.0, Instant::now());
        for (from, to) in [(near, far), (far, near)] {
            from.send(&[0])?;
            // A socket with a timeout is interrupted when the process is stopped and continued.
            while let Err(error) = to.recv(&mut [0]) {
                if error.kind() != io::ErrorKind::Interrupted {
                    return Err(error);
                }
            }
        }
        Ok(sent.elapsed())
    }

    pub fn median_of_burst(&self) -> io::Result<Duration> {
        let (mut times, begun) = (Vec::new(), Instant::now());
        while times.len() < MIN_BURST || (times.len() < MAX_BURST && begun.elapsed() < BURST_TIME) {
            times.push(self.once()?);
        }
        times.sort();
        Ok(times[times.len() / 2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corrected<const N: usize>(rtt: u64, measured: [u64; N]) -> u128 {
        corrected_hold(Duration::from_micros(rtt), &measured.map(Duration::from_micros)).as_micros()
    }

    #[test]
    fn the_time_to_wake_up_comes_off_the_hold() {
        assert_eq!(corrected(500, [620]), 190);
        assert_eq!(corrected(0, [80]), 0);
    }

    #[test]
    fn a_busy_machine_does_not_shorten_the_line() {
        assert_eq!(corrected(500, [4000, 620, 900]), 190);
        assert_eq!(corrected(20_000, [29_000, 31_000]), 9900);
    }
}

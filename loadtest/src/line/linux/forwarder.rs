//! The thread that carries packets between two TUN devices. It sleeps between packets and never
//! spins: on a small machine, spinning would take a core from the processes being measured.

use std::io::{self, ErrorKind, Read, Write};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::queue::{DelayQueue, Fate};
use super::tun::{self, Tun};
use crate::statistics::Latencies;

const QUEUE_BYTES: usize = 256 << 20;
/// After so many reads, packets that have fallen due get their turn.
const READS_PER_TURN: usize = 16;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub struct Conditions {
    /// How long a packet is held, one way.
    pub hold: Duration,
    pub loss: f64,
}

#[derive(Default)]
pub struct Counters {
    pub lateness: Latencies,
    pub lost: u64,
    pub overflowed: u64,
    pub realtime: bool,
    pub cpu_time: Duration,
}

#[derive(Default)]
struct Shared {
    conditions: Mutex<Conditions>,
    stop: AtomicBool,
}

pub struct Forwarder {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<io::Result<Counters>>>,
}

impl Forwarder {
    pub fn start(ends: Arc<[Tun; 2]>, seed: u64) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = std::thread::Builder::new().name("delay-line".to_owned());
        Ok(Self { shared, thread: Some(thread.spawn(move || forward(&ends, seed, &theirs))?) })
    }

    pub fn set(&self, conditions: Conditions) {
        *self.shared.conditions.lock() = conditions;
    }

    pub fn stop(&mut self) -> io::Result<Counters> {
        self.shared.stop.store(true, Ordering::Relaxed);
        let ended = self.thread.take().and_then(|thread| thread.join().ok());
        ended.unwrap_or_else(|| Err(io::Error::other("the forwarding thread is gone")))
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

fn forward(ends: &[Tun; 2], seed: u64, shared: &Shared) -> io::Result<Counters> {
    rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN))?;
    let mut counters = Counters { realtime: take_realtime_priority(), ..Counters::default() };
    // `queues[i]` holds what `ends[i]` sent.
    let mut queues = [DelayQueue::new(QUEUE_BYTES, seed), DelayQueue::new(QUEUE_BYTES, !seed)];
    let mut frame = vec![0; tun::MAX_FRAME_BYTES];
    while !shared.stop.load(Ordering::Relaxed) {
        let readable = wait(ends, queues.iter().filter_map(DelayQueue::next_due).min())?;
        let conditions = *shared.conditions.lock();
        for (side, queue) in queues.iter_mut().enumerate() {
            if readable[side] {
                take_in(&ends[side], queue, conditions, &mut frame, &mut counters)?;
            }
            while let Some((packet, lateness)) = queue.release(Instant::now()) {
                (&ends[1 - side].0).write_all(&packet)?;
                counters.lateness.record(lateness);
            }
        }
    }
    let cpu_time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Ok(Counters { cpu_time: cpu_time.try_into().unwrap_or_default(), ..counters })
}

/// Sleeps until `due` or until a packet comes, and tells which ends have one.
fn wait(ends: &[Tun; 2], due: Option<Instant>) -> io::Result<[bool; 2]> {
    let left = due.map_or(STOP_CHECK_INTERVAL, |due| due.saturating_duration_since(Instant::now()));
    let mut watched = ends.each_ref().map(|end| PollFd::new(&end.0, PollFlags::IN));
    match poll(&mut watched, Some(&Timespec::try_from(left).map_err(io::Error::other)?)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(watched.map(|end| !end.revents().is_empty())),
        Err(error) => Err(error.into()),
    }
}

fn take_in(
    end: &Tun,
    queue: &mut DelayQueue,
    conditions: Conditions,
    frame: &mut [u8],
    counters: &mut Counters,
) -> io::Result<()> {
    for _ in 0..READS_PER_TURN {
        let packet = match (&end.0).read(frame) {
            Ok(length) => &frame[..length],
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        };
        if tun::is_ipv4(packet) {
            match queue.offer(packet, Instant::now() + conditions.hold, conditions.loss) {
                Fate::Queued => {}
                Fate::Lost => counters.lost += 1,
                Fate::Overflowed => counters.overflowed += 1,
            }
        }
    }
    Ok(())
}

/// A wire does not wait for a core. The lowest real-time priority comes closest, where it is allowed.
fn take_realtime_priority() -> bool {
    // SAFETY: `sched_param` is plain data, for which all zeroes are valid, and the call only reads it.
    unsafe {
        let mut priority: libc::sched_param = std::mem::zeroed();
        priority.sched_priority = 1;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &priority) == 0
    }
}

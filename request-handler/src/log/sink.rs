//! Standard output and standard error, each behind a bounded queue and a thread.
//!
//! The function shares these descriptors, so they can't be made non-blocking, and it can fill them
//! at any moment. A thread starts with its first line: a quiet worker has none.

use std::os::fd::BorrowedFd;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::Notify;

use super::json;

/// Beyond this the function's output waits in its pipe, which in the end makes the function wait.
const WAIT_ABOVE_BYTES: usize = 128 << 10;
/// The handler never waits. Beyond this its own lines are dropped, and counted.
const DROP_ABOVE_BYTES: usize = 512 << 10;
const THREAD_STACK_BYTES: usize = 128 << 10;

pub static STDOUT: Sink = Sink::new("stdout", rustix::stdio::stdout());
pub static STDERR: Sink = Sink::new("stderr", rustix::stdio::stderr());

pub struct Sink {
    pub name: &'static str,
    descriptor: BorrowedFd<'static>,
    queue: Mutex<Queue>,
    filled: Condvar,
    progressed: Notify,
    thread: Once,
}

struct Queue {
    lines: Vec<u8>,
    dropped: u64,
    /// The thread has lines in hand.
    writing: bool,
}

impl Sink {
    const fn new(name: &'static str, descriptor: BorrowedFd<'static>) -> Self {
        Self {
            name,
            descriptor,
            queue: Mutex::new(Queue { lines: Vec::new(), dropped: 0, writing: false }),
            filled: Condvar::new(),
            progressed: Notify::const_new(),
            thread: Once::new(),
        }
    }

    /// Takes whole lines of the handler's own.
    pub fn offer(&'static self, lines: &[u8]) {
        let mut queue = self.lock();
        if queue.lines.len() > DROP_ABOVE_BYTES {
            queue.dropped += 1;
        } else {
            self.push(queue, lines);
        }
    }

    /// Takes whole lines of the function's, and loses none.
    pub async fn send(&'static self, lines: &[u8]) {
        self.until(|queue| queue.lines.len() <= WAIT_ABOVE_BYTES).await;
        self.push(self.lock(), lines);
    }

    pub async fn flushed(&self) {
        self.until(|queue| queue.lines.is_empty() && !queue.writing).await;
    }

    async fn until(&self, holds: fn(&Queue) -> bool) {
        loop {
            let progressed = self.progressed.notified();
            if holds(&self.lock()) {
                return;
            }
            progressed.await;
        }
    }

    fn push(&'static self, mut queue: MutexGuard<Queue>, lines: &[u8]) {
        let asleep = queue.lines.is_empty() && !queue.writing;
        queue.lines.extend_from_slice(lines);
        drop(queue);
        if asleep {
            self.filled.notify_one();
        }
        self.thread.call_once(|| {
            // There is nowhere to report that the log can't be written.
            let _ = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(|| self.write_forever());
        });
    }

    fn write_forever(&self) {
        let mut batch = Vec::new();
        loop {
            let mut queue = self.lock();
            queue.writing = false;
            self.progressed.notify_waiters();
            queue = self
                .filled
                .wait_while(queue, |queue| queue.lines.is_empty())
                .unwrap_or_else(PoisonError::into_inner);
            std::mem::swap(&mut batch, &mut queue.lines);
            queue.writing = true;
            let dropped = std::mem::take(&mut queue.dropped);
            drop(queue);
            if dropped > 0 {
                let warning =
                    format!("{dropped} of the handler's lines were dropped: the log is read too slowly");
                batch.extend(match json::is_on() {
                    true => json::line(serde_json::json!({"level": "WARN", "message": warning})),
                    false => format!("{warning}\n").into_bytes(),
                });
            }
            self.write(&batch);
            batch.clear();
            batch.shrink_to(WAIT_ABOVE_BYTES);
        }
    }

    /// A pipe keeps a write of up to `PIPE_BUF` bytes in one piece, so other writers split no line.
    fn write(&self, mut lines: &[u8]) {
        while !lines.is_empty() {
            let atomic = &lines[..lines.len().min(libc::PIPE_BUF)];
            let end = atomic.iter().rposition(|byte| *byte == b'\n').map_or(atomic.len(), |last| last + 1);
            match rustix::io::write(self.descriptor, &lines[..end]) {
                Ok(written) => lines = &lines[written..],
                Err(Errno::INTR) => {}
                // Node makes the descriptors that it inherits non-blocking, for all who share them.
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&self.descriptor, PollFlags::OUT)], None)),
                Err(_) => return,
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! A timer for short waits.
//!
//! tokio's own rounds up to a millisecond, and wakes the thread through a system call whenever a
//! deadline moves forward. On a loopback call, that cost more than the encryption.

use std::io;
use std::task::{Context, Poll};
use std::time::Instant;

#[cfg(target_os = "linux")]
pub use linux::Alarm;
#[cfg(not(target_os = "linux"))]
pub use portable::Alarm;

impl Alarm {
    pub async fn wait_until(&mut self, due: Instant) -> io::Result<()> {
        while Instant::now() < due {
            self.set(due)?;
            std::future::poll_fn(|cx| self.poll_rung(cx)).await?;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::time::Duration;

    use rustix::time::{TimerfdClockId, TimerfdFlags};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use super::*;

    pub struct Alarm(AsyncFd<OwnedFd>);

    impl Alarm {
        pub fn new() -> io::Result<Self> {
            let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
            let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
            // SAFETY: the `AsyncFd` owns the descriptor, and nothing replaces or closes it.
            Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
        }

        /// Setting the timer also forgets its last expiry, so it never has to be read.
        pub(crate) fn set(&mut self, due: Instant) -> io::Result<()> {
            // Zero would switch it off.
            let left = due.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let once = libc::itimerspec {
                it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
                it_value: libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ },
            };
            // Through the C library, where the tests' simulated clock can step in.
            // SAFETY: the descriptor is open, `once` outlives the call, and the old value may be null.
            match unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &once, std::ptr::null_mut()) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        }

        /// Ready once for each expiry, which may be that of an earlier setting.
        pub(crate) fn poll_rung(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.0.poll_read_ready(cx).map_ok(|mut ready| ready.clear_ready())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod portable {
    use std::pin::Pin;

    use super::*;

    pub struct Alarm(Option<Pin<Box<tokio::time::Sleep>>>);

    impl Alarm {
        pub fn new() -> io::Result<Self> {
            Ok(Self(None))
        }

        pub(crate) fn set(&mut self, due: Instant) -> io::Result<()> {
            self.0 = Some(Box::pin(tokio::time::sleep_until(due.into())));
            Ok(())
        }

        pub(crate) fn poll_rung(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            std::task::ready!(self.0.as_mut().map_or(Poll::Pending, |sleep| sleep.as_mut().poll(cx)));
            self.0 = None;
            Poll::Ready(Ok(()))
        }
    }
}

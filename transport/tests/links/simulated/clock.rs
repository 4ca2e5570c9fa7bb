//! A monotonic clock that stands still while a thread has work, and jumps to its next timer when it has
//! none. So minutes take milliseconds, and the machine's load changes nothing.
//!
//! quiche and tokio read the time themselves. The three functions here therefore replace the C library's
//! in this test program, and behave as usual on every other thread. The calendar stays real.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::net::UdpSocket;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use libc::{clockid_t, epoll_event, itimerspec, syscall, timespec};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec};

use crate::rig::ANY_PORT;

/// In real time. Only a thread that spins, or waits with no timer, reaches it.
const PATIENCE: Duration = Duration::from_secs(300);

struct Timer {
    number: c_int,
    /// Its owner may close it, and another thread then get the number.
    descriptor: OwnedFd,
    due: Duration,
}

thread_local! {
    static NOW: Cell<Option<Duration>> = const { Cell::new(None) };
    static JUMPS: Cell<u64> = const { Cell::new(0) };
    static TIMERS: RefCell<Vec<Timer>> = const { RefCell::new(Vec::new()) };
    static ECHO: UdpSocket = UdpSocket::bind(ANY_PORT).unwrap();
}

pub fn simulate(test: impl AsyncFnOnce() + Send + 'static) {
    let (running, ended) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _running = running;
        NOW.set(Some(Duration::from_secs(1_000_000)));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
        runtime.unwrap().block_on(test());
    });
    assert_eq!(ended.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected), "it hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// How often the thread has slept and been woken.
pub fn wake_ups() -> u64 {
    JUMPS.get()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let Some(now) = NOW.get().filter(|_| clock == libc::CLOCK_MONOTONIC) else {
        // SAFETY: these are the caller's own arguments.
        return unsafe { syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    };
    // SAFETY: the caller gives a place for the time.
    unsafe { time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos() as _ }) };
    0
}

/// It knows only the relative, single settings that `Alarm` makes.
#[unsafe(no_mangle)]
unsafe extern "C" fn timerfd_settime(
    number: c_int,
    flags: c_int,
    new: *const itimerspec,
    old: *mut itimerspec,
) -> c_int {
    let Some(now) = NOW.get() else {
        // SAFETY: these are the caller's own arguments.
        return unsafe { syscall(libc::SYS_timerfd_settime, number, flags, new, old) } as c_int;
    };
    // SAFETY: the caller gives an open timer and a setting for it.
    let (descriptor, left) = unsafe { (BorrowedFd::borrow_raw(number), (*new).it_value) };
    let due = now + Duration::new(left.tv_sec as u64, left.tv_nsec as u32);
    let timer = Timer { number, descriptor: descriptor.try_clone_to_owned().unwrap(), due };
    timer.really_set(0);
    TIMERS.with_borrow_mut(|timers| {
        timers.retain(|other| other.number != number);
        timers.push(timer);
    });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(epoll: c_int, events: *mut epoll_event, room: c_int, millis: c_int) -> c_int {
    let wait = |millis: c_int| {
        // SAFETY: these are the caller's own arguments, and no signal mask.
        unsafe { syscall(libc::SYS_epoll_pwait, epoll, events, room, millis, 0_usize, 0_usize) as c_int }
    };
    let Some(now) = NOW.get().filter(|_| millis != 0) else { return wait(millis) };
    let ready = Some(wait(0)).filter(|ready| *ready != 0).unwrap_or_else(|| {
        flush_loopback();
        wait(0)
    });
    if ready != 0 {
        return ready;
    }
    let limit = u64::try_from(millis).ok().map(|millis| now + Duration::from_millis(millis));
    let next = TIMERS.with_borrow(|timers| timers.iter().map(|timer| timer.due).chain(limit).min());
    let Some(next) = next else { return wait(millis) };
    NOW.set(Some(next));
    JUMPS.set(JUMPS.get() + 1);
    TIMERS.with_borrow_mut(|timers| timers.extract_if(.., |timer| timer.due <= next).for_each(Timer::ring));
    wait(0)
}

/// A busy kernel may put off delivering what the thread has sent. This datagram queues behind that.
fn flush_loopback() {
    ECHO.with(|socket| {
        socket.send_to(&[0], socket.local_addr().unwrap()).unwrap();
        socket.recv(&mut [0]).unwrap();
    });
}

impl Timer {
    /// Zero stops it.
    fn really_set(&self, tv_nsec: i64) {
        let once = Itimerspec { it_interval: Timespec::default(), it_value: Timespec { tv_sec: 0, tv_nsec } };
        rustix::time::timerfd_settime(&self.descriptor, TimerfdTimerFlags::ABSTIME, &once).unwrap();
    }

    fn ring(self) {
        self.really_set(1);
        while poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], None) != Ok(1) {}
    }
}

#[test]
fn it_serves_both_kinds_of_timer_exactly() {
    simulate(async || {
        let (start, mut alarm) = (std::time::Instant::now(), qfaas_transport::Alarm::new().unwrap());
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(start.elapsed(), Duration::from_secs(3600));
        alarm.wait_until(start + Duration::new(7200, 5)).await.unwrap();
        assert_eq!(start.elapsed(), Duration::new(7200, 5));
    });
}

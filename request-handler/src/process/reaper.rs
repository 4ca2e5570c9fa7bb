//! Reaps every child, adopted orphans too, and tells those who wait for one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::process::{
    Pid, RawPid, Signal, WaitOptions, WaitStatus, kill_process_group, test_kill_process_group,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

/// How a process ended. It reads as the end of a sentence: "exited with status 3".
#[derive(Clone, Copy, Debug)]
pub struct Exit(WaitStatus);

impl Exit {
    /// `None` if a signal ended it.
    pub fn status(self) -> Option<i32> {
        self.0.exit_status()
    }

    pub fn is_success(self) -> bool {
        self.status() == Some(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(signal) = self.0.terminating_signal() else {
            return write!(f, "exited with status {}", self.0.exit_status().unwrap_or(-1));
        };
        let name = match signal {
            libc::SIGKILL => " (SIGKILL, which may mean that it ran out of memory)",
            libc::SIGSEGV => " (SIGSEGV)",
            libc::SIGABRT => " (SIGABRT)",
            libc::SIGTERM => " (SIGTERM)",
            _ => "",
        };
        write!(f, "was killed by signal {signal}{name}")
    }
}

/// A process group, by its leader.
pub struct Watched {
    leader: Pid,
    exit: Cell<Option<Exit>>,
    /// Once the group is empty its number is free, and a signal to it could hit a stranger.
    empty: Cell<bool>,
    changed: Notify,
}

impl Watched {
    pub async fn exited(&self) -> Exit {
        loop {
            match self.exit.get() {
                Some(exit) => return exit,
                None => self.changed.notified().await,
            }
        }
    }

    pub async fn ended(&self) {
        while !self.empty.get() {
            self.changed.notified().await;
        }
    }

    pub fn signal(&self, signal: Signal) {
        if !self.empty.get() {
            let _ = kill_process_group(self.leader, signal);
        }
    }
}

#[derive(Default)]
pub struct Reaper {
    groups: RefCell<BTreeMap<RawPid, Rc<Watched>>>,
}

impl Reaper {
    pub fn start() -> io::Result<Rc<Self>> {
        let mut deaths = signal(SignalKind::child())?;
        let reaper = Rc::new(Self::default());
        let running = reaper.clone();
        tokio::task::spawn_local(async move {
            // A script that ends in `exec` may have left children that are dead already.
            running.reap();
            while deaths.recv().await.is_some() {
                running.reap();
            }
        });
        Ok(reaper)
    }

    /// Call it before the next `await` after the spawn, or the exit could go unseen.
    pub fn watch(&self, leader: Pid) -> Rc<Watched> {
        let watched =
            Rc::new(Watched { leader, exit: None.into(), empty: false.into(), changed: Notify::new() });
        self.groups.borrow_mut().insert(leader.as_raw_pid(), watched.clone());
        watched
    }

    fn reap(&self) {
        let mut groups = self.groups.borrow_mut();
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(group) = groups.get(&pid.as_raw_pid()) {
                group.exit.set(Some(Exit(status)));
            }
        }
        groups.retain(|_, group| {
            if group.exit.get().is_none() {
                return true;
            }
            group.empty.set(test_kill_process_group(group.leader) == Err(Errno::SRCH));
            group.changed.notify_waiters();
            !group.empty.get() && Rc::strong_count(group) > 1
        });
    }
}

//! A handler in its sandbox, as the supervisor sees it.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rustix::process::Signal;

use super::bubblewrap::Sandbox;
use super::cgroup::Cgroup;
use crate::backend::{Probe, Process, usage};

const MEMORY_CHECK_PAUSE: Duration = Duration::from_millis(250);

pub struct Worker {
    sandbox: Sandbox,
    cgroup: Cgroup,
    memory_limit: Option<u64>,
    was_too_large: Cell<bool>,
}

impl Worker {
    pub fn new(sandbox: Sandbox, cgroup: Cgroup, memory_limit: Option<u64>) -> Self {
        Self { sandbox, cgroup, memory_limit, was_too_large: Cell::new(false) }
    }

    /// Stands in for a cgroup where there is none. It never resolves.
    async fn watch_memory(&self) -> Result<(), String> {
        if let Some(limit) = self.memory_limit.filter(|_| !self.cgroup.limits_memory()) {
            while usage::private_bytes(self.sandbox.pid.as_raw_pid()) <= limit {
                tokio::time::sleep(MEMORY_CHECK_PAUSE).await;
            }
            self.was_too_large.set(true);
            self.kill();
        }
        std::future::pending().await
    }
}

impl Process for Worker {
    fn terminate(&self) {
        self.sandbox.signal(Signal::TERM);
    }

    fn kill(&self) {
        self.sandbox.signal(Signal::KILL);
    }

    fn probe(&self) -> Probe {
        let handler = self.sandbox.pid.as_raw_pid();
        Arc::new(move || usage::of_tree(handler))
    }

    fn exited(&self) -> LocalBoxFuture<'_, String> {
        async {
            let outcome = tokio::select! {
                biased;
                outcome = self.sandbox.wait() => outcome,
                never = self.watch_memory() => never,
            };
            outcome.err().unwrap_or_else(|| "exited".to_owned())
        }
        .boxed_local()
    }

    fn memory_limit(&self) -> Option<u64> {
        self.memory_limit
    }

    fn memory_kills(&self) -> u64 {
        self.cgroup.kills_for_memory() + u64::from(self.was_too_large.get())
    }
}

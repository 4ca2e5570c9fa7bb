//! Kills for memory. The kernel picks one process, often that of a single call, so its worker may live on.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::Plan;
use crate::backend::{Process, killed_for_memory};
use crate::logs::instance_name;

const CHECK_PAUSE: Duration = Duration::from_secs(1);
/// A replacement is ready within milliseconds, and the operator must still get to see why there is one.
const SHOWN_FOR: Duration = Duration::from_secs(600);

/// The latest among the workers of one revision.
#[derive(Default)]
pub struct LastKill(RefCell<Option<(Instant, String)>>);

impl LastKill {
    pub fn recent(&self) -> Option<String> {
        self.0.borrow().as_ref().filter(|(time, _)| time.elapsed() < SHOWN_FOR).map(|(_, text)| text.clone())
    }
}

pub struct MemoryWatch<'a> {
    plan: &'a Plan,
    serial: u64,
    process: &'a dyn Process,
    /// The kills that have been told, and those of them that the worker has outlived.
    told: Cell<u64>,
    outlived: Cell<u64>,
}

impl<'a> MemoryWatch<'a> {
    pub fn new(plan: &'a Plan, serial: u64, process: &'a dyn Process) -> Self {
        Self { plan, serial, process, told: Cell::new(0), outlived: Cell::new(0) }
    }

    pub async fn follow(&self) -> Infallible {
        while self.process.memory_limit().is_some() {
            sleep(CHECK_PAUSE).await;
            self.outlived.set(self.told.get());
            self.check();
        }
        std::future::pending().await
    }

    /// Once the worker has exited: the cause, if that was memory, which its handler could not know.
    pub fn verdict(&self) -> Option<String> {
        self.check();
        let cause = || format!("it was {}", killed_for_memory(self.process.memory_limit()));
        (self.told.get() > self.outlived.get()).then(cause)
    }

    fn check(&self) {
        let kills = self.process.memory_kills();
        if kills <= self.told.get() {
            return;
        }
        self.told.set(kills);
        let Plan { id, log, last_kill, .. } = self.plan;
        let (instance, fate) =
            (instance_name(id, self.serial), killed_for_memory(self.process.memory_limit()));
        tracing::warn!("a process of function {id} was {fate}");
        log.remark(format!("A process of replica {instance} was {fate}"));
        let text = format!("at {:.0}, a process of replica {instance} was {fate}", Timestamp::now());
        last_kill.0.replace(Some((Instant::now(), text)));
    }
}

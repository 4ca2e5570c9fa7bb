//! Starts a few workers at a time. Hundreds at once would starve the gateway and each other, until
//! their first handshakes timed out.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

const TURNS_PER_CORE: usize = 2;
/// A start that takes longer is likely waiting, not computing, and must not hold up the others.
const LONGEST_TURN: Duration = Duration::from_millis(250);

pub struct Pacer {
    turns: usize,
    shared: Arc<Semaphore>,
    /// Keeps one function's many replicas from filling the shared queue.
    own: Arc<Semaphore>,
}

/// Drop it once the worker is ready.
pub struct Turn {
    _holder: Option<AbortOnDropHandle<()>>,
}

impl Turn {
    /// For a worker whose start costs this machine nothing.
    pub fn free() -> Self {
        Self { _holder: None }
    }
}

impl Pacer {
    pub fn for_this_machine() -> Self {
        Self::new(TURNS_PER_CORE * std::thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }

    fn new(turns: usize) -> Self {
        Self { turns, shared: Arc::new(Semaphore::new(turns)), own: Arc::new(Semaphore::new(turns)) }
    }

    /// A pacer for one function, which shares this one's turns.
    pub fn lane(&self) -> Self {
        Self { shared: self.shared.clone(), ..Self::new(self.turns) }
    }

    pub async fn turn(&self) -> Turn {
        let permits = (self.own.clone().acquire_owned().await, self.shared.clone().acquire_owned().await);
        let holder = tokio::spawn(async move {
            tokio::time::sleep(LONGEST_TURN).await;
            drop(permits);
        });
        Turn { _holder: Some(AbortOnDropHandle::new(holder)) }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn neither_a_crowd_nor_a_hanging_start_keeps_another_function_waiting() {
        let machine = Pacer::new(1);
        let (crowd, other) = (machine.lane(), machine.lane());
        let order = RefCell::new(Vec::new());
        let start = async |lane: &Pacer, name| {
            let _turn = lane.turn().await;
            order.borrow_mut().push(name);
        };
        let _hanging = crowd.turn().await;
        tokio::join!(biased; start(&crowd, "crowd"), start(&crowd, "crowd"), start(&other, "other"));
        assert_eq!(order.into_inner(), ["other", "crowd", "crowd"]);
    }
}

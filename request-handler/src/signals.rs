//! The signals that ask a handler to stop. The first process of a container gets only those it handles.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Failure, while_trying};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// An orchestrator's, which may still be sending calls.
    Terminate,
    /// A person's.
    Interrupt,
}

pub struct StopSignals([Signal; 3]);

impl StopSignals {
    /// SIGQUIT is the stop signal of images that are built on nginx or php-fpm.
    pub fn new() -> Result<Self, Failure> {
        let watch = |kind| signal(kind).map_err(while_trying("watch for signals"));
        Ok(Self([
            watch(SignalKind::terminate())?,
            watch(SignalKind::quit())?,
            watch(SignalKind::interrupt())?,
        ]))
    }

    pub async fn received(&mut self) -> Stop {
        let [terminate, quit, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => Stop::Terminate,
            _ = quit.recv() => Stop::Terminate,
            _ = interrupt.recv() => Stop::Interrupt,
        }
    }
}

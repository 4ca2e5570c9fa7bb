//! What a worker's news means for its function's rollout, its log and its accounts.

use std::time::Instant;

use super::Supervisor;
use crate::logs::instance_name;
use crate::worker::{Change, Event};

impl Supervisor {
    pub(super) fn on_event(&mut self, Event { id, serial, change }: Event) {
        if matches!(change, Change::Exited { .. }) {
            self.workers.remove(&serial);
        }
        self.change(&id, |function| match change {
            Change::Started(probe) => {
                let grace = function.latest.upgrade().map(|plan| plan.settings_in_force().drain_grace());
                function.drain_grace = function.drain_grace.max(grace.unwrap_or_default());
                function.accounts.started(serial, probe, Instant::now());
            }
            Change::Serving(replica) => {
                if let Some(start) = function.accounts.ready(serial, Instant::now()) {
                    function.scaler.start_took(start);
                }
                if !function.rollout.is_ready(serial) {
                    let (instance, revision) = (instance_name(&id, serial), replica.revision);
                    function.log.remark(format!("Replica {instance} of revision {revision} is ready"));
                }
                function.rollout.serving(replica, Instant::now());
            }
            Change::Listening(candidate) => function.guests.add(candidate),
            Change::Blocked(problem) => {
                tracing::warn!("a worker of function {id} takes no calls: {problem}");
                let instance = instance_name(&id, serial);
                function.log.remark(format!("Replica {instance} takes no calls: {problem}"));
                function.rollout.blocked(serial, problem);
            }
            Change::Down => function.rollout.down(serial),
            Change::Leaving(fault) => {
                if function.rollout.leaving(serial, fault.clone(), Instant::now()) {
                    let reason = fault.as_deref().unwrap_or("it was told to stop");
                    tracing::warn!("a worker of function {id} drains, and is replaced: {reason}");
                    let instance = instance_name(&id, serial);
                    function.log.remark(format!("Replica {instance} drains, and is replaced: {reason}"));
                }
            }
            Change::Exited { reason, last_lines } => {
                function.accounts.exited(serial);
                function.guests.remove(serial);
                if let Some(delay) =
                    function.rollout.exited(serial, format!("{reason}{last_lines}"), Instant::now())
                {
                    let when = if delay.is_zero() { "at once".to_owned() } else { format!("in {delay:?}") };
                    tracing::warn!("function {id} failed, and starts again {when}: {reason}");
                    let instance = instance_name(&id, serial);
                    function
                        .log
                        .remark(format!("Replica {instance} failed, and starts again {when}: {reason}"));
                }
            }
        });
        self.store_wake(&id);
    }
}

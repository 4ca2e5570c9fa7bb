//! Calls are due by the time of day. When that is set back, they must not wait for it to catch up.

use std::time::Instant;

use super::tables::Tables;
use crate::record::{Millis, millis, now};

/// Less than this may be drift, and delays nothing for long.
const SMALLEST_STEP: Millis = 1000;

/// The time of day, and when it was read.
pub struct Reading(Millis, Instant);

impl Reading {
    pub fn take() -> Self {
        Self(now(), Instant::now())
    }
}

impl Tables<'_> {
    pub fn follow_clock(&mut self) -> rusqlite::Result<()> {
        let Reading(before, since) = std::mem::replace(&mut self.clock, Reading::take());
        let Reading(now, taken) = self.clock;
        let step = before.saturating_add(millis(taken - since)).saturating_sub(now);
        if step < SMALLEST_STEP {
            return Ok(());
        }
        self.execute(
            "UPDATE queue_calls SET due_at = max(due_at - ?1, ?2),
             record = json_set(record, '$.due_at', max(due_at - ?1, ?2))
             WHERE lane IS NOT NULL AND due_at > ?2 AND json_valid(record)",
            [step, now],
        )?;
        self.wake_lanes()
    }
}

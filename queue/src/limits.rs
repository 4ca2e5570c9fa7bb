//! How much a queue holds, and for how long.

use std::time::Duration;

use crate::Error;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of one function: unfinished calls and dead letters.
    pub max_calls: u64,
    /// Of one function: those calls' requests, and the answers that wait for their callbacks.
    pub max_bytes: u64,
    pub max_total_bytes: u64,
    pub keep_finished: Duration,
    /// Beyond this many finished calls, the oldest are forgotten early.
    pub max_finished: u64,
    pub keep_dead: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_calls: 1_000_000,
            max_bytes: 2 << 30,
            max_total_bytes: 8 << 30,
            keep_finished: Duration::from_secs(3600),
            max_finished: 250_000,
            keep_dead: Duration::from_secs(14 * 24 * 3600),
        }
    }
}

/// What one function has in the queue, and all of them together.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub calls: u64,
    pub bytes: u64,
    pub total_bytes: u64,
}

impl Limits {
    pub(crate) fn admit_call(&self, function: &str, usage: Usage, bytes: u64) -> Result<(), Error> {
        let (whose, limit, unit, flag) = if usage.calls >= self.max_calls {
            (function, self.max_calls, "calls", "--queue-max-calls")
        } else if usage.bytes + bytes > self.max_bytes {
            (function, self.max_bytes, "bytes", "--queue-max-bytes")
        } else if usage.total_bytes + bytes > self.max_total_bytes {
            ("all functions", self.max_total_bytes, "bytes", "--queue-max-total-bytes")
        } else {
            return Ok(());
        };
        Err(Error::Full(format!(
            "the queue holds at most {limit} {unit} for {whose}, dead letters included: \
             wait for calls to finish, delete dead letters, or raise {flag}"
        )))
    }

    /// Answers have as much room again, or a queue that is full of requests could never drain.
    pub(crate) fn admit_answer(&self, function: &str, usage: Usage) -> Result<(), Error> {
        if usage.bytes / 2 <= self.max_bytes {
            return Ok(());
        }
        Err(Error::Full(format!(
            "over {} bytes of answers of {function} wait for their callbacks: \
             repair the receiver, or raise --queue-max-bytes",
            self.max_bytes
        )))
    }
}

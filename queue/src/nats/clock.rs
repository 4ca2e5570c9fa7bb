//! The server's time, by which all gateways date their records, so that their own clocks need not agree.

use std::time::Instant;

use parking_lot::Mutex;

use super::Nats;
use super::names::Stream;
use crate::record::{self, Millis, millis};

/// A clock that is no further off than this is left alone, since a reading is not exact either.
const TOLERANCE: Millis = 1000;

/// The latest reading, and when it was taken.
#[derive(Default)]
pub struct Clock(Mutex<Option<(Millis, Instant)>>);

impl Nats {
    pub fn now(&self) -> Millis {
        let servers = self.clock.0.lock().map(|(time, taken)| time.saturating_add(millis(taken.elapsed())));
        let own = record::now();
        servers.filter(|time| time.saturating_sub(own).saturating_abs() > TOLERANCE).unwrap_or(own)
    }

    /// A server before 2.10 tells the time only by dating a message. If that fails, the last reading stays.
    pub async fn read_clock(&self) {
        let (subject, asked) = (self.names.clock(), Instant::now());
        let Ok(sequence) = self.api.store(subject, "?".into(), None).await else { return };
        let took = asked.elapsed();
        if let Ok(Some(dated)) = self.api.at(Stream::Tickets, sequence).await {
            let mut reading = self.clock.0.lock();
            if reading.is_none() || millis(took) <= TOLERANCE {
                *reading = Some((dated.time.as_millisecond(), asked + took / 2));
            }
        }
        self.api.remove(Stream::Tickets, sequence).await;
    }
}

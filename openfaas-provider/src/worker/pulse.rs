//! Asking a handler for a sign of life. It probes its function itself, but nobody else would notice if it hung.

use std::future::pending;
use std::time::Duration;

use qfaas_api::probes::Probes;
use tokio::time::{Instant, sleep_until};

/// A probe may be much quicker than a handler on a busy machine.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

pub struct Pulse {
    /// Between two questions, and for an answer. `None` for a function without probes.
    times: Option<(Duration, Duration)>,
    since: Instant,
    is_asked: bool,
}

impl Pulse {
    pub fn new(probes: Option<&Probes>) -> Self {
        let times = probes.map(|Probes { health, .. }| {
            let patience = health.period.saturating_mul(health.failures).saturating_add(health.timeout);
            (health.period.max(SHORTEST_PERIOD), patience.max(LEAST_PATIENCE))
        });
        Self { times, since: Instant::now(), is_asked: false }
    }

    /// Resolves when it is time to ask. The error says why the handler counts as dead.
    pub async fn due(&mut self) -> Result<(), String> {
        let Some((period, patience)) = self.times else { return pending().await };
        match self.since.checked_add(if self.is_asked { patience } else { period }) {
            Some(time) => sleep_until(time).await,
            None => pending().await,
        }
        if self.is_asked {
            return Err(format!("the handler hangs: it gave no sign of life for {patience:?}"));
        }
        (self.since, self.is_asked) = (Instant::now(), true);
        Ok(())
    }

    pub fn answered(&mut self) {
        (self.since, self.is_asked) = (Instant::now(), false);
    }
}

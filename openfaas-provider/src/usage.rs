//! What the workers of one function use: for `cpu` scaling, the metrics, and the size of its spare pool.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_api::scaling::Usage;

use crate::backend::Probe;

#[derive(Clone, Default)]
pub struct Accounts {
    open: BTreeMap<u64, Account>,
    /// The processor time of the workers that have exited.
    closed: Duration,
}

#[derive(Clone)]
struct Account {
    probe: Probe,
    /// The most processor time that any thread has read. A process that exits unreaped takes its own away.
    cpu: Arc<Mutex<Duration>>,
    /// `None` once it is ready.
    starting_since: Option<Instant>,
    sampled: Option<(Instant, Duration)>,
}

impl Accounts {
    pub fn started(&mut self, serial: u64, probe: Probe, now: Instant) {
        self.open
            .insert(serial, Account { probe, cpu: Arc::default(), starting_since: Some(now), sampled: None });
    }

    /// How long its start took, the first time that it is ready.
    pub fn ready(&mut self, serial: u64, now: Instant) -> Option<Duration> {
        Some(now - self.open.get_mut(&serial)?.starting_since.take()?)
    }

    pub fn exited(&mut self, serial: u64) {
        self.closed += self.open.remove(&serial).map_or(Duration::ZERO, |account| *account.cpu.lock());
    }

    pub fn total(&self) -> Usage {
        let add = |sum: Usage, it: Usage| Usage {
            cpu: sum.cpu + it.cpu,
            memory_bytes: sum.memory_bytes + it.memory_bytes,
        };
        self.open.values().map(Account::read).fold(Usage { cpu: self.closed, memory_bytes: 0 }, add)
    }

    /// Since the last time. What a start costs is left out, or each would call for another.
    pub fn millicores(&mut self, now: Instant) -> f64 {
        let share = |account: &mut Account| {
            let cpu = account.read().cpu;
            let (then, before) = account.sampled.replace((now, cpu)).filter(|(then, _)| *then < now)?;
            Some(cpu.saturating_sub(before).div_duration_f64(now - then))
        };
        let ready = self.open.values_mut().filter(|account| account.starting_since.is_none());
        ready.filter_map(share).sum::<f64>() * 1000.0
    }
}

impl Account {
    fn read(&self) -> Usage {
        let usage = (self.probe)();
        let mut cpu = self.cpu.lock();
        *cpu = usage.cpu.max(*cpu);
        Usage { cpu: *cpu, ..usage }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_is_no_load_and_an_exit_takes_nothing_from_the_total() {
        let spent = Arc::new(Mutex::new(Duration::ZERO));
        let probe = Arc::clone(&spent);
        let (mut accounts, start) = (Accounts::default(), Instant::now());
        accounts.started(1, Arc::new(move || Usage { cpu: *probe.lock(), memory_bytes: 7 }), start);
        let sample = |accounts: &mut Accounts, second, cpu_ms| {
            *spent.lock() = Duration::from_millis(cpu_ms);
            accounts.millicores(start + Duration::from_secs(second))
        };
        assert_eq!([sample(&mut accounts, 1, 900), sample(&mut accounts, 2, 1900)], [0.0, 0.0]);
        assert_eq!(accounts.ready(1, start + Duration::from_secs(2)), Some(Duration::from_secs(2)));
        assert_eq!([sample(&mut accounts, 3, 2000), sample(&mut accounts, 5, 2500)], [0.0, 250.0]);
        assert_eq!(sample(&mut accounts, 6, 0), 0.0);
        accounts.exited(1);
        assert_eq!(accounts.total(), Usage { cpu: Duration::from_millis(2500), memory_bytes: 0 });
    }
}

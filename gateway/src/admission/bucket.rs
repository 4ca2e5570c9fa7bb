//! A token bucket in one number: the time at which it will be full again. Nothing has to refill it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use qfaas_api::traffic::Rate;
use tokio::sync::Mutex;

pub(crate) struct Bucket {
    epoch: Instant,
    /// In nanoseconds after the epoch.
    full_at: AtomicU64,
    /// Queued calls wait for a token one at a time, so that a token wakes only one.
    pub queued_turn: Mutex<()>,
}

impl Bucket {
    pub fn new(now: Instant) -> Self {
        Self { epoch: now, full_at: AtomicU64::new(0), queued_turn: Mutex::new(()) }
    }

    pub fn fill(&self) {
        self.full_at.store(0, Relaxed);
    }

    /// Takes a token if that leaves at least `spared`. The error is how long it is until then.
    pub fn take(&self, rate: Rate, spared: u32, now: Instant) -> Result<(), Duration> {
        let now = nanoseconds(now.saturating_duration_since(self.epoch));
        let token = nanoseconds(rate.period).div_ceil(rate.calls.get().into());
        let may_lack = token.saturating_mul((rate.burst.get() - 1).saturating_sub(spared).into());
        let wait = |full_at: u64| full_at.saturating_sub(now).saturating_sub(may_lack);
        let take = |full_at: u64| (wait(full_at) == 0).then(|| full_at.max(now).saturating_add(token));
        match self.full_at.fetch_update(Relaxed, Relaxed, take) {
            Ok(_) => Ok(()),
            Err(full_at) => Err(Duration::from_nanos(wait(full_at))),
        }
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn rate(calls: u32, period: Duration, burst: u32) -> Rate {
        Rate { calls: calls.try_into().unwrap(), period, burst: burst.try_into().unwrap() }
    }

    fn drain(bucket: &Bucket, rate: Rate, spared: u32, now: Instant) -> usize {
        (0..1000).take_while(|_| bucket.take(rate, spared, now).is_ok()).count()
    }

    #[test]
    fn it_gives_its_burst_and_then_its_rate() {
        let (start, rate) = (Instant::now(), rate(10, SECOND, 4));
        let bucket = Bucket::new(start);
        assert_eq!(drain(&bucket, rate, 0, start), 4);
        assert_eq!(bucket.take(rate, 0, start + SECOND / 25), Err(Duration::from_millis(60)));
        assert_eq!(drain(&bucket, rate, 0, start + SECOND / 4), 2);
        assert_eq!(drain(&bucket, rate, 0, start + SECOND * 3600), 4);
    }

    #[test]
    fn spared_tokens_are_left_to_others() {
        let (start, rate) = (Instant::now(), rate(1, SECOND, 10));
        let bucket = Bucket::new(start);
        assert_eq!([5, 0].map(|spared| drain(&bucket, rate, spared, start)), [5, 5]);
        assert_eq!(bucket.take(rate, 5, start), Err(SECOND * 6));
    }

    #[test]
    fn the_widest_labels_overflow_nothing() {
        let (start, ages) = (Instant::now(), Duration::from_nanos(i64::MAX as u64));
        assert_eq!(drain(&Bucket::new(start), rate(1, ages, u32::MAX), 0, start), 1000);
        assert_eq!(drain(&Bucket::new(start), rate(1, ages, 1), 0, start), 1);
        assert_eq!(drain(&Bucket::new(start), rate(u32::MAX, Duration::from_nanos(1), 2), 0, start), 2);
    }
}

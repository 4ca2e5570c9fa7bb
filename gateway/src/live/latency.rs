//! Counts of calls with their times, in buckets that are an eighth of a doubling wide.

use std::time::Duration;

use qfaas_transport::Via;

const FINE_BITS: u32 = 3;
/// Enough for 2^32 microseconds, which is 71 minutes.
const BUCKETS: usize = 240;

/// One edge's calls in one step of time. Few buckets are used, so it lists only those.
#[derive(Clone, Default)]
pub(super) struct Tally {
    errors: u32,
    transports: [u32; Via::ALL.len()],
    /// Sorted by bucket.
    times: Vec<(u8, u32)>,
}

impl Tally {
    pub fn count(&mut self, time: Duration, failed: bool, via: Option<Via>) {
        self.errors += u32::from(failed);
        if let Some(via) = via {
            self.transports[via as usize] += 1;
        }
        self.add_to(bucket_of(time), 1);
    }

    pub fn merge(&mut self, other: &Self) {
        self.errors += other.errors;
        self.transports.iter_mut().zip(other.transports).for_each(|(sum, more)| *sum += more);
        other.times.iter().for_each(|(bucket, calls)| self.add_to(*bucket, *calls));
    }

    fn add_to(&mut self, bucket: u8, calls: u32) {
        match self.times.binary_search_by_key(&bucket, |(known, _)| *known) {
            Ok(at) => self.times[at].1 += calls,
            Err(at) => self.times.insert(at, (bucket, calls)),
        }
    }
}

/// Many tallies, added up for reading.
pub(super) struct Sum {
    pub calls: u64,
    pub errors: u64,
    pub transports: [u64; Via::ALL.len()],
    times: [u64; BUCKETS],
}

impl Sum {
    pub fn of<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Self {
        let mut sum = Self { calls: 0, errors: 0, transports: [0; _], times: [0; _] };
        for tally in tallies {
            sum.errors += u64::from(tally.errors);
            sum.transports.iter_mut().zip(tally.transports).for_each(|(sum, more)| *sum += u64::from(more));
            for &(bucket, calls) in &tally.times {
                sum.calls += u64::from(calls);
                sum.times[usize::from(bucket)] += u64::from(calls);
            }
        }
        sum
    }

    /// The middle of the bucket that holds it, so at most 6.25% off.
    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let rank = (self.calls * percent).div_ceil(100);
        let mut seen = 0;
        let reaches_rank = |calls: &u64| {
            seen += calls;
            seen >= rank
        };
        (rank > 0).then(|| self.times.iter().position(reaches_rank))?.map(|bucket| middle_of(bucket as u32))
    }
}

fn bucket_of(time: Duration) -> u8 {
    let micros = u32::try_from(time.as_micros()).unwrap_or(u32::MAX);
    let shift = (micros | 1).ilog2().saturating_sub(FINE_BITS);
    ((shift << FINE_BITS) + (micros >> shift)) as u8
}

fn middle_of(bucket: u32) -> Duration {
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    let start = u64::from(bucket - (shift << FINE_BITS)) << shift;
    Duration::from_micros(start + (1 << shift) / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_is_read_back_within_a_sixteenth() {
        for micros in (0..5000).chain((13..32).flat_map(|bits| [(1 << bits) - 1, 1 << bits])) {
            let read = middle_of(bucket_of(Duration::from_micros(micros)).into()).as_micros() as u64;
            assert!(read.abs_diff(micros) <= micros / 16, "{micros} is read as {read}");
        }
        assert_eq!(usize::from(bucket_of(Duration::MAX)), BUCKETS - 1);
    }

    #[test]
    fn percentiles_span_merged_tallies() {
        let [mut odd, mut even] = [Tally::default(), Tally::default()];
        for ms in 1..=100 {
            let tally = if ms % 2 == 1 { &mut odd } else { &mut even };
            tally.count(Duration::from_millis(ms), ms > 97, Some(Via::Tls));
        }
        odd.merge(&even);
        let sum = Sum::of([&odd]);
        assert_eq!((sum.calls, sum.errors, sum.transports[Via::Tls as usize]), (100, 3, 100));
        for percent in [50, 90, 99] {
            let micros = sum.percentile(percent).unwrap().as_micros() as u64;
            assert!(micros.abs_diff(percent * 1000) <= percent * 1000 / 16);
        }
        assert_eq!(Sum::of([]).percentile(50), None);
    }
}

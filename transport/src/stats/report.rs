//! How a gateway learns what only a worker knows: a header on the worker's next answer holds what it
//! has counted since the last. That needs no scraping and no provider, and most answers have none.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{ACCEPTED, Count, DIALLED, LinkStats};

const REPORT: HeaderName = HeaderName::from_static("x-qfaas-link-report");

/// Enough for the longest report.
pub(crate) const ROOM_BYTES: usize = 1024;

/// Not handshakes, which a gateway sees for itself.
const REPORTED: [Count; 13] = [
    Count::UnknownTicket,
    Count::ClockSkew,
    Count::GuardFull,
    Count::OtherRefusal,
    Count::Copy,
    Count::Resend,
    Count::Restarted,
    Count::Fallbacks,
    Count::PacketsSent,
    Count::PacketsLost,
    Count::QuickConnections,
    Count::RoundTripsAvoided,
    Count::MicrosSaved,
];

static HAS_NEWS: AtomicBool = AtomicBool::new(false);

pub(super) fn note_news() {
    HAS_NEWS.store(true, Ordering::Relaxed);
}

/// At a worker, whose one thread does all its counting.
pub(crate) fn attach(answer: &mut HeaderMap) {
    if HAS_NEWS.load(Ordering::Relaxed) {
        HAS_NEWS.store(false, Ordering::Relaxed);
        if let Some(report) = take(&ACCEPTED, &DIALLED) {
            // Only a map that is at its size limit refuses, and the counts are not worth an error.
            let _ = answer.try_insert(REPORT, report);
        }
    }
}

/// At a gateway.
pub(crate) fn absorb(answer: &mut HeaderMap) {
    if let Some(report) = answer.remove(REPORT) {
        add(&report, &DIALLED, &ACCEPTED);
    }
}

/// `in.NAME=N` for the links to the worker and `out.NAME=N` for those from it, each ended by a comma.
fn take(inward: &LinkStats, outward: &LinkStats) -> Option<HeaderValue> {
    let mut text = String::new();
    for (direction, stats) in [("in", inward), ("out", outward)] {
        for count in REPORTED {
            if let amount @ 1.. = stats.counts[count as usize].swap(0, Ordering::Relaxed) {
                let _ = write!(text, "{direction}.{}={},", count.name(), amount.min(u32::MAX.into()));
            }
        }
    }
    HeaderValue::try_from(text).ok().filter(|report| !report.is_empty())
}

/// Skips what it does not know, which a later version may send.
fn add(report: &HeaderValue, inward: &LinkStats, outward: &LinkStats) {
    let read = |entry: &str| {
        let (key, amount) = entry.split_once('=')?;
        let (stats, name) = match key.split_once('.')? {
            ("in", name) => (inward, name),
            ("out", name) => (outward, name),
            _ => return None,
        };
        Some((stats, REPORTED.into_iter().find(|count| count.name() == name)?, amount.parse::<u32>().ok()?))
    };
    let entries = report.to_str().unwrap_or_default().split(',').take(4 * REPORTED.len());
    entries.filter_map(read).for_each(|(stats, count, amount)| stats.add(count, amount.into()));
}

/// The report that a process would make of this one alone.
#[cfg(any(test, fuzzing))]
pub(crate) fn passed_on(report: &HeaderValue) -> Option<HeaderValue> {
    let (inward, outward) = (LinkStats::new(), LinkStats::new());
    add(report, &inward, &outward);
    take(&inward, &outward)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_count_is_reported_once_and_in_its_direction() {
        let [inward, outward, to_worker, from_worker] = [(); 4].map(|()| LinkStats::new());
        inward.add(Count::ClockSkew, 2);
        inward.add(Count::QuicFull, 1);
        outward.add(Count::Fallbacks, 1);
        let report = take(&inward, &outward).unwrap();
        assert_eq!(report, "in.clock-skew=2,out.fallbacks=1,");
        assert_eq!(take(&inward, &outward), None);
        add(&report, &to_worker, &from_worker);
        assert_eq!((to_worker.get(Count::ClockSkew), from_worker.get(Count::Fallbacks)), (2, 1));
    }

    #[test]
    fn the_longest_report_fits_its_room() {
        let [inward, outward] = [(); 2].map(|()| LinkStats::new());
        for count in REPORTED {
            inward.add(count, u64::MAX);
            outward.add(count, u64::MAX);
        }
        let fields = HeaderMap::from_iter([(REPORT, take(&inward, &outward).unwrap())]);
        assert!(crate::headers::section_size(&fields) <= ROOM_BYTES);
    }

    #[test]
    fn what_is_unknown_or_damaged_is_skipped() {
        let stats = LinkStats::new();
        let report = "in.new=1,up.copy=1,in.copy=-1,in.copy=99999999999,in.quic-full=1,=,in.copy=3";
        add(&HeaderValue::from_static(report), &stats, &stats);
        assert_eq!((stats.get(Count::Copy), stats.get(Count::QuicFull)), (3, 0));
    }
}

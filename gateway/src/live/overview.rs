//! `/system/live`: the tallies, added up by function and by edge.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use qfaas_transport::Via;
use qfaas_transport::stats::{ACCEPTED, Count, DIALLED};
use serde::Serialize;

use super::latency::{Sum, Tally};
use super::tallies::{STEP, Window};
use super::{Kind, Names, millis};

/// A gateway that has only just started would show any call as a flood.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);

type Counts = BTreeMap<&'static str, u64>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview<'a> {
    time: Timestamp,
    since: Timestamp,
    window_seconds: f64,
    step_seconds: u64,
    total: Traffic,
    functions: Vec<FunctionTraffic<'a>>,
    edges: Vec<EdgeTraffic<'a>>,
    transports: Counts,
    links: Links,
    savings: Savings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Traffic {
    calls: u64,
    errors: u64,
    rate: f64,
    latency_ms: Option<Latency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<Series>,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Series {
    calls: Vec<u64>,
    errors: Vec<u64>,
    p99_ms: Vec<Option<f64>>,
}

#[derive(Serialize)]
struct FunctionTraffic<'a> {
    function: &'a str,
    #[serde(flatten)]
    traffic: Traffic,
    /// Only those that it has used.
    transports: Counts,
}

#[derive(Serialize)]
struct EdgeTraffic<'a> {
    from: Option<&'a str>,
    to: &'a str,
    kind: Kind,
    #[serde(flatten)]
    traffic: Traffic,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Links {
    handshakes: Counts,
    zero_rtt_refusals: Counts,
    replays_stopped: Counts,
    fallbacks: u64,
    on_fallback: u64,
    packets_sent: u64,
    packets_lost: u64,
    round_trip_ms: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Savings {
    estimate: bool,
    baseline: &'static str,
    connections: u64,
    round_trips: u64,
    ms: f64,
}

/// Tallies with the index of their step, in its order.
type Stepped<'a> = Vec<(usize, &'a Tally)>;

impl<'a> Overview<'a> {
    pub fn new(window: &Window, names: &Names<'a>, since: Timestamp, with_series: bool) -> Self {
        let mut all = Stepped::new();
        let mut by_function = BTreeMap::<_, Stepped>::new();
        let mut by_edge = BTreeMap::<_, Stepped>::new();
        for (index, step) in window.steps.iter().enumerate() {
            for (edge, tally) in step.iter().flat_map(|edges| edges.iter()) {
                let Some(to) = names.deployed(edge.to) else { continue };
                all.push((index, tally));
                by_function.entry(to).or_default().push((index, tally));
                by_edge.entry((names.any(edge.from), to, edge.kind)).or_default().push((index, tally));
            }
        }
        let seconds = millis(window.covered.max(SHORTEST_WINDOW)).round() / 1000.0;
        let read = |tallies: &Stepped, with_series: bool| {
            let sum = Sum::of(tallies.iter().map(|(_, tally)| *tally));
            let series = with_series.then(|| Series::new(tallies, window.steps.len()));
            let transports: Counts = Via::ALL.map(Via::as_str).into_iter().zip(sum.transports).collect();
            (Traffic::new(&sum, seconds, series), transports)
        };
        let functions = by_function.into_iter().map(|(function, tallies)| {
            let (traffic, mut transports) = read(&tallies, with_series);
            transports.retain(|_, hops| *hops > 0);
            FunctionTraffic { function, traffic, transports }
        });
        let edges = by_edge.into_iter().map(|((from, to, kind), tallies)| {
            let (traffic, _) = read(&tallies, false);
            EdgeTraffic { from, to, kind, traffic }
        });
        let (total, transports) = read(&all, with_series);
        Self {
            time: Timestamp::now(),
            since,
            window_seconds: seconds,
            step_seconds: STEP.as_secs(),
            total,
            functions: functions.collect(),
            edges: edges.collect(),
            transports,
            links: Links::now(),
            savings: Savings {
                estimate: true,
                baseline: "TCP with TLS 1.3",
                connections: both_ways(Count::QuickConnections),
                round_trips: both_ways(Count::RoundTripsAvoided),
                ms: millis(Duration::from_micros(both_ways(Count::MicrosSaved))),
            },
        }
    }
}

impl Traffic {
    fn new(sum: &Sum, seconds: f64, series: Option<Series>) -> Self {
        let at = |percent| sum.percentile(percent).map(millis);
        let latency = || Some(Latency { p50: at(50)?, p90: at(90)?, p99: at(99)? });
        let rate = (sum.calls as f64 / seconds * 1000.0).round() / 1000.0;
        Self { calls: sum.calls, errors: sum.errors, rate, latency_ms: latency(), series }
    }
}

impl Series {
    fn new(tallies: &Stepped, steps: usize) -> Self {
        let mut series = Self { calls: vec![0; steps], errors: vec![0; steps], p99_ms: vec![None; steps] };
        for step in tallies.chunk_by(|a, b| a.0 == b.0) {
            let (index, sum) = (step[0].0, Sum::of(step.iter().map(|(_, tally)| *tally)));
            (series.calls[index], series.errors[index]) = (sum.calls, sum.errors);
            series.p99_ms[index] = sum.percentile(99).map(millis);
        }
        series
    }
}

impl Links {
    fn now() -> Self {
        let named = |counts: &[Count]| counts.iter().map(|count| (count.name(), both_ways(*count))).collect();
        let ((dialled, dialled_sum), (accepted, accepted_sum)) =
            (DIALLED.round_trips(), ACCEPTED.round_trips());
        let samples: u64 = dialled.iter().chain(&accepted).sum();
        let mean = || millis((dialled_sum + accepted_sum).div_f64(samples as f64));
        Self {
            handshakes: named(&Count::HANDSHAKES),
            zero_rtt_refusals: named(&Count::REFUSALS),
            replays_stopped: named(&Count::REPLAYS),
            fallbacks: both_ways(Count::Fallbacks),
            on_fallback: DIALLED.on_fallback(),
            packets_sent: both_ways(Count::PacketsSent),
            packets_lost: both_ways(Count::PacketsLost),
            round_trip_ms: (samples > 0).then(mean),
        }
    }
}

fn both_ways(count: Count) -> u64 {
    DIALLED.get(count).saturating_add(ACCEPTED.get(count))
}

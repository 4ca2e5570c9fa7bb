//! The series for the links to and from workers. They are made at each scrape from the transport's
//! counts, and all exist from the start, so that a rate shows the first event too.

use prometheus::proto::{Bucket, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{CounterVec, IntGauge, IntGaugeVec, Opts, Registry};
use qfaas_transport::stats::{ACCEPTED, Count, DIALLED, LinkStats, ROUND_TRIP_BOUNDS, tickets_held};

use super::added;

static DIRECTIONS: [(&str, &LinkStats); 2] = [("to-worker", &DIALLED), ("from-worker", &ACCEPTED)];

/// Name, help, and the label that tells its counts apart.
const LABELLED: [(&str, &str, &str, &[Count]); 3] = [
    ("qfaas_handshakes_total", "Handshakes completed.", "kind", &Count::HANDSHAKES),
    ("qfaas_zero_rtt_refusals_total", "Refusals of early data.", "reason", &Count::REFUSALS),
    (
        "qfaas_replays_stopped_total",
        "Sends that the replay guard kept from running.",
        "kind",
        &Count::REPLAYS,
    ),
];

/// Name, help, and how many of the count make one unit.
const PLAIN: [(&str, &str, Count, f64); 5] = [
    ("qfaas_fallbacks_total", "Times that a link moved from QUIC to TLS.", Count::Fallbacks, 1.0),
    ("qfaas_quic_packets_sent_total", "QUIC packets sent, by either end.", Count::PacketsSent, 1.0),
    ("qfaas_quic_packets_lost_total", "QUIC packets declared lost, by either end.", Count::PacketsLost, 1.0),
    (
        "qfaas_round_trips_avoided_total",
        "Round trips that calls were spared, against TCP with TLS 1.3.",
        Count::RoundTripsAvoided,
        1.0,
    ),
    (
        "qfaas_estimated_saved_seconds_total",
        "Round trips avoided, each times its connection's lowest round-trip time.",
        Count::MicrosSaved,
        1e6,
    ),
];

pub(super) fn gather() -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let counter =
        |name, help, labels: &[&str]| added(&registry, CounterVec::new(Opts::new(name, help), labels)?);
    for (name, help, label, counts) in LABELLED {
        let family = counter(name, help, &["direction", label])?;
        for ((direction, stats), count) in
            DIRECTIONS.iter().flat_map(|way| counts.iter().map(move |it| (way, it)))
        {
            family.with_label_values(&[*direction, count.name()]).inc_by(stats.get(*count) as f64);
        }
    }
    for (name, help, count, per_unit) in PLAIN {
        let family = counter(name, help, &["direction"])?;
        for (direction, stats) in DIRECTIONS {
            family.with_label_values(&[direction]).inc_by(stats.get(count) as f64 / per_unit);
        }
    }
    let help = "Links to workers that use TLS now, because UDP fails.";
    added(&registry, IntGauge::new("qfaas_links_on_fallback", help)?)?.set(DIALLED.on_fallback() as i64);
    let help = "Session tickets that the gateway holds for its workers.";
    added(&registry, IntGauge::new("qfaas_session_tickets", help)?)?.set(tickets_held() as i64);
    let open = Opts::new("qfaas_quic_connections", "QUIC connections that the gateway holds with workers.");
    let open = added(&registry, IntGaugeVec::new(open, &["direction"])?)?;
    for (direction, stats) in DIRECTIONS {
        open.with_label_values(&[direction]).set(stats.connections() as i64);
    }

    let mut round_trips = MetricFamily::default();
    round_trips.set_name("qfaas_quic_round_trip_seconds".to_owned());
    round_trips.set_help("Smoothed round-trip times of QUIC connections, sampled while in use.".to_owned());
    round_trips.set_field_type(MetricType::HISTOGRAM);
    round_trips.set_metric(DIRECTIONS.map(|(direction, stats)| round_trips_of(direction, stats)).into());
    Ok([registry.gather(), vec![round_trips]].concat())
}

fn round_trips_of(direction: &str, stats: &LinkStats) -> Metric {
    let (samples, sum) = stats.round_trips();
    let bucket = |(index, micros): (usize, &u64)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(*micros as f64 / 1e6);
        bucket.set_cumulative_count(samples[..=index].iter().sum());
        bucket
    };
    let mut histogram = Histogram::default();
    histogram.set_bucket(ROUND_TRIP_BOUNDS.iter().enumerate().map(bucket).collect());
    histogram.set_sample_count(samples.iter().sum());
    histogram.set_sample_sum(sum.as_secs_f64());

    let mut label = LabelPair::default();
    label.set_name("direction".to_owned());
    label.set_value(direction.to_owned());
    let mut metric = Metric::from_label(vec![label]);
    metric.set_histogram(histogram);
    metric
}

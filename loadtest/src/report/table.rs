//! The tables of a comparison, before they are laid out as text or HTML.

use qfaas_api::link::Transport;

use super::{figure, label};
use crate::compare::Comparison;

pub struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// One line for each case, with the transports side by side.
pub fn latencies(comparison: &Comparison) -> Table {
    let transports = comparison.distinct(|row| row.transport);
    let has_quic = transports.contains(&Transport::Quic);
    let baselines =
        Vec::from_iter(transports.iter().copied().filter(|it| has_quic && *it != Transport::Quic));

    let mut headings = Vec::from(["RTT", "chain", "connections"].map(String::from));
    headings
        .extend(transports.iter().flat_map(|it| [format!("{} p50", label(comparison, *it)), "p99".into()]));
    headings.extend(baselines.iter().map(|it| format!("vs {}", label(comparison, *it))));
    headings.push("errors".to_owned());

    let mut cases = comparison.distinct(|row| (row.connections, row.rtt_ms, row.chain));
    cases.sort_by_key(|(connections, ..)| *connections as u8);
    let rows = cases.into_iter().map(|(connections, rtt_ms, chain)| {
        let row = |transport| comparison.row(transport, connections, chain, rtt_ms);
        let latency = |transport| row(transport).map(|row| row.latency).unwrap_or_default();
        let change = |baseline| match (latency(Transport::Quic).p50_ms, latency(baseline).p50_ms) {
            (Some(quic), Some(baseline)) if baseline > 0.0 => {
                format!("{:+.0}%", (quic / baseline - 1.0) * 100.0)
            }
            _ => "-".to_owned(),
        };
        let mut cells = vec![rtt_ms.to_string(), chain.to_string(), connections.to_string()];
        cells.extend(transports.iter().flat_map(|it| [latency(*it).p50_ms, latency(*it).p99_ms].map(figure)));
        cells.extend(baselines.iter().copied().map(change));
        cells
            .push(transports.iter().filter_map(|it| row(*it)).map(|row| row.errors).sum::<u64>().to_string());
        cells
    });
    Table { headings, rows: rows.collect() }
}

pub fn delay_lines(comparison: &Comparison) -> Table {
    let headings = [
        "RTT",
        "calibrated",
        "in use",
        "late p99",
        "MTU",
        "offloads",
        "real-time",
        "forwarded",
        "lost",
        "CPU",
    ];
    let yes_or_no = |flag| if flag { "yes" } else { "no" }.to_owned();
    let rows = comparison.delay_lines.iter().map(|line| {
        vec![
            line.rtt_ms.to_string(),
            figure(Some(line.calibrated_rtt_ms)),
            figure(line.measured_rtt_ms),
            figure(line.lateness_p99_ms),
            line.mtu.to_string(),
            yes_or_no(line.offloads),
            yes_or_no(line.realtime),
            line.forwarded.to_string(),
            line.lost.to_string(),
            format!("{:.0}%", line.cpu_share * 100.0),
        ]
    });
    Table { headings: headings.map(String::from).into(), rows: rows.collect() }
}

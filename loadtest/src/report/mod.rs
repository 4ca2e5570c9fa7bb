//! Results, for people: terminal text, plots, and a page that holds them all.

mod page;
mod plot;
mod table;
mod terminal;

use qfaas_api::link::Transport;

pub use self::page::page;
pub use self::plot::{Figure, figures};
pub use self::terminal::{comparison_text, run_text};
use crate::compare::{Comparison, Experiment};
use crate::size;

// A run that strays further than these gets a warning.
const RTT_TOLERANCE: f64 = 0.1;
const RTT_TOLERANCE_MS: f64 = 0.15;
const STOLEN_TOLERANCE: f64 = 0.05;

/// About three significant figures, which is more than a benchmark repeats.
fn figure(value: Option<f64>) -> String {
    match value {
        None => "-".to_owned(),
        Some(value @ ..1.0) => format!("{value:.3}"),
        Some(value @ ..10.0) => format!("{value:.2}"),
        Some(value @ ..100.0) => format!("{value:.1}"),
        Some(value) => format!("{value:.0}"),
    }
}

fn label(comparison: &Comparison, transport: Transport) -> String {
    match (comparison.settings.experiment, transport) {
        (Experiment::Libraries, Transport::Quic) => "qfaas.post".to_owned(),
        (Experiment::Libraries, _) => format!("requests+{transport}"),
        _ => transport.to_string(),
    }
}

/// What was called, in a phrase.
fn workload(comparison: &Comparison) -> String {
    let settings = &comparison.settings;
    let mut parts = vec![
        format!("{} functions", settings.functions),
        format!("{} each way", size::display(settings.size_bytes)),
        format!("{} calls a row", settings.samples * settings.concurrency),
    ];
    if settings.experiment == Experiment::FirstCall {
        parts.push("each the first to a new replica".to_owned());
    }
    if settings.concurrency > 1 {
        parts.push(format!("{} at once", settings.concurrency));
    }
    if settings.loss_percent > 0.0 {
        parts.push(format!("{}% loss", settings.loss_percent));
    }
    parts.extend(settings.environment.iter().map(|(name, value)| format!("{name}={value}")));
    parts.join(", ")
}

/// Whatever should make a reader doubt a figure.
fn warnings(comparison: &Comparison) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(stolen) = comparison.machine.stolen_share.filter(|share| *share > STOLEN_TOLERANCE) {
        warnings.push(format!(
            "this virtual machine's host took {:.0}% of its time: figures are slow and uneven",
            stolen * 100.0
        ));
    }
    for row in &comparison.rows {
        let case = format!("{}, {}, chain {}, {} ms", row.transport, row.connections, row.chain, row.rtt_ms);
        let errors = row.error_kinds.0.iter();
        warnings
            .extend(errors.map(|(name, kind)| format!("{case}: {} × {name}: {}", kind.count, kind.example)));
    }
    for line in &comparison.delay_lines {
        let (asked, measured) = (line.rtt_ms, line.measured_rtt_ms.unwrap_or(line.calibrated_rtt_ms));
        if (measured - asked).abs() > (asked * RTT_TOLERANCE).max(RTT_TOLERANCE_MS) {
            warnings.push(format!("the {asked} ms line measured {measured:.3} ms: is the machine busy?"));
        }
        if line.overflowed > 0 {
            warnings.push(format!("the {asked} ms line fell behind and dropped {} packets", line.overflowed));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::machine::Machine;
    use crate::statistics::Failure;

    /// Each hop costs its round trips and nothing else.
    fn ideal(rtts: &[f64], chains: &[usize]) -> Comparison {
        let mut rows = Vec::new();
        for (rtt, chain) in rtts.iter().flat_map(|rtt| chains.iter().map(move |chain| (rtt, chain))) {
            for (transport, fresh) in [("quic", 1), ("tls", 3), ("tcp", 2)] {
                for (connections, trips) in [("fresh", fresh), ("warm", 1)] {
                    let p50 = rtt * (trips * (2 * chain - 1)) as f64;
                    rows.push(json!({"transport": transport, "connections": connections, "chain": chain,
                        "rtt_ms": rtt, "p50_ms": p50, "p99_ms": p50, "samples": 1, "errors": 0, "error_kinds": {}}));
                }
            }
        }
        let settings = json!({"command": "qfaas", "experiment": "transports", "functions": "native", "size_bytes": 64,
            "concurrency": 1, "samples": 1, "loss_percent": 0, "seed": 1, "environment": {}});
        let all =
            json!({"rows": rows, "machine": Machine::default(), "settings": settings, "delay_lines": []});
        serde_json::from_value(all).unwrap()
    }

    #[test]
    fn the_table_sets_quic_against_each_baseline() {
        let text = comparison_text(&ideal(&[1.0], &[2]));
        let fresh = text.lines().find(|line| line.contains("fresh")).unwrap();
        assert_eq!(
            Vec::from_iter(fresh.split_whitespace()).join(" "),
            "1 2 fresh 3.00 3.00 9.00 9.00 6.00 6.00 -67% -50% 0"
        );
    }

    #[test]
    fn there_is_a_plot_against_delay_for_each_chain_and_against_chain_for_each_delay() {
        let figures = figures(&ideal(&[0.0, 0.5], &[1, 6])).unwrap();
        let names = Vec::from_iter(figures.iter().map(|figure| figure.name.as_str()));
        assert_eq!(names, ["delay-chain-6", "delay-chain-1", "chain-rtt-0.5ms", "chain-rtt-0ms"]);
        assert!(figures[0].svg.contains("tls 16.5"));
    }

    #[test]
    fn the_page_escapes_text_and_loads_nothing() {
        let mut comparison = ideal(&[0.0], &[1]);
        comparison.settings.command = "<script>a & b".to_owned();
        comparison.settings.environment.insert("QFAAS_LOG".to_owned(), "<script>".to_owned());
        comparison.rows[0].error_kinds.record(Failure::new("http-500", "<script>"));
        let page = page(&comparison).unwrap();
        assert!(page.contains("&lt;script&gt;a &amp; b") && page.contains("<svg"));
        assert!(["<script", "src=", "href=", "url(", "NaN"].iter().all(|text| !page.contains(text)));
    }

    #[test]
    fn a_row_without_samples_claims_nothing() {
        let mut comparison = ideal(&[1.0], &[1]);
        comparison.rows[0].latency = Default::default();
        let text = comparison_text(&comparison);
        assert!(!text.lines().find(|line| line.contains("fresh")).unwrap().contains('%'));
        assert!(page(&comparison).is_ok());
    }
}

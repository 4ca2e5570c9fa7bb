//! Results as plain text.

use super::table::{self, Table};
use super::{figure, warnings, workload};
use crate::compare::Comparison;
use crate::run::Summary;
use crate::size;

pub fn comparison_text(comparison: &Comparison) -> String {
    let mut parts = vec![
        format!("{}\n{}", workload(comparison), comparison.machine),
        "Milliseconds at the client. \"vs\" is how the p50 of quic differs: below zero, quic is faster."
            .to_owned(),
        aligned(&table::latencies(comparison)),
    ];
    if !comparison.delay_lines.is_empty() {
        parts.push(format!("Delay line, in milliseconds:\n{}", aligned(&table::delay_lines(comparison))));
    }
    let warnings = Vec::from_iter(warnings(comparison).iter().map(|warning| format!("warning: {warning}")));
    parts.extend((!warnings.is_empty()).then(|| warnings.join("\n")));
    parts.join("\n\n")
}

fn aligned(table: &Table) -> String {
    let lines = || std::iter::once(&table.headings).chain(&table.rows);
    let width = |column: usize| lines().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
    let line = |cells: &Vec<String>| {
        let padded = cells.iter().enumerate().map(|(column, cell)| format!("{cell:>0$}", width(column)));
        Vec::from_iter(padded).join("  ")
    };
    Vec::from_iter(lines().map(line)).join("\n")
}

pub fn run_text(summary: &Summary) -> String {
    let Summary { method, url, protocol, concurrency, requests, succeeded, errors, latency, .. } = summary;
    let pace = match summary.rate {
        Some(rate) => format!("{rate} requests/s, up to {concurrency} at once"),
        None => format!("{concurrency} at once"),
    };
    let mut lines =
        vec![format!("{method} {url}, {protocol}, {} body, {pace}\n", size::display(summary.size_bytes))];
    let mut section = |title: &str, entries: Vec<String>| {
        let titles = std::iter::once(title).chain(std::iter::repeat(""));
        lines.extend(titles.zip(entries).map(|(title, entry)| format!("{title:<12}{entry}")));
    };

    let (seconds, rate) = (summary.duration_ms / 1e3, summary.requests_per_second);
    let ending = if summary.interrupted { " (interrupted)" } else { "" };
    let counts =
        format!("{requests} in {seconds:.1} s{ending}: {succeeded} succeeded ({rate:.1}/s), {errors} failed");
    section("Requests", vec![counts]);
    let percentiles = [
        ("min", latency.min_ms),
        ("p50", latency.p50_ms),
        ("p90", latency.p90_ms),
        ("p99", latency.p99_ms),
        ("p99.9", latency.p999_ms),
        ("max", latency.max_ms),
    ];
    let known = percentiles.into_iter().filter(|(_, value)| value.is_some());
    section("Latency", known.map(|(name, value)| format!("{name:<6}{:>7} ms", figure(value))).collect());
    if let Some(delay) = summary.start_delay {
        let (p50, p99) = (figure(delay.p50_ms), figure(delay.p99_ms));
        section("Sent late", vec![format!("p50 {p50} ms, p99 {p99} ms, counted in the latency")]);
    }
    let shares = summary.transports.iter();
    section(
        "Transports",
        shares.map(|(name, it)| format!("{:5.1}% {name} ({})", it.share * 100.0, it.count)).collect(),
    );
    let kinds = summary.error_kinds.0.iter();
    section(
        "Errors",
        kinds.map(|(name, kind)| format!("{} × {name}: {}", kind.count, kind.example)).collect(),
    );
    lines.join("\n")
}

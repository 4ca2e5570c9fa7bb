//! A comparison as one HTML page that needs no other file.

use super::plot::{Axis, figures};
use super::table::{self, Table};
use super::{warnings, workload};
use crate::compare::Comparison;

const STYLE: &str = include_str!("page.css");

pub fn page(comparison: &Comparison) -> anyhow::Result<String> {
    let figures = figures(comparison)?;
    let plots =
        |axis| String::from_iter(figures.iter().filter(|it| it.axis == axis).map(|it| it.svg.as_str()));
    let (against_delay, against_chain) = (plots(Axis::Delay), plots(Axis::Chain));
    let command = escaped(&comparison.settings.command);
    let (workload, machine) = (escaped(&workload(comparison)), escaped(&comparison.machine.to_string()));
    let warning = |text: &String| format!("<p class=\"warning\">{}</p>\n", escaped(text));
    let warnings = String::from_iter(warnings(comparison).iter().map(warning));
    let latencies = html(&table::latencies(comparison));
    let lines =
        if comparison.delay_lines.is_empty() { String::new() } else { html(&table::delay_lines(comparison)) };
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>qfaas: transports compared</title>
<style>
{STYLE}</style>
</head>
<body>
<h1>qfaas: transports compared</h1>
<p>In a chain of <i>n</i>, each function calls the next through the gateway: 2<i>n</i> − 1 hops in all.
They travel over <b>quic</b> (0-RTT, mutual TLS), <b>tls</b> (HTTP/2 on TLS 1.3, resumed) or <b>tcp</b> (HTTP/1.1, plain text).
With <b>fresh</b> connections every hop makes a new one, and with <b>warm</b> connections none does.
Time is taken at the client, whose own connection is warm and undelayed.</p>
<dl>
<dt>Command</dt><dd><code>{command}</code></dd>
<dt>Workload</dt><dd>{workload}</dd>
<dt>Machine</dt><dd>{machine}</dd>
</dl>
{warnings}<h2>Latency against delay</h2>
{against_delay}
<h2>Latency against chain length</h2>
{against_chain}
<h2>Every figure</h2>
<p>In milliseconds. “vs” is how the p50 of quic differs: below zero, quic is faster.</p>
{latencies}
<h2>Delay line</h2>
<p>The delay applies to IP packets between the gateway and its workers, so handshakes pay it too.
A round-trip time that is not listed here was measured on plain loopback.</p>
{lines}
</body>
</html>
"#
    ))
}

fn html(table: &Table) -> String {
    let row = |tag: &str, cells: &[String]| {
        let cells = String::from_iter(cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell))));
        format!("<tr>{cells}</tr>\n")
    };
    let (head, body) =
        (row("th", &table.headings), String::from_iter(table.rows.iter().map(|it| row("td", it))));
    format!("<div class=\"table\"><table>\n<thead>{head}</thead>\n<tbody>\n{body}</tbody></table></div>")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

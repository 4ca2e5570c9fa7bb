//! Findings, and how they are shown.

use std::fmt::{Display, Write};
use std::process::ExitCode;

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::output::inert;

const NAME_WIDTH: usize = 27;
const MAX_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth knowing, and no fault. Also a check that could not be made.
    Note,
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub status: Status,
    pub summary: String,
    pub fix: Option<String>,
}

/// A warning and a failure can't be made without their fix.
impl Finding {
    pub fn ok(check: &str, summary: impl Display) -> Self {
        Self { check: check.to_owned(), status: Status::Ok, summary: summary.to_string(), fix: None }
    }

    pub fn note(check: &str, summary: impl Display) -> Self {
        Self { status: Status::Note, ..Self::ok(check, summary) }
    }

    pub fn warning(check: &str, summary: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Warning, ..Self::ok(check, summary) }.fix(fix)
    }

    pub fn failure(check: &str, summary: impl Display, fix: impl Display) -> Self {
        Self { status: Status::Failure, ..Self::ok(check, summary) }.fix(fix)
    }

    pub fn fix(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }
}

#[derive(Default)]
pub struct Report {
    pub gateway: Option<String>,
    /// Why the gateway could not be examined in full.
    pub obstacle: Option<Exit>,
    findings: Vec<Finding>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn extend(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.extend(findings);
    }

    pub fn has(&self, check: &str) -> bool {
        self.findings.iter().any(|finding| finding.check == check)
    }

    pub fn exit_code(&self, strict: bool) -> ExitCode {
        let faults = self.count(Status::Failure) + if strict { self.count(Status::Warning) } else { 0 };
        self.obstacle.map_or(ExitCode::from(u8::from(faults > 0)), ExitCode::from)
    }

    pub fn as_json(&self) -> Value {
        json!({
            "gateway": self.gateway,
            "failures": self.count(Status::Failure),
            "warnings": self.count(Status::Warning),
            "findings": self.findings,
        })
    }

    /// A gateway, and the functions behind it, have a say in the text.
    pub fn as_text(&self, colour: bool) -> String {
        let mut text = String::new();
        for Finding { check, status, summary, fix } in &self.findings {
            let (word, tint) = match status {
                Status::Ok => ("ok", AnsiColor::Green),
                Status::Note => ("note", AnsiColor::Cyan),
                Status::Warning => ("WARN", AnsiColor::Yellow),
                Status::Failure => ("FAIL", AnsiColor::Red),
            };
            let style = if colour { tint.on_default().bold() } else { Style::new() };
            let _ = writeln!(text, "{style}{word:4}{style:#}  {check:NAME_WIDTH$} {}", inert(summary));
            if let Some(fix) = fix {
                let _ = writeln!(text, "{:4}  {:NAME_WIDTH$} {style}Fix:{style:#} {}", "", "", inert(fix));
            }
        }
        let [failures, warnings] = [(Status::Failure, "failure"), (Status::Warning, "warning")]
            .map(|(status, noun)| counted(self.count(status), noun));
        format!("{text}\n{failures}, {warnings}.\n")
    }

    fn count(&self, status: Status) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }
}

pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

/// The first few in order, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.sort();
    items.dedup();
    let more = items.len().saturating_sub(MAX_NAMED);
    items.truncate(MAX_NAMED);
    items.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{} GiB", bytes >> 30),
    }
}

pub fn span(seconds: u64) -> String {
    match seconds {
        ..300 => format!("{seconds} s"),
        300..7200 => format!("{} minutes", seconds / 60),
        7200..172_800 => format!("{} hours", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

//! The log: the handler's own lines, and those that it relays from the function. Writing to it never
//! holds up the thread that serves calls.

pub mod json;
pub(crate) mod lines;
mod relay;
mod sink;

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::json;
use tokio::time::timeout;
use tracing::level_filters::LevelFilter;

pub use self::relay::Relay;
pub use self::sink::{STDERR, STDOUT};

/// How long the exit waits for a log that nobody reads.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

/// Sends `tracing`'s events to standard error.
pub fn install() {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let level = setting("QFAAS_LOG").and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    let logger = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    let logger = logger.with_writer(|| Events).log_internal_errors(false);
    if json::is_on() {
        return logger.json().flatten_event(true).with_span_list(false).init();
    }
    logger.without_time().init();
    if let Some(format) = setting(json::FORMAT_VARIABLE).filter(|format| format != "text") {
        tracing::warn!("{}={format:?} is ignored: use text or json", json::FORMAT_VARIABLE);
    }
}

/// Writes one line in the form of OpenFaaS's watchdogs, which log readers know.
pub fn note(line: impl Display) {
    match json::is_on() {
        true => STDERR.offer(&json::line(json!({"level": "INFO", "message": line.to_string()}))),
        false => STDERR.offer(format!("{} {line}\n", Now).as_bytes()),
    }
}

/// The same, about one call. The watchdogs' form has no place for its id.
pub fn note_on(call: &http::HeaderMap, line: impl Display) {
    if !json::is_on() {
        return note(line);
    }
    let call_id = qfaas_transport::headers::call_id(call);
    STDERR.offer(&json::line(json!({"level": "INFO", "message": line.to_string(), "call_id": call_id})));
}

pub async fn flush() {
    let _ = timeout(FLUSH_WAIT, async { tokio::join!(STDOUT.flushed(), STDERR.flushed()) }).await;
}

/// For `tracing`, which hands over each event in one piece.
struct Events;

impl Write for Events {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        STDERR.offer(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shows as `2031/01/31 23:59:59`, in UTC.
struct Now;

impl Display for Now {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let now = Offset::UTC.to_datetime(Timestamp::now());
        write!(f, "{}/{:02}/{:02} ", now.year(), now.month(), now.day())?;
        write!(f, "{:02}:{:02}:{:02}", now.hour(), now.minute(), now.second())
    }
}

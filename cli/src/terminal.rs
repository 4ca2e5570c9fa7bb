//! Output for the operator. A thread of its own writes it, so that a reader who has stalled or gone
//! neither holds up a call nor causes a panic.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use qfaas_api::function::FunctionId;
use qfaas_gateway::ACCESS_LOG;
use serde_json::{Value, json};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::flags::{LogFormat, Logs};
use crate::up::banner::short_name;

/// Log lines past this are dropped, and counted.
const MAX_QUEUED_LOG_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Then every line is JSON, the banner's too, since a container's log holds both streams.
static IN_JSON: AtomicBool = AtomicBool::new(false);
static QUEUED_LOG_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_LINES: AtomicUsize = AtomicUsize::new(0);
static QUEUE: LazyLock<Sender<Item>> = LazyLock::new(|| {
    let (queue, items) = mpsc::channel();
    std::thread::spawn(move || items.into_iter().for_each(write));
    queue
});

enum Item {
    Output(String),
    Complaint(String),
    Log(Vec<u8>),
    Flush(Sender<()>),
}

/// Writes a line to standard output.
pub fn say(line: impl Display) {
    let _ = QUEUE.send(Item::Output(formatted("INFO", line)));
}

/// Writes a line to standard error.
pub fn complain(line: impl Display) {
    let line = line.to_string();
    let level = if line.starts_with("error") { "ERROR" } else { "WARN" };
    let _ = QUEUE.send(Item::Complaint(formatted(level, line)));
}

/// Writes a line of a function's log to standard error, unless the reader is far behind.
pub fn relay(id: &FunctionId, line: &str) {
    let line = match IN_JSON.load(Relaxed) {
        true => json_line(json!({"function": id.to_string(), "message": line})),
        false => format!("[{}] {line}\n", short_name(id)),
    };
    queue_log(line.into_bytes());
}

fn formatted(level: &str, line: impl Display) -> String {
    match IN_JSON.load(Relaxed) {
        true => json_line(json!({"level": level, "message": line.to_string().trim()})),
        false => format!("{line}\n"),
    }
}

fn json_line(mut fields: Value) -> String {
    fields["timestamp"] = format!("{:.6}", jiff::Timestamp::now()).into();
    format!("{fields}\n")
}

/// Waits for what is queued. Call it before the process ends.
pub fn flush() {
    let (done, written) = mpsc::channel();
    let _ = QUEUE.send(Item::Flush(done));
    let _ = written.recv_timeout(FLUSH_TIMEOUT);
}

/// Sends log events to standard error.
pub fn install_logger(logs: Logs) {
    IN_JSON.store(logs.log_format == LogFormat::Json, Relaxed);
    let level = logs.log_level.unwrap_or_else(level_in_environment);
    let of_access = if logs.access_log { LevelFilter::INFO } else { LevelFilter::OFF };
    // The NATS client logs each try to reconnect. The queue says once what has changed.
    let of_nats = if level >= LevelFilter::DEBUG { level } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(level).with_target("async_nats", of_nats);
    // It logs each failed request without its cause, which the back end gives.
    let filter = filter.with_target("kube_client", of_nats);
    let filter = filter.with_target(ACCESS_LOG, of_access);
    let log = tracing_subscriber::fmt().with_writer(|| LogWriter).with_target(false);
    let log = log.with_max_level(level.max(of_access));
    match logs.log_format {
        LogFormat::Text => log.finish().with(filter).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).finish().with(filter).init(),
    }
}

fn level_in_environment() -> LevelFilter {
    let level = std::env::var("QFAAS_LOG").ok().filter(|level| !level.is_empty());
    level.map_or(Ok(LevelFilter::INFO), |level| level.parse()).unwrap_or_else(|error| {
        complain(format_args!("warning: QFAAS_LOG is ignored: {error}"));
        LevelFilter::INFO
    })
}

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        queue_log(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn queue_log(line: Vec<u8>) {
    if QUEUED_LOG_BYTES.load(Relaxed) >= MAX_QUEUED_LOG_BYTES {
        DROPPED_LINES.fetch_add(1, Relaxed);
        return;
    }
    QUEUED_LOG_BYTES.fetch_add(line.len(), Relaxed);
    let _ = QUEUE.send(Item::Log(line));
}

fn write(item: Item) {
    match item {
        Item::Output(line) => drop(io::stdout().write_all(line.as_bytes())),
        Item::Complaint(line) => drop(io::stderr().write_all(line.as_bytes())),
        Item::Flush(done) => drop(done.send(())),
        Item::Log(line) => {
            let _ = io::stderr().write_all(&line);
            let caught_up = QUEUED_LOG_BYTES.fetch_sub(line.len(), Relaxed) == line.len();
            if caught_up && let dropped @ 1.. = DROPPED_LINES.swap(0, Relaxed) {
                let warning = format!("warning: {dropped} log lines came too fast to show, and were dropped");
                let _ = io::stderr().write_all(formatted("WARN", warning).as_bytes());
            }
        }
    }
}

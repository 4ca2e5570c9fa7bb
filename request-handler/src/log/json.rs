//! The log as one JSON object a line, with `QFAAS_LOG_FORMAT=json`.

use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::{Value, json};

pub const FORMAT_VARIABLE: &str = "QFAAS_LOG_FORMAT";

pub fn is_on() -> bool {
    static IS_ON: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os(FORMAT_VARIABLE).is_some_and(|it| it == "json"));
    *IS_ON
}

/// Adds the time to an object's fields.
pub fn line(mut fields: Value) -> Vec<u8> {
    fields["timestamp"] = format!("{:.6}", Timestamp::now()).into();
    format!("{fields}\n").into_bytes()
}

/// Whole lines that the function wrote to `stream`.
pub fn of_function(stream: &str, lines: &[u8]) -> Vec<u8> {
    let lines = String::from_utf8_lossy(lines);
    lines.lines().flat_map(|text| line(json!({"stream": stream, "message": text}))).collect()
}

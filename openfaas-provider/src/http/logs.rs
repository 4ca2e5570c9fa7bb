//! A function's log, as one JSON object a line.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use qfaas_api::json::BadInput;
use serde::Serialize;

use super::input::Query;
use super::{LogLine, LogQuery, Problem, Provider};

#[derive(Serialize)]
struct LogMessage<'a> {
    name: &'a str,
    namespace: &'a str,
    instance: &'a str,
    timestamp: Timestamp,
    text: &'a str,
}

pub(super) async fn stream(State(provider): Provider, query: Query) -> Result<Response, Problem> {
    let name = query.get("name").ok_or_else(|| BadInput::new("name", "it is required"))?;
    let id = query.function("name", name, None)?;
    let (tail, since) =
        (query.get("tail").map(tail).transpose()?.flatten(), query.get("since").map(since).transpose()?);
    let follow = matches!(query.get("follow"), Some("1" | "t" | "T" | "true" | "True" | "TRUE"));
    let instance = query.get("instance").map(str::to_owned);
    let batches = provider.logs(id.clone(), LogQuery { since, tail, follow, instance }).await?;
    let chunks = batches.map(move |lines| encode(&id, &lines));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response())
}

fn encode(id: &FunctionId, lines: &[LogLine]) -> serde_json::Result<Vec<u8>> {
    let (name, namespace, mut chunk) = (id.name(), id.namespace(), Vec::new());
    for line in lines {
        let message =
            LogMessage { name, namespace, instance: &line.instance, timestamp: line.time, text: &line.text };
        serde_json::to_writer(&mut chunk, &message)?;
        chunk.push(b'\n');
    }
    Ok(chunk)
}

/// Zero or less is no limit.
fn tail(text: &str) -> Result<Option<usize>, BadInput> {
    let lines: i64 = text.parse().map_err(|_| BadInput::new("tail", "write a whole number of lines"))?;
    Ok(usize::try_from(lines).ok().filter(|lines| *lines > 0))
}

fn since(text: &str) -> Result<Timestamp, BadInput> {
    // An offset's plus sign that was not escaped arrives as a space.
    let time = text.parse().or_else(|_| text.replace(' ', "+").parse());
    time.map_err(|_| BadInput::new("since", "write a time in RFC 3339, such as 2026-01-31T12:00:00Z"))
}

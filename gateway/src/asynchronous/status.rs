//! What is shown of a stored call.

use http::{HeaderName, HeaderValue};
use qfaas_api::asynchronous::{AsyncCall, StoredRequest};
use qfaas_api::function::FunctionId;
use qfaas_queue::{Call, CallId, Error};

use super::callback::redacted;
use super::intake::CALLBACK_URL;
use super::refusal::Refusal;
use super::stored::{Head, Note};

const SECRET_WORDS: [&str; 12] = [
    "auth",
    "cookie",
    "credential",
    "hmac",
    "jwt",
    "key",
    "pass",
    "secret",
    "session",
    "sig",
    "token",
    "assertion",
];

pub(super) fn id(text: &str) -> Result<CallId, Refusal> {
    text.parse().map_err(|_| Refusal::NotFound)
}

pub(super) fn describe(call: Call) -> Result<AsyncCall, Refusal> {
    let note = Note::read(&call.note);
    Ok(AsyncCall {
        id: call.id.to_string(),
        call_id: note.call_id,
        function: FunctionId::parse(&call.function).map_err(|error| Error::Damaged(error.to_string()))?,
        state: call.state,
        attempts: call.attempts,
        body_bytes: call.body_bytes,
        accepted_at: call.accepted_at,
        next_attempt_at: call.next_attempt_at,
        finished_at: call.finished_at,
        last_status: note.status,
        last_error: note.error,
        callback: call.callback,
        request: None,
    })
}

/// The caller's credentials were meant for the function, and not for whoever reads the queue.
pub(super) fn request(head: Head) -> StoredRequest {
    let mut request = StoredRequest { path: head.target, headers: Default::default() };
    for (name, value) in &head.headers {
        request.headers.entry(name.to_string()).or_default().push(shown(name, value));
    }
    request
}

fn shown(name: &HeaderName, value: &HeaderValue) -> String {
    let text = String::from_utf8_lossy(value.as_bytes());
    match name {
        _ if name == CALLBACK_URL => redacted(&text),
        _ if SECRET_WORDS.iter().any(|word| name.as_str().contains(word)) => "[hidden]".to_owned(),
        _ => text.into_owned(),
    }
}

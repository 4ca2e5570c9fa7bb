//! Queued calls as text. Much of it was written by anonymous callers, and none may drive the terminal.

use qfaas_api::asynchronous::{AsyncCall, QueueStatus};

use crate::output::inert;
use crate::table::{age, table};

const NONE: &str = "-";

pub fn body(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).lines().map(|line| inert(line) + "\n").collect()
}

pub fn call(call: &AsyncCall) -> String {
    let mut facts = vec![
        ("Id", Some(call.id.clone())),
        ("Call id", Some(call.call_id.clone()).filter(|label| *label != call.id)),
        ("Function", Some(call.function.to_string())),
        ("State", Some(call.state.to_string())),
        ("Attempts", Some(call.attempts.to_string())),
        ("Last answer", last_answer(call)),
        ("Accepted", Some(format!("{:.0}", call.accepted_at))),
        ("Next attempt", call.next_attempt_at.map(|time| format!("{time:.0}"))),
        ("Finished", call.finished_at.map(|time| format!("{time:.0}"))),
        ("Callback", call.callback.map(|state| state.to_string())),
        ("Body", Some(format!("{} bytes", call.body_bytes))),
    ];
    if let Some(request) = &call.request {
        facts.push(("Path", Some(request.path.clone())));
        let lines = request
            .headers
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| format!("{name}: {value}")));
        facts.extend(std::iter::once("Headers").chain(std::iter::repeat("")).zip(lines.map(Some)));
    }
    facts.into_iter().filter_map(|(title, fact)| Some(format!("{title:<14}{}\n", inert(&fact?)))).collect()
}

pub fn calls(calls: &[AsyncCall]) -> String {
    let row = |call: &AsyncCall| {
        [
            call.id.clone(),
            call.function.to_string(),
            call.state.to_string(),
            call.attempts.to_string(),
            last_answer(call).unwrap_or(NONE.to_owned()),
            format!("{:.0}", call.accepted_at),
            if call.call_id == call.id { NONE.to_owned() } else { call.call_id.clone() },
        ]
    };
    table(
        ["ID", "FUNCTION", "STATE", "ATTEMPTS", "LAST ANSWER", "ACCEPTED", "CALL ID"],
        calls.iter().map(row),
    )
}

pub fn queues(queues: &[QueueStatus]) -> String {
    let row = |queue: &QueueStatus| {
        let [pending, running, dead] =
            [queue.pending, queue.running, queue.dead].map(|count| count.to_string());
        let oldest = if queue.pending + queue.running == 0 {
            NONE.to_owned()
        } else {
            age(queue.oldest_seconds as u64)
        };
        [queue.function.to_string(), queue.queue.clone(), pending, running, dead, oldest]
    };
    table(["FUNCTION", "QUEUE", "PENDING", "RUNNING", "DEAD", "OLDEST"], queues.iter().map(row))
}

fn last_answer(call: &AsyncCall) -> Option<String> {
    let parts = Vec::from_iter(
        call.last_status.map(|status| status.to_string()).into_iter().chain(call.last_error.clone()),
    );
    (!parts.is_empty()).then(|| parts.join(" "))
}

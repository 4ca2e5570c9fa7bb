//! Functions that do not run, and queued calls that have failed for good.

use qfaas_api::asynchronous::QueueList;
use qfaas_api::openfaas::{Condition, FunctionStatus};

use super::report::{Finding, counted, listed};

const CHECK: &str = "functions";
const MAX_DESCRIBED: usize = 10;
const MAX_PROBLEM_CHARS: usize = 300;

pub fn name(status: &FunctionStatus) -> String {
    match status.spec.namespace.as_deref() {
        Some(namespace) => format!("{}.{namespace}", status.name),
        None => status.name.clone(),
    }
}

pub fn examine(functions: &[FunctionStatus]) -> Vec<Finding> {
    let mut findings: Vec<_> = functions.iter().filter_map(fault).collect();
    if findings.is_empty() {
        return vec![Finding::ok(CHECK, format!("{}, none failing", counted(functions.len(), "function")))];
    }
    findings.sort_by_key(|finding| finding.status != super::report::Status::Failure);
    if findings.len() > MAX_DESCRIBED {
        let more = findings.drain(MAX_DESCRIBED..).count();
        findings.push(
            Finding::note(CHECK, format!("{more} more have problems")).fix("The dashboard lists them all"),
        );
    }
    findings
}

fn fault(status: &FunctionStatus) -> Option<Finding> {
    let name = name(status);
    // The lines after the first are the function's log.
    let problem = status.problem.as_deref().and_then(|problem| problem.lines().next());
    let problem: String = problem.unwrap_or("no reason is known").chars().take(MAX_PROBLEM_CHARS).collect();
    let namespace =
        status.spec.namespace.iter().map(|namespace| format!(" -n {namespace}")).collect::<String>();
    let fix = format!(
        "Mend the cause, and deploy it again. If it got to start, see `faas-cli logs {}{namespace}`",
        status.name
    );
    Some(match status.condition {
        Some(Condition::Failing) => Finding::failure(CHECK, format!("{name} is failing: {problem}"), fix),
        Some(Condition::UpdateFailed) => Finding::warning(
            CHECK,
            format!("{name} serves its old revision, since the new one fails: {problem}"),
            fix,
        ),
        Some(_) if status.problem.is_some() => Finding::warning(CHECK, format!("{name}: {problem}"), fix),
        // A stock provider names no condition.
        None if status.replicas > 0 && status.available_replicas == 0 => {
            Finding::warning(CHECK, format!("{name} has no replica that is ready"), fix)
        }
        _ => return None,
    })
}

pub fn queues(list: &QueueList) -> Finding {
    let total = |count: fn(&qfaas_api::asynchronous::QueueStatus) -> u64| {
        list.queues.iter().map(count).fold(0, u64::saturating_add)
    };
    let (waiting, dead) = (counted(total(|queue| queue.pending), "call"), total(|queue| queue.dead));
    if dead == 0 {
        return Finding::ok("queue", format!("{waiting} waiting, and no dead letter"));
    }
    let owners = listed(list.queues.iter().filter(|queue| queue.dead > 0).map(|queue| &queue.function));
    Finding::warning(
        "queue",
        format!("{}, of {owners}", counted(dead, "dead letter")),
        "See why with `qfaas async dead`. Then `qfaas async replay --all`, or `qfaas async delete --all`",
    )
}

//! Why a pod is not ready, in words for its function's status and its callers.

use serde_json::Value;

use crate::json::Json;
use crate::objects::function_container;

const PULL_FAILURES: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError"];
const START_FAILURES: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

/// `None` while waiting may still help.
pub fn of(pod: &Value) -> Option<String> {
    let scheduled = pod["status"]["conditions"].find("type", "PodScheduled");
    if scheduled["status"] == "False" && scheduled["reason"] == "Unschedulable" {
        return Some(format!(
            "no node has room for it, or fits its constraints: {} Lower its requests, or add nodes",
            scheduled["message"].text()
        ));
    }
    containers(pod).find_map(|status| {
        let name = status["name"].text();
        let who = match function_container(pod)["name"] == name {
            true => "the function".to_owned(),
            false => format!("container {name}"),
        };
        of_container(status, &who)
    })
}

pub fn stage(pod: &Value) -> String {
    match containers(pod).find_map(|status| status["state"]["waiting"]["reason"].as_str()) {
        Some(reason) => format!("it is at {reason}"),
        None if pod["status"]["phase"] == "Running" => "its readiness probe fails".to_owned(),
        None => "it is pending".to_owned(),
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|field| pod["status"][field].items())
}

fn of_container(status: &Value, who: &str) -> Option<String> {
    let state = &status["state"];
    let (reason, message) = (state["waiting"]["reason"].text(), state["waiting"]["message"].text());
    if PULL_FAILURES.contains(&reason) {
        let image = status["image"].text();
        return Some(format!(
            "the image {image} of {who} can't be pulled ({reason}): {message}. Check its name and its pull secret"
        ));
    }
    if START_FAILURES.contains(&reason) {
        return Some(format!("{who} can't be started ({reason}): {message}"));
    }
    // The kubelet mends a first exit at once, and callers do better to wait for that.
    let has_failed_before = status["restartCount"].count() > 0 && status["ready"] != true;
    let end = match reason {
        "CrashLoopBackOff" => &status["lastState"]["terminated"],
        _ if has_failed_before && state["terminated"].is_object() => &state["terminated"],
        _ => return None,
    };
    let cause = match end["reason"].text() {
        "OOMKilled" => format!("{who} ran out of memory and was killed: raise its memory limit"),
        _ => format!("{who} keeps exiting, with status {}", end["exitCode"]),
    };
    Some(match end["message"].text().trim_end() {
        "" => cause,
        last_words => format!("{cause}\nIts last lines:\n{last_words}"),
    })
}

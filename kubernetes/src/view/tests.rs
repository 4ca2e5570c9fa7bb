use jiff::{Timestamp, ToSpan};
use qfaas_api::function::FunctionId;
use qfaas_api::openfaas::Condition;
use serde_json::{Value, json};

use super::*;
use crate::json::Json;
use crate::objects::{template, tests::equipped};

const START: Timestamp = Timestamp::UNIX_EPOCH;

/// A ready one, of revision 7.
fn pod(uid: &str) -> Value {
    let mut pod = template(&equipped(json!({})).unwrap()).clone();
    pod["metadata"]["uid"] = uid.into();
    let running = |name| json!({"name": name, "restartCount": 0, "state": {"running": {}}});
    pod["status"] = json!({
        "phase": "Running",
        "podIP": "10.244.0.5",
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": START}],
        "containerStatuses": [running("f"), running("qfaas-handler")],
    });
    pod
}

fn unready(status: Value) -> Value {
    let mut pod = pod("new");
    pod["status"]["conditions"][0]["status"] = "False".into();
    pod["status"]["containerStatuses"][0] = status;
    pod["status"]["containerStatuses"][0]["name"] = "f".into();
    pod
}

fn stock() -> Value {
    let mut pod = pod("stock");
    pod["metadata"]["labels"].set("com.qfaas.revision", Value::Null);
    pod
}

fn function(pods: &[Value]) -> Function {
    let mut deployment = equipped(json!({})).unwrap();
    deployment["spec"]["replicas"] = 1.into();
    let workers = pods.iter().filter_map(Worker::read).map(|worker| (worker.uid.clone(), worker)).collect();
    Function { deployed: Some(Deployed::read(&deployment)), workers, ..Function::default() }
}

fn id() -> FunctionId {
    FunctionId::parse("f").unwrap()
}

#[test]
fn a_pods_trouble_is_its_functions_problem() {
    let ended = |reason| json!({"terminated": {"reason": reason, "exitCode": 3, "message": "last words\n"}});
    let backing_off = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    for (status, words) in [
        (json!({"image": "fn:1", "state": {"waiting": {"reason": "ErrImagePull"}}}), Some("fn:1")),
        (json!({"state": backing_off, "lastState": ended("Error")}), Some("status 3\nIts last lines:\nlast")),
        (json!({"state": ended("OOMKilled"), "restartCount": 1}), Some("out of memory")),
        (json!({"state": ended("OOMKilled"), "restartCount": 0}), None),
        (json!({"state": {"waiting": {"reason": "ContainerCreating"}}}), None),
    ] {
        let problem = function(&[unready(status)]).state(&id(), START).problem;
        assert_eq!(problem.is_some(), words.is_some(), "{problem:?}");
        assert!(problem.unwrap_or_default().contains(words.unwrap_or_default()));
    }
    let slow = function(&[unready(json!({"state": {"running": {}}}))]);
    assert!(slow.state(&id(), START + 61.seconds()).problem.unwrap().contains("readiness probe"));
}

#[test]
fn stock_pods_serve_in_plain_text_until_the_new_ones_can_carry_the_load() {
    let served = |pods: &[Value]| {
        let function = function(pods);
        let replicas = function.state(&id(), START).replicas;
        let condition = function.status(&id(), &Default::default(), START).unwrap().condition.unwrap();
        (replicas.iter().map(|it| (it.plain, it.address.port())).collect::<Vec<_>>(), condition)
    };
    let failing = unready(json!({"state": {"waiting": {"reason": "ErrImagePull"}}}));
    assert_eq!(served(&[stock(), failing]), (vec![(true, 8080)], Condition::UpdateFailed));
    assert_eq!(served(&[stock(), pod("new")]), (vec![(false, 8444)], Condition::Ready));
}

#[test]
fn a_pod_that_is_leaving_gets_no_calls_but_may_still_make_them() {
    let mut leaving = pod("a");
    leaving["metadata"]["deletionTimestamp"] = json!(START);
    let state = function(&[leaving]).state(&id(), START);
    assert_eq!((state.replicas.len(), state.live_revisions), (0, vec![7]));
}

#[test]
fn only_a_restart_of_the_handler_makes_another_replica() {
    let restarted = |container: usize| {
        let mut pod = pod("a");
        pod["status"]["containerStatuses"][container]["restartCount"] = 1.into();
        Worker::read(&pod).map(|worker| (worker.serial, worker.has_restarted)).unwrap()
    };
    let first = Worker::read(&pod("a")).unwrap().serial;
    assert_eq!(restarted(0), (first, false));
    assert!(restarted(1).0 != first && restarted(1).1);
}

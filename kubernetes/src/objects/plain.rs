//! A function's Deployment in the shape that OpenFaaS gives it, with no handler.

use std::collections::BTreeMap;
use std::time::Duration;

use qfaas_api::openfaas::{FunctionSpec, Resources};
use qfaas_api::probes::{HEALTH_PATH, Probe};
use qfaas_api::secret::SECRETS_FOLDER;
use qfaas_api::watchdog::{EXEC_TIMEOUT, WRITE_TIMEOUT};
use serde_json::{Value, json};

use super::read::{WATCHDOG_PORT, function_port};
use super::{Checked, add_pull_secrets, variable};
use crate::json::Json;
use crate::{PodOptions, names};

const SERVICE_ACCOUNT_ANNOTATION: &str = "com.openfaas.serviceaccount";

/// For gateways to hear that a pod is leaving, and for its function to exit after the last call.
const EXIT_TIME: Duration = Duration::from_secs(10);
/// What a function that names no time limit is taken to have. Its image may name one.
const USUAL_GRACE: Duration = Duration::from_secs(40);

/// What operators and their tools add to a function's pods, and the API has no words for.
const PLACEMENT: [&str; 7] = [
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priorityClassName",
    "securityContext",
    "dnsPolicy",
    "dnsConfig",
];

/// A function's secrets, by what they are for.
#[derive(Clone, Debug, Default)]
pub struct SecretUse {
    pub mounted: Vec<String>,
    pub for_pulling: Vec<String>,
}

pub fn plain(function: &Checked, secrets: &SecretUse, options: &PodOptions) -> Result<Value, String> {
    let Checked { id, spec, .. } = function;
    let name = id.name();
    let mut variables = spec.env_vars.clone();
    variables.extend(spec.env_process.clone().map(|command| ("fprocess".to_owned(), command)));
    let port = function_port(&variables);
    variables.entry("OPENFAAS_NAME".into()).or_insert(name.into());
    let probes = function.settings.probes.as_ref();
    let mut container = json!({
        "name": name,
        "image": spec.image,
        "imagePullPolicy": options.pull_policy,
        "ports": [{"name": "http", "containerPort": port.unwrap_or(WATCHDOG_PORT), "protocol": "TCP"}],
        "env": variables.iter().map(|(name, value)| variable(name, value)).collect::<Vec<_>>(),
        "resources": {"limits": amounts(&spec.limits), "requests": amounts(&spec.requests)},
        "securityContext": {"readOnlyRootFilesystem": spec.read_only_root_filesystem},
        "readinessProbe": readiness(probes.map(|it| &it.ready), None, "http".into()),
        "livenessProbe": liveness(function, None, "http".into()),
    });
    let mut pod =
        json!({"terminationGracePeriodSeconds": grace(function), "nodeSelector": node_selector(spec)?});
    let mut mount = |volume: Value, path: &str, is_read_only: bool| {
        let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": is_read_only});
        container.append("volumeMounts", [mount]);
        pod.append("volumes", [volume]);
    };
    if spec.read_only_root_filesystem {
        mount(json!({"name": "temp", "emptyDir": {}}), "/tmp", false);
    }
    if !secrets.mounted.is_empty() {
        let sources: Vec<_> = secrets.mounted.iter().map(|name| json!({"secret": {"name": name}})).collect();
        mount(json!({"name": "secrets", "projected": {"sources": sources}}), SECRETS_FOLDER, true);
    }
    pod["containers"] = json!([container]);
    pod.set("runtimeClassName", json!(function.runtime_class));
    pod.set("serviceAccountName", json!(spec.annotations.get(SERVICE_ACCOUNT_ANNOTATION)));
    add_pull_secrets(&mut pod, secrets.for_pulling.iter().chain(&options.pull_secrets));

    let (mut labels, unfit): (BTreeMap<_, _>, _) =
        spec.labels.clone().into_iter().partition(|(key, value)| is_label(key, value));
    labels.insert(names::FUNCTION.into(), name.into());
    let written =
        FunctionSpec { image: String::new(), labels: unfit, annotations: BTreeMap::new(), ..spec.clone() };
    let mut annotations = spec.annotations.clone();
    annotations
        .insert(names::WRITTEN.into(), json!(as_written(written, function.is_confidential)).to_string());
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": id.namespace(), "labels": {names::FUNCTION: name}},
        "spec": {
            "selector": {"matchLabels": {names::FUNCTION: name}},
            "revisionHistoryLimit": 5,
            "strategy": rolling("25%"),
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    }))
}

/// An ordinary function's variables are read from its container, but a guest's has its image's too.
fn as_written(mut spec: FunctionSpec, is_guest: bool) -> FunctionSpec {
    if !is_guest {
        spec.env_vars.retain(|name, _| name == "fprocess" || name == "OPENFAAS_NAME");
    }
    spec
}

/// No old pod goes before a new one is ready.
pub(super) fn rolling(surge: &str) -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": surge}})
}

pub fn keep_placement(earlier: &Value, deployment: &mut Value) {
    let (earlier, pod) = (super::template(earlier), &mut deployment["spec"]["template"]["spec"]);
    for field in PLACEMENT {
        pod.set(field, earlier["spec"][field].clone());
    }
    // Such as faas-netes's non-root user. Of this, the API speaks only for the read-only root.
    let context = &mut pod["containers"][0]["securityContext"];
    for (field, value) in
        super::function_container(earlier)["securityContext"].as_object().into_iter().flatten()
    {
        if field != "readOnlyRootFilesystem" {
            context[field] = value.clone();
        }
    }
    // A class that no label asked for, such as a Profile's, must not be lost for want of one.
    let was_asked_for =
        earlier.label(qfaas_api::isolation::LABEL).or(earlier.annotation(names::CONFIGURATION)).is_some();
    if !was_asked_for && pod["runtimeClassName"].is_null() {
        pod.set("runtimeClassName", earlier["spec"]["runtimeClassName"].clone());
    }
}

pub(super) fn names_a_time_limit(variables: &BTreeMap<String, String>) -> bool {
    [EXEC_TIMEOUT, WRITE_TIMEOUT]
        .iter()
        .any(|name| variables.get(*name).is_some_and(|it| !it.trim().is_empty()))
}

pub(super) fn grace(function: &Checked) -> u64 {
    let is_named = names_a_time_limit(&function.spec.env_vars);
    seconds(if is_named { function.settings.drain_grace() } else { USUAL_GRACE } + EXIT_TIME)
}

/// `path` takes the place of the annotations'.
pub(super) fn readiness(annotated: Option<&Probe>, path: Option<&str>, port: Value) -> Value {
    let mut probe = annotated.map_or(json!({"periodSeconds": 1, "timeoutSeconds": 3}), timing);
    let path = path.or(annotated.map(|it| it.path.as_str())).unwrap_or(HEALTH_PATH);
    probe["httpGet"] = json!({"path": path, "port": port});
    probe
}

/// It begins once the function has had its time to start.
pub(super) fn liveness(function: &Checked, path: Option<&str>, port: Value) -> Value {
    let annotated = function.settings.probes.as_ref().map(|it| &it.health);
    let mut probe = annotated.map_or(json!({"periodSeconds": 10, "timeoutSeconds": 5}), timing);
    let delay = annotated.map(|it| it.initial_delay).filter(|delay| !delay.is_zero());
    probe["initialDelaySeconds"] = seconds(delay.unwrap_or(function.settings.start_timeout)).into();
    let path = path.or(annotated.map(|it| it.path.as_str())).unwrap_or(HEALTH_PATH);
    probe["httpGet"] = json!({"path": path, "port": port});
    // A function that is dead has no calls to finish.
    probe["terminationGracePeriodSeconds"] = 3.into();
    probe
}

fn timing(probe: &Probe) -> Value {
    json!({
        "initialDelaySeconds": seconds(probe.initial_delay),
        "periodSeconds": seconds(probe.period),
        "timeoutSeconds": seconds(probe.timeout),
        "successThreshold": probe.successes,
        "failureThreshold": probe.failures,
    })
}

fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

fn amounts(resources: &Option<Resources>) -> Value {
    let mut resources = resources.clone().unwrap_or_default();
    // As on one machine, 128m is Docker's 128 MiB. Kubernetes would read it as less than a byte.
    if let Some(number) = resources.memory.as_deref().and_then(|text| text.trim().strip_suffix('m')) {
        resources.memory = Some(format!("{number}Mi"));
    }
    json!(resources)
}

fn node_selector(spec: &FunctionSpec) -> Result<BTreeMap<&str, &str>, String> {
    let mut selector = BTreeMap::new();
    for constraint in &spec.constraints {
        let pair = constraint.split_once("==").or_else(|| constraint.split_once('='));
        let pair =
            pair.map(|(key, value)| (key.trim(), value.trim())).filter(|(key, value)| is_label(key, value));
        let (key, value) = pair.ok_or_else(|| {
            format!("constraints: {constraint:?} is not a node's label and its value, such as disktype=ssd")
        })?;
        if selector.insert(key, value).is_some_and(|other| other != value) {
            return Err(format!("constraints: no node can have two values for {key}"));
        }
    }
    Ok(selector)
}

/// Whether Kubernetes takes it. On one machine, any text is a label.
fn is_label(key: &str, value: &str) -> bool {
    let is_word = |text: &str, most: usize| {
        let ends = [text.bytes().next(), text.bytes().next_back()];
        text.len() <= most
            && ends.iter().all(|end| end.is_some_and(|byte| byte.is_ascii_alphanumeric()))
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_word(prefix, 253) && is_word(name, 63) && (value.is_empty() || is_word(value, 63))
}

//! Giving a Deployment the handler, and taking it away. Whatever else the Deployment holds stays as it is.

use qfaas_api::isolation::Isolation;
use qfaas_api::pod::{
    self, KEYS_DIR, OUTGOING_PORT, RUN_DIR, STATE_DIR, STATUS_PORT, TOOLS_DIR, WORKER_PORT,
};
use qfaas_api::probes::{HEALTH_PATH, READY_PATH};
use qfaas_api::secret::SECRETS_FOLDER;
use qfaas_api::watchdog::{self, EXEC_TIMEOUT, FRONTED_VARIABLE, WRITE_TIMEOUT};
use serde_json::{Value, json};

use super::plain::{grace, liveness, names_a_time_limit, readiness, rolling};
use super::read::{WATCHDOG_PORT, function_port};
use super::{Checked, add_pull_secrets, variable};
use crate::PodOptions;
use crate::json::Json;
use crate::names::{self, HANDLER_CONTAINER};

/// With `keep`, the image's own watchdog runs behind the handler.
const WATCHDOG_LABEL: &str = "com.qfaas.watchdog";
/// Where OpenFaaS's templates have their watchdog.
const WATCHDOG_PATHS: [&str; 3] = ["/usr/bin/fwatchdog", "/home/app/fwatchdog", "/fwatchdog"];
const HANDLER_IN_IMAGE: &str = "/fwatchdog";
const HANDLER_USER: u32 = 65_532;

const INSTALL_CONTAINER: &str = "qfaas-install";
const TOOLS: &str = "qfaas-tools";
const RUN: &str = "qfaas-run";
const KEYS: &str = "qfaas-keys";
const STATE: &str = "qfaas-state";

/// gVisor shares a socket between containers only on a volume that is declared so.
const GVISOR_SHARING: [(&str, &str); 3] = [
    ("dev.gvisor.spec.mount.qfaas-run.share", "pod"),
    ("dev.gvisor.spec.mount.qfaas-run.type", "tmpfs"),
    ("dev.gvisor.spec.mount.qfaas-run.options", "rw,rprivate"),
];

/// The fields that the handler changes, by the object that has them.
const REPLACED: [(&str, &[&str]); 3] = [
    ("/spec", &["strategy", "minReadySeconds"]),
    ("/spec/template/spec", &["terminationGracePeriodSeconds", "imagePullSecrets"]),
    (
        "/spec/template/spec/containers/0",
        &["readinessProbe", "livenessProbe", "startupProbe", "lifecycle", "terminationMessagePolicy"],
    ),
];

/// `is_serving` says that pods without a handler are about to be replaced.
pub fn equip(
    deployment: &mut Value,
    function: &Checked,
    revision: u64,
    is_serving: bool,
    options: &PodOptions,
) -> Result<(), String> {
    let earlier = &super::template(deployment)["spec"];
    let shared = ["hostNetwork", "hostPID", "shareProcessNamespace"];
    if let Some(field) = shared.into_iter().find(|field| earlier[field] == true) {
        return Err(format!("its pods have {field}, which would lay the handler open: remove that"));
    }
    let name = earlier["containers"][0]["name"].text();
    if [HANDLER_CONTAINER, INSTALL_CONTAINER].contains(&name) {
        return Err(format!(
            "qfaas adds a container named {name} to every pod: give the function another name"
        ));
    }
    if !earlier["containers"][0].is_object() {
        return Err("its pods have no container".into());
    }
    let replaced: Vec<Vec<_>> = (REPLACED.iter())
        .map(|(path, fields)| {
            fields.iter().map(|field| deployment.pointer(path).map(|it| it[field].clone())).collect()
        })
        .collect();
    deployment["spec"]["strategy"] = rolling(if is_serving { "100%" } else { "25%" });
    if is_serving {
        // A stock watchdog stops its function at SIGTERM, so gateways need time to leave it first.
        deployment["spec"]["minReadySeconds"] = 5.into();
    }

    let template = &mut deployment["spec"]["template"];
    template["metadata"]["labels"][names::REVISION] = revision.to_string().into();
    let annotations = &mut template["metadata"]["annotations"];
    annotations[names::REPLACED] = json!(replaced).to_string().into();
    let class = function.runtime_class.as_deref();
    if class.and_then(|class| options.runtime_classes.level_of(class)) == Some(Isolation::Gvisor) {
        GVISOR_SHARING.iter().for_each(|(key, value)| annotations[key] = json!(value));
    }

    let pod = &mut template["spec"];
    if let Some(class) = class {
        pod["runtimeClassName"] = class.into();
    }
    let earlier_grace = pod["terminationGracePeriodSeconds"].as_u64().unwrap_or_default();
    pod["terminationGracePeriodSeconds"] = earlier_grace.max(grace(function)).into();
    add_pull_secrets(pod, &options.pull_secrets);
    let port = function_port(&function.spec.env_vars).unwrap_or(WATCHDOG_PORT);
    adapt(&mut pod["containers"][0], function, port)?;
    let install =
        own_container(INSTALL_CONTAINER, pod::INSTALL_FLAG, [mount(TOOLS, TOOLS_DIR, false)], options);
    pod.append("initContainers", [install]);
    pod.append("containers", [handler(function, port, options)]);
    let keys = names::keys_secret(&function.id, revision);
    pod.append(
        "volumes",
        [
            json!({"name": TOOLS, "emptyDir": {}}),
            json!({"name": RUN, "emptyDir": {"medium": "Memory"}}),
            json!({"name": STATE, "emptyDir": {}}),
            json!({"name": KEYS, "secret": {"secretName": keys}}),
        ],
    );
    Ok(())
}

pub fn strip(deployment: &mut Value) {
    let replaced = super::template(deployment).annotation(names::REPLACED);
    let Some(replaced) = replaced.and_then(|text| serde_json::from_str::<Value>(text).ok()) else { return };
    for ((path, fields), values) in REPLACED.iter().zip(replaced.items()) {
        let Some(object) = deployment.pointer_mut(path) else { continue };
        fields.iter().zip(values.items()).for_each(|(field, value)| object.set(field, value.clone()));
    }
    let template = &mut deployment["spec"]["template"];
    let metadata = &mut template["metadata"];
    metadata["labels"].set(names::REVISION, Value::Null);
    for key in GVISOR_SHARING.iter().map(|(key, _)| *key).chain([names::REPLACED]) {
        metadata["annotations"].set(key, Value::Null);
    }
    if metadata["annotations"] == json!({}) {
        metadata.set("annotations", Value::Null);
    }
    let pod = &mut template["spec"];
    pod.remove_named("initContainers", &[INSTALL_CONTAINER]);
    pod.remove_named("containers", &[HANDLER_CONTAINER]);
    pod.remove_named("volumes", &[TOOLS, RUN, STATE, KEYS]);
    if let Some(container) = pod.pointer_mut("/containers/0") {
        container.remove_named("volumeMounts", &[TOOLS, RUN]);
        container.remove_named("env", &added_variables(0).map(|(name, _)| name));
    }
}

/// The function's own container keeps its command, and gets no key.
fn adapt(container: &mut Value, function: &Checked, port: u16) -> Result<(), String> {
    let added = added_variables(port);
    if let Some((name, _)) = added.iter().find(|(name, _)| !container["env"].find("name", name).is_null()) {
        return Err(format!("variable {name}: on Kubernetes qfaas sets it, so remove it"));
    }
    container.append("env", added.map(|(name, value)| variable(name, value)));

    let part = |path: &str, part: String| json!({"name": TOOLS, "mountPath": path, "subPath": part, "readOnly": true});
    let node_library = part("/node_modules/qfaas", format!("{}/qfaas", pod::NODE_DIR));
    container
        .append("volumeMounts", [mount(TOOLS, TOOLS_DIR, true), mount(RUN, RUN_DIR, true), node_library]);
    match function.spec.labels.get(WATCHDOG_LABEL).map(String::as_str) {
        Some("keep") => {}
        None | Some("replace") => {
            container.append("volumeMounts", WATCHDOG_PATHS.map(|path| part(path, pod::HANDLER_FILE.into())));
        }
        Some(other) => return Err(format!("label {WATCHDOG_LABEL}: {other:?} is neither keep nor replace")),
    }

    let ready = function.settings.probes.as_ref().map(|probes| &probes.ready);
    container["readinessProbe"] = readiness(ready, Some(READY_PATH), STATUS_PORT.into());
    container["livenessProbe"] = liveness(function, Some(HEALTH_PATH), STATUS_PORT.into());
    container.set("startupProbe", Value::Null);
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    let await_handler = [format!("{TOOLS_DIR}/{}", pod::HANDLER_FILE), pod::AWAIT_FLAG.into()];
    container["lifecycle"]["preStop"] = json!({"exec": {"command": await_handler}});
    Ok(())
}

fn added_variables(port: u16) -> [(&'static str, String); 6] {
    [
        (FRONTED_VARIABLE, pod::IN_POD.into()),
        (watchdog::SOCKET_VARIABLE, format!("{RUN_DIR}/{}", pod::SOCKET_FILE)),
        (watchdog::GATEWAY_URL_VARIABLE, format!("http://127.0.0.1:{OUTGOING_PORT}")),
        (qfaas_api::guest::SECRETS_DIR, SECRETS_FOLDER.into()),
        (watchdog::LISTEN_VARIABLE, format!("127.0.0.1:{port}")),
        (watchdog::METRICS_LISTEN_VARIABLE, "off".into()),
    ]
}

fn handler(function: &Checked, port: u16, options: &PodOptions) -> Value {
    let given = &function.spec.env_vars;
    let probes = function.settings.probes.as_ref();
    let usual_ready = if given.contains_key("ready_path") { READY_PATH } else { HEALTH_PATH };
    let ready = probes.map(|it| it.ready.path.as_str()).filter(|path| *path != HEALTH_PATH);
    let mut variables = vec![
        json!({"name": pod::UID_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}),
        variable(pod::FUNCTION_PORT_VARIABLE, port.to_string()),
        variable(pod::READY_PATH_VARIABLE, ready.unwrap_or(usual_ready)),
        variable(pod::HEALTH_PATH_VARIABLE, probes.map_or(HEALTH_PATH, |it| &it.health.path)),
        variable(watchdog::METRICS_LISTEN_VARIABLE, format!("[::]:{STATUS_PORT}")),
        variable("OPENFAAS_NAME", function.id.name()),
        variable("mode", "http"),
    ];
    let is_passed = |name: &str| {
        [EXEC_TIMEOUT, WRITE_TIMEOUT, "max_inflight", "QFAAS_LOG", "QFAAS_LOG_FORMAT"].contains(&name)
            || name.starts_with("OTEL_")
    };
    let passed = given.iter().filter(|(name, value)| is_passed(name) && !value.trim().is_empty());
    variables.extend(passed.map(|(name, value)| variable(name, value)));
    // The image may name a limit, which only the watchdog inside can see.
    if !names_a_time_limit(given) {
        variables.push(variable(EXEC_TIMEOUT, "0"));
    }
    let mounts = [mount(KEYS, KEYS_DIR, true), mount(STATE, STATE_DIR, false), mount(RUN, RUN_DIR, false)];
    let mut container = own_container(HANDLER_CONTAINER, pod::SERVE_FLAG, mounts, options);
    container["env"] = variables.into();
    container["ports"] = handler_ports();
    container
}

pub(super) fn handler_ports() -> Value {
    json!([
        {"name": "qfaas-quic", "containerPort": WORKER_PORT, "protocol": "UDP"},
        {"name": "qfaas-tls", "containerPort": WORKER_PORT, "protocol": "TCP"},
        {"name": "qfaas-status", "containerPort": STATUS_PORT, "protocol": "TCP"},
    ])
}

/// It passes the `restricted` Pod Security Standard.
fn own_container(name: &str, flag: &str, mounts: impl Into<Vec<Value>>, options: &PodOptions) -> Value {
    json!({
        "name": name,
        "image": options.handler_image,
        "imagePullPolicy": "IfNotPresent",
        "command": [HANDLER_IN_IMAGE, flag],
        "resources": options.handler_resources,
        "volumeMounts": mounts.into(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": HANDLER_USER,
            "runAsGroup": HANDLER_USER,
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

fn mount(name: &str, path: &str, is_read_only: bool) -> Value {
    json!({"name": name, "mountPath": path, "readOnly": is_read_only})
}

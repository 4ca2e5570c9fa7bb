//! From a Deployment back to the function, whoever made it.

use std::collections::BTreeMap;

use qfaas_api::openfaas::{FunctionSpec, Resources};
use qfaas_api::secret::SECRETS_FOLDER;
use serde_json::Value;

use super::plain::names_a_time_limit;
use super::{function_container, strip, template};
use crate::json::Json;
use crate::names;

pub const WATCHDOG_PORT: u16 = 8080;
const GUEST_ANNOTATIONS: &str = "io.katacontainers.config.hypervisor.";

pub fn read(deployment: &Value) -> FunctionSpec {
    let mut deployment = deployment.clone();
    strip(&mut deployment);
    let (template, namespace) = (template(&deployment), deployment.namespace());
    let container = function_container(template);
    let mut annotations = template["metadata"]["annotations"].texts();
    let is_guest = annotations.remove(names::CONFIGURATION).is_some();
    annotations.retain(|key, _| !(is_guest && key.starts_with(GUEST_ANNOTATIONS)));
    let written = annotations.remove(names::WRITTEN).and_then(|text| serde_json::from_str(&text).ok());
    let mut present = variables(container);
    let command = present.remove("fprocess");
    let mut spec: FunctionSpec = match written {
        Some(written) => {
            present.remove("OPENFAAS_NAME");
            written
        }
        None => FunctionSpec { env_process: command.clone(), ..found_in(template) },
    };
    if !is_guest {
        // `kubectl set env` may have changed the command since it was written.
        match spec.env_vars.get_mut("fprocess").filter(|_| spec.env_process.is_none()) {
            Some(written) => *written = command.unwrap_or_default(),
            None => spec.env_process = command,
        }
        spec.env_vars.append(&mut present);
    }
    spec.labels.append(&mut template["metadata"]["labels"].texts());
    spec.labels.remove(names::REVISION);
    FunctionSpec {
        image: container["image"].text().to_owned(),
        namespace: Some(namespace.to_owned()),
        annotations,
        read_only_root_filesystem: container["securityContext"]["readOnlyRootFilesystem"] == true,
        ..spec
    }
}

/// For a function that another provider has deployed.
fn found_in(template: &Value) -> FunctionSpec {
    let (pod, container) = (&template["spec"], function_container(template));
    let volume = pod["volumes"]
        .find("name", container["volumeMounts"].find("mountPath", SECRETS_FOLDER)["name"].text());
    let mounted = volume["projected"]["sources"].items().iter().map(|source| &source["secret"]);
    let secrets = mounted.chain(pod["imagePullSecrets"].items()).filter_map(|it| it["name"].as_str());
    let amounts = |kind: &str| {
        let amounts = serde_json::from_value::<Resources>(container["resources"][kind].clone()).ok();
        amounts.filter(|amounts| *amounts != Resources::default())
    };
    FunctionSpec {
        constraints: pod["nodeSelector"]
            .texts()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
        secrets: secrets.map(str::to_owned).collect(),
        limits: amounts("limits"),
        requests: amounts("requests"),
        ..FunctionSpec::default()
    }
}

/// Those that the manifest spells out, as the container gets them.
pub fn variables(container: &Value) -> BTreeMap<String, String> {
    let literal = container["env"].items().iter().filter(|variable| variable["valueFrom"].is_null());
    literal.map(|it| (it["name"].text().to_owned(), it["value"].text().replace("$$", "$"))).collect()
}

pub fn function_port(variables: &BTreeMap<String, String>) -> Option<u16> {
    variables.get("port")?.trim().parse().ok().filter(|port| *port > 0)
}

/// Of a pod or its template, if it has a handler.
pub fn revision(pod: &Value) -> Option<u64> {
    pod.label(names::REVISION)?.parse().ok()
}

/// What a gateway must know of one pod: its `max_inflight`, and its time limit if the manifest names one.
pub fn limits(pod: &Value) -> (Option<std::num::NonZeroUsize>, Option<std::time::Duration>) {
    let spec = FunctionSpec { env_vars: variables(function_container(pod)), ..FunctionSpec::default() };
    let Ok(settings) = qfaas_api::settings::Settings::read(&spec) else { return (None, None) };
    (settings.max_inflight, settings.exec_timeout.filter(|_| names_a_time_limit(&spec.env_vars)))
}

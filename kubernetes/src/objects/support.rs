//! The objects around a function's Deployment.

use qfaas_api::function::FunctionId;
use qfaas_api::pod::{KEYS_FILE, PodKeys, STATUS_PORT, WORKER_PORT};
use serde_json::{Value, json};

use super::WATCHDOG_PORT;
use crate::json::encoded;
use crate::names;

/// Gateways dial pods, not this. It serves whoever expects OpenFaaS's shape, and a function after `--revert`.
pub fn service(id: &FunctionId) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": id.name(), "namespace": id.namespace(), "labels": {names::FUNCTION: id.name()}},
        "spec": {
            "type": "ClusterIP",
            "selector": {names::FUNCTION: id.name()},
            "ports": [{"name": "http", "protocol": "TCP", "port": WATCHDOG_PORT, "targetPort": "http"}],
        },
    })
}

pub fn keys_secret(id: &FunctionId, revision: u64, keys: &PodKeys) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": names::keys_secret(id, revision),
            "namespace": id.namespace(),
            "labels": {names::FUNCTION: id.name(), names::REVISION: revision.to_string()},
        },
        "type": "Opaque",
        "data": {KEYS_FILE: encoded(json!(keys).to_string())},
    })
}

/// The servers in OpenFaaS's templates listen on every address, and only this keeps callers from them.
pub fn network_policy(namespace: &str, gateways_namespace: &str) -> Value {
    let gateways = json!({"matchLabels": {"kubernetes.io/metadata.name": gateways_namespace}});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "qfaas-functions", "namespace": namespace},
        "spec": {
            "podSelector": {"matchExpressions": [{"key": names::REVISION, "operator": "Exists"}]},
            "policyTypes": ["Ingress"],
            "ingress": [
                {
                    "from": [{"namespaceSelector": gateways}],
                    "ports": [{"protocol": "UDP", "port": WORKER_PORT}, {"protocol": "TCP", "port": WORKER_PORT}],
                },
                {"ports": [{"protocol": "TCP", "port": STATUS_PORT}]},
            ],
        },
    })
}

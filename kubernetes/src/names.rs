//! The labels and annotations that qfaas keeps on a cluster's objects. Clusters store them, so they are for ever.

use qfaas_api::function::FunctionId;

/// On a function's Deployment, pods and keys, as in OpenFaaS.
pub const FUNCTION: &str = "faas_function";
/// On the pods that have a handler, and on their keys.
pub const REVISION: &str = "com.qfaas.revision";
/// On each gateway's Lease. It names the workers' Service, which tells installations in one namespace apart.
pub const GATEWAY: &str = "com.qfaas.gateway";
/// On the secrets of the API, as in OpenFaaS.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "openfaas");
/// A label or annotation on the namespaces that hold functions, as in OpenFaaS.
pub const NAMESPACE_MARK: &str = "openfaas";

// On a pod's template.

/// The parts of the deployment that Kubernetes would respell, or has no place for.
pub const WRITTEN: &str = "com.qfaas.written";
/// What the handler's arrival replaced.
pub const REPLACED: &str = "com.qfaas.replaced";
/// What a guest must claim to run.
pub const CONFIGURATION: &str = "com.qfaas.confidential.configuration";
pub const HOST_DATA: &str = "com.qfaas.confidential.host-data";

// On a Deployment.

/// Who set the count.
pub const COUNT: &str = "com.qfaas.count";
/// Asks the gateways to give the function a handler.
pub const MIGRATE: &str = "com.qfaas.migrate";
pub const MIGRATE_ERROR: &str = "com.qfaas.migrate-error";
pub const SECRETS_VERSION: &str = "com.qfaas.secrets-version";

/// On a Lease: the gateway's last report.
pub const LOADS: &str = "com.qfaas.loads";

pub const HANDLER_CONTAINER: &str = "qfaas-handler";
pub const KEYS_PREFIX: &str = "qfaas-revision-";

pub fn keys_secret(id: &FunctionId, revision: u64) -> String {
    format!("{KEYS_PREFIX}{}-{revision}", id.name())
}

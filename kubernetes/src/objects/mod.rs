//! A function's manifests. `plain` gives the Deployment that faas-netes would make, `equip` adds the
//! handler to any such Deployment, `strip` takes it out again, and `read` gives the function back.

mod equip;
mod guest;
mod plain;
mod read;
mod support;
#[cfg(test)]
pub(crate) mod tests;

use qfaas_api::definition::Definition;
use qfaas_api::function::FunctionId;
use qfaas_api::openfaas::FunctionSpec;
use qfaas_api::settings::Settings;
use qfaas_api::{callers, confidential};
use serde_json::Value;

pub use self::equip::{equip, strip};
pub use self::guest::{Guesthouse, make_guest};
pub use self::plain::{SecretUse, keep_placement, plain};
pub use self::read::{WATCHDOG_PORT, function_port, limits, read, revision, variables};
pub use self::support::{keys_secret, network_policy, service};
use crate::json::Json;
use crate::{PodOptions, names};

/// A function that may be deployed.
pub struct Checked {
    pub id: FunctionId,
    pub spec: FunctionSpec,
    pub settings: Settings,
    pub runtime_class: Option<String>,
    pub is_confidential: bool,
    pub is_private: bool,
}

impl Checked {
    /// The error says what to change.
    pub fn new(id: FunctionId, mut spec: FunctionSpec, options: &PodOptions) -> Result<Self, String> {
        // A status echoes it, and clients send a status back.
        spec.annotations.remove(names::HOST_DATA);
        let settings = Settings::read(&spec)
            .map_err(|mistakes| mistakes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))?;
        let is_private = callers::read(&id, &spec).map_err(|error| error.to_string())?.is_some();
        let own = [names::REVISION, names::WRITTEN, names::REPLACED, names::CONFIGURATION];
        let is_set = |key: &&str| spec.labels.contains_key(*key) || spec.annotations.contains_key(*key);
        if let Some(key) = own.into_iter().find(is_set) {
            return Err(format!("{key} is set by qfaas itself: remove it"));
        }
        if settings.guest_address.is_some() {
            let key = confidential::ADDRESS_ANNOTATION;
            return Err(format!(
                "annotation {key}: on Kubernetes qfaas starts the guests itself, so remove it"
            ));
        }
        let is_confidential = confidential::is_marked(&spec);
        let level = options.levels.for_image(&spec)?;
        let classes = &options.runtime_classes;
        let runtime_class =
            if is_confidential { Some(classes.confidential()?) } else { classes.of(level)? };
        let runtime_class = runtime_class.map(str::to_owned);

        let definition = Definition { id, spec, source: None, folder: "/".into() };
        if definition.image().is_none() {
            return Err("image: on Kubernetes a function runs from its image, so build and push one".into());
        }
        let Definition { id, spec, .. } = definition;
        Ok(Self { id, spec, settings, runtime_class, is_confidential, is_private })
    }
}

pub fn template(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]
}

/// As in OpenFaaS, the function is the first container.
pub fn function_container(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]
}

/// The kubelet expands `$(NAME)` in a variable, and reads `$$` as `$`.
fn variable(name: &str, value: impl AsRef<str>) -> Value {
    serde_json::json!({"name": name, "value": value.as_ref().replace('$', "$$")})
}

/// Adds those that the pod does not have yet.
fn add_pull_secrets<'a>(pod_spec: &mut Value, names: impl IntoIterator<Item = &'a String>) {
    for name in names {
        if pod_spec["imagePullSecrets"].find("name", name).is_null() {
            pod_spec.append("imagePullSecrets", [serde_json::json!({"name": name})]);
        }
    }
}

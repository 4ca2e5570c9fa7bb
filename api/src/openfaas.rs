//! The JSON bodies of the OpenFaaS API.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

use crate::function::{FunctionId, InvalidName};
use crate::scaling::ScalingStatus;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionDeployment {
    pub service: String,
    #[serde(flatten)]
    pub spec: FunctionSpec,
}

impl FunctionDeployment {
    pub fn id(&self) -> Result<FunctionId, InvalidName> {
        FunctionId::new(&self.service, self.spec.namespace.as_deref())
    }
}

/// The fields that a deployment sets and a status echoes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionSpec {
    #[serde(deserialize_with = "null_as_default")]
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_process: Option<String>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub env_vars: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<String>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Resources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<Resources>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")]
    pub read_only_root_filesystem: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<String>,
    /// By the names in [`Self::GPUS`].
    #[serde(flatten)]
    pub gpus: BTreeMap<String, String>,
}

impl Resources {
    pub const GPUS: [&str; 3] = ["nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu"];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionStatus {
    pub name: String,
    #[serde(flatten)]
    pub spec: FunctionSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub invocation_count: f64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub available_replicas: u64,
    pub created_at: jiff::Timestamp,
    /// Not in OpenFaaS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// Not in OpenFaaS: why the function, or its update, cannot start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Not in OpenFaaS: why it has this many replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaling: Option<ScalingStatus>,
    /// Not in OpenFaaS: the level of its latest revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolation: Option<crate::isolation::Isolation>,
    /// Not in OpenFaaS: what a gateway last accepted of its newest confidential worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attestation: Option<crate::confidential::Attestation>,
}

/// How far a function is from what was last asked of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Ready,
    Starting,
    /// It wants no replicas, until a call wakes it.
    Idle,
    Failing,
    /// The previous revision serves, while the latest starts.
    Updating,
    /// The previous revision serves, since the latest does not start.
    UpdateFailed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FunctionNamespace {
    pub name: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProviderInfo {
    pub provider: String,
    pub orchestration: String,
    #[serde(deserialize_with = "null_as_default")]
    pub version: VersionInfo,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VersionInfo {
    pub sha: String,
    pub release: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub commit_message: String,
}

impl VersionInfo {
    /// The commit is known if `QFAAS_COMMIT` named it to the compiler.
    pub fn of_this_build() -> Self {
        let sha = option_env!("QFAAS_COMMIT").filter(|sha| !sha.is_empty()).unwrap_or("unknown");
        Self { sha: sha.to_owned(), release: env!("CARGO_PKG_VERSION").to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteFunction {
    pub function_name: String,
    #[serde(default)]
    pub namespace: Option<String>,
}

/// Go clients send `null` for an empty map or list.
fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

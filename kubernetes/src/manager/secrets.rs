//! Secrets. The API sees only those with OpenFaaS's label, and no function may name a revision's keys.

use qfaas_api::confidential::{MAX_PROVISION_BYTES, Provision};
use qfaas_api::credentials::Secret;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::provider::ProviderError::{self, Invalid};
use qfaas_api::secret::SecretId;
use qfaas_provider::http::Outcome;
use serde_json::{Value, json};

use super::deploy::new_revision;
use crate::Kubernetes;
use crate::cluster::Kind;
use crate::json::{Json, encoded};
use crate::names::{self, KEYS_PREFIX, MANAGED_BY};
use crate::objects::{Checked, SecretUse};

const PULL_TYPES: [&str; 2] = ["kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg"];
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

#[derive(Default)]
pub(super) struct Resolved {
    pub uses: SecretUse,
    pub docker_configs: Vec<Vec<u8>>,
}

impl Kubernetes {
    pub(super) async fn list_secrets(&self, namespace: &Namespace) -> Outcome<Vec<String>> {
        if self.require_namespace(namespace).await.is_err() {
            return Ok(Vec::new());
        }
        let selector = format!("{}={}", MANAGED_BY.0, MANAGED_BY.1);
        let secrets = self.cluster.list(Kind::Secret, namespace.as_str(), &selector).await?;
        Ok(secrets.iter().map(|secret| secret.name().to_owned()).collect())
    }

    pub(super) async fn add_secret(&self, id: SecretId, value: &[u8]) -> Outcome {
        self.require_namespace(id.namespace()).await?;
        refuse_reserved(id.name())?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": id.name(), "namespace": id.namespace(), "labels": {MANAGED_BY.0: MANAGED_BY.1}},
            "type": "Opaque",
            "data": {id.name(): encoded(value)},
        });
        self.cluster.create(Kind::Secret, &secret).await?.map(drop).ok_or(ProviderError::SecretExists(id))
    }

    /// `None` deletes it.
    pub(super) async fn change_secret(&self, id: SecretId, value: Option<&[u8]>) -> Outcome {
        self.require_namespace(id.namespace()).await?;
        let (namespace, name) = (id.namespace().as_str(), id.name());
        let secret = self.cluster.get(Kind::Secret, namespace, name).await?;
        if secret.is_none_or(|secret| secret.label(MANAGED_BY.0) != Some(MANAGED_BY.1)) {
            return Err(ProviderError::SecretNotFound(id));
        }
        if let Some(value) = value {
            self.cluster
                .patch(Kind::Secret, namespace, name, &json!({"data": {name: encoded(value)}}))
                .await?;
        } else {
            self.cluster.delete(Kind::Secret, namespace, name).await?;
        }
        // The kubelet brings the change to ordinary pods. This has every gateway bring it to guests.
        for function in self.guests_that_hold(&id) {
            let version =
                json!({"metadata": {"annotations": {names::SECRETS_VERSION: new_revision().to_string()}}});
            self.cluster.patch(Kind::Deployment, namespace, function.name(), &version).await?;
        }
        Ok(())
    }

    pub(super) async fn resolve_secrets(&self, function: &Checked) -> Outcome<Resolved> {
        let mut resolved = Resolved::default();
        let namespace = Namespace::of(&function.id);
        for name in &function.spec.secrets {
            let id = SecretId::new(name, namespace.clone())
                .map_err(|error| Invalid(format!("secrets: {error}")))?;
            let secret = self.secret_for_function(namespace.as_str(), name).await?;
            let secret = secret
                .ok_or_else(|| Invalid(format!("secrets: there is no secret {id}: create it first")))?;
            if is_for_pulling(&secret) {
                resolved.uses.for_pulling.push(name.clone());
                resolved.docker_configs.extend(files(&secret).map(|(_, value)| value));
            } else if !resolved.uses.mounted.contains(name) {
                resolved.uses.mounted.push(name.clone());
            }
        }
        for name in self.options.pods.pull_secrets.iter().filter(|_| function.is_confidential) {
            let secret = self.cluster.get(Kind::Secret, namespace.as_str(), name).await?.unwrap_or_default();
            resolved.docker_configs.extend(files(&secret).map(|(_, value)| value));
        }
        Ok(resolved)
    }

    pub(crate) async fn secrets_of_guest(&self, id: FunctionId, serial: u64) -> Outcome<Provision> {
        let known = self.model.lock().function(&id).and_then(|function| {
            let worker = function.workers.values().find(|worker| worker.serial == serial)?;
            Some((worker.guest.as_ref()?.secrets.clone(), function.secrets_version()))
        });
        let (names, version) = known.ok_or_else(|| Invalid(format!("that pod of function {id} is gone")))?;
        let mut provision = Provision { version, ..Provision::default() };
        for name in names {
            // One that was deleted vanishes from a running guest.
            let secret = self.secret_for_function(id.namespace(), &name).await?.unwrap_or_default();
            if !is_for_pulling(&secret) {
                provision.secrets.extend(files(&secret).map(|(name, value)| (name, Secret(value))));
            }
        }
        if json!(provision).to_string().len() > MAX_PROVISION_BYTES {
            let cause = format!("the secrets of function {id} pass {MAX_PROVISION_BYTES} bytes in base64");
            return Err(Invalid(format!("{cause}: give it fewer")));
        }
        Ok(provision)
    }

    async fn secret_for_function(&self, namespace: &str, name: &str) -> Outcome<Option<Value>> {
        refuse_reserved(name)?;
        match self.cluster.get(Kind::Secret, namespace, name).await? {
            Some(secret) if secret["type"] == TOKEN_TYPE => Err(Invalid(format!(
                "secrets: {name} is a service account's token: use the annotation com.openfaas.serviceaccount"
            ))),
            secret => Ok(secret),
        }
    }

    fn guests_that_hold(&self, secret: &SecretId) -> Vec<FunctionId> {
        let model = self.model.lock();
        let holders = model.served().filter(|(id, function)| {
            let mut guests = function.workers.values().filter_map(|worker| worker.guest.as_ref());
            id.namespace() == secret.namespace().as_str()
                && guests.any(|guest| guest.secrets.iter().any(|name| name == secret.name()))
        });
        holders.map(|(id, _)| id.clone()).collect()
    }
}

fn refuse_reserved(name: &str) -> Outcome {
    if name.starts_with(KEYS_PREFIX) {
        return Err(Invalid(format!(
            "secret {name}: names that start with {KEYS_PREFIX} are for handlers' keys"
        )));
    }
    Ok(())
}

fn is_for_pulling(secret: &Value) -> bool {
    PULL_TYPES.contains(&secret["type"].text())
}

fn files(secret: &Value) -> impl Iterator<Item = (String, Vec<u8>)> {
    let data = secret["data"].as_object().into_iter().flatten();
    data.filter_map(|(name, value)| Some((name.clone(), value.decoded()?)))
}

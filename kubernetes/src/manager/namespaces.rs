//! Namespaces. Only gateways with rights in the whole cluster can change them.

use std::collections::BTreeMap;

use qfaas_api::function::Namespace;
use qfaas_api::openfaas::FunctionNamespace;
use qfaas_api::provider::ProviderError::{self, Invalid};
use qfaas_provider::http::Outcome;
use serde_json::{Value, json};

use crate::cluster::Kind;
use crate::json::Json;
use crate::names::NAMESPACE_MARK;
use crate::{Kubernetes, Namespaces};

impl Kubernetes {
    pub(super) async fn namespace_object(&self, name: &Namespace) -> Outcome<Value> {
        self.require_cluster_rights()?;
        let object = self.cluster.get(Kind::Namespace, "", name.as_str()).await?;
        let object = object.filter(|object| self.holds_functions(name.as_str(), Some(object)));
        object.ok_or_else(|| ProviderError::NamespaceNotFound(name.clone()))
    }

    pub(super) async fn describe_namespace(&self, name: &Namespace) -> Outcome<FunctionNamespace> {
        let object = match self.options.namespaces {
            Namespaces::Marked => self.namespace_object(name).await?,
            Namespaces::Listed(_) => self.require_namespace(name).await.map(|()| Value::Null)?,
        };
        let [labels, annotations] = ["labels", "annotations"].map(|field| object["metadata"][field].texts());
        Ok(FunctionNamespace { name: name.to_string(), labels, annotations })
    }

    pub(super) async fn add_namespace(&self, name: Namespace, wanted: &FunctionNamespace) -> Outcome {
        self.require_cluster_rights()?;
        if self.is_off_limits(name.as_str()) {
            return Err(Invalid(format!("name: {name} is kept for the gateways or for Kubernetes itself")));
        }
        let mut object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        describe(&mut object, wanted)?;
        if self.cluster.create(Kind::Namespace, &object).await?.is_none() {
            return Err(ProviderError::NamespaceExists(name));
        }
        self.catch_up(|model| model.namespaces.contains(name.as_str())).await;
        Ok(())
    }

    pub(super) async fn change_namespace(&self, name: Namespace, wanted: &FunctionNamespace) -> Outcome {
        self.namespace_object(&name).await?;
        let changed =
            self.cluster.edit(Kind::Namespace, "", name.as_str(), |it| describe(it, wanted)).await?;
        changed.map(drop).ok_or(ProviderError::NamespaceNotFound(name))
    }

    /// Kubernetes deletes all that a namespace holds, so this one must hold no workload and no secret.
    pub(super) async fn remove_namespace(&self, name: Namespace) -> Outcome {
        self.namespace_object(&name).await?;
        let in_use = |why: &str| Err(ProviderError::NamespaceInUse(name.clone(), why.to_owned()));
        if name == self.options.default_namespace {
            return in_use("it is the default one");
        }
        if !self.cluster.list(Kind::Deployment, name.as_str(), "").await?.is_empty() {
            return in_use("it holds functions or other Deployments, so delete those first");
        }
        if !self.list_secrets(&name).await?.is_empty() {
            return in_use("it holds secrets, so delete those first");
        }
        self.cluster.delete(Kind::Namespace, "", name.as_str()).await?;
        self.catch_up(|model| !model.namespaces.contains(name.as_str())).await;
        Ok(())
    }

    fn require_cluster_rights(&self) -> Outcome {
        match self.options.namespaces {
            Namespaces::Marked => Ok(()),
            Namespaces::Listed(_) => Err(Invalid(
                "the gateways have rights in a fixed list of namespaces: the operator adds one to \
                 QFAAS_NAMESPACES, or sets QFAAS_CLUSTER_WIDE"
                    .into(),
            )),
        }
    }
}

/// Kubernetes's own keys stay as they are: some decide what the namespace's pods may do.
fn describe(namespace: &mut Value, wanted: &FunctionNamespace) -> Outcome {
    let is_the_clusters =
        |key: &str| key.split_once('/').is_some_and(|(domain, _)| domain.ends_with("kubernetes.io"));
    for (field, given) in [("labels", &wanted.labels), ("annotations", &wanted.annotations)] {
        let mut all: BTreeMap<_, _> = namespace["metadata"][field].texts();
        if let Some((key, _)) =
            given.iter().find(|(key, value)| is_the_clusters(key) && all.get(*key) != Some(value))
        {
            return Err(Invalid(format!("{field}: {key} is the cluster's own, so set it with kubectl")));
        }
        all.retain(|key, _| is_the_clusters(key));
        all.extend(given.clone());
        all.insert(NAMESPACE_MARK.into(), "1".into());
        namespace["metadata"][field] = json!(all);
    }
    Ok(())
}

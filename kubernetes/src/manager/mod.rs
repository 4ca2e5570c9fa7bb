//! The provider's API on a cluster. Statuses come from this gateway's model, and changes go to the API server.

mod deploy;
mod logs;
mod namespaces;
mod secrets;

use std::collections::BTreeSet;
use std::time::Instant;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use qfaas_api::definition::Definition;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::openfaas::{FunctionNamespace, FunctionSpec, FunctionStatus};
use qfaas_api::provider::ProviderError;
use qfaas_api::secret::SecretId;
use qfaas_provider::http::{LogLine, LogQuery, Machine, Manager, Outcome};
use serde_json::{Value, json};

use crate::cluster::Kind;
use crate::json::Json;
use crate::pace::{Count, Pace};
use crate::view::{Deployed, Function};
use crate::{Kubernetes, names};

impl Kubernetes {
    /// Another gateway may have made the namespace a moment ago.
    async fn require_namespace(&self, namespace: &Namespace) -> Outcome {
        let is_served = || self.model.lock().namespaces.contains(namespace.as_str());
        if !is_served() && self.namespace_object(namespace).await.is_ok() {
            self.catch_up(|model| model.namespaces.contains(namespace.as_str())).await;
        }
        if is_served() { Ok(()) } else { Err(ProviderError::NamespaceNotFound(namespace.clone())) }
    }

    /// Any other Deployment is not the API's to show or change.
    async fn deployment(&self, id: &FunctionId) -> Outcome<Value> {
        let not_found = || ProviderError::NotFound(id.clone());
        self.require_namespace(&Namespace::of(id)).await.map_err(|_| not_found())?;
        let deployment = self.cluster.get(Kind::Deployment, id.namespace(), id.name()).await?;
        deployment.filter(|it| it.label(names::FUNCTION) == Some(id.name())).ok_or_else(not_found)
    }

    async fn catch_up_with(&self, id: &FunctionId, deployment: &Value) {
        let Deployed { uid, generation, .. } = Deployed::read(deployment);
        self.catch_up(|model| {
            model.deployed(id).is_some_and(|it| it.uid == uid && it.generation >= generation)
        })
        .await;
    }

    fn status_of(&self, id: &FunctionId, function: &Function) -> Option<FunctionStatus> {
        function.status(id, &self.options.pods.runtime_classes, Timestamp::now())
    }
}

#[async_trait]
impl Manager for Kubernetes {
    fn orchestration(&self) -> &'static str {
        "kubernetes"
    }

    fn default_namespace(&self) -> Namespace {
        self.options.default_namespace.clone()
    }

    fn define(&self, id: FunctionId, spec: FunctionSpec) -> Definition {
        Definition { id, spec, source: None, folder: "/".into() }
    }

    /// Calls go around the API server, so a load balancer should keep the gateway while that is away.
    async fn health(&self) -> Outcome {
        Ok(())
    }

    async fn machine(&self) -> Machine {
        self.options.pods.offer()
    }

    async fn statuses(&self, namespace: Option<Namespace>) -> Outcome<Vec<FunctionStatus>> {
        let model = self.model.lock();
        let wanted = |id: &FunctionId| namespace.as_ref().is_none_or(|it| it.as_str() == id.namespace());
        Ok(model
            .served()
            .filter(|(id, _)| wanted(id))
            .filter_map(|(id, it)| self.status_of(id, it))
            .collect())
    }

    async fn status(&self, id: FunctionId) -> Outcome<FunctionStatus> {
        let known = self.model.lock().function(&id).and_then(|function| self.status_of(&id, function));
        if let Some(status) = known {
            return Ok(status);
        }
        // Another gateway may have deployed it a moment ago.
        let (deployed, now) = (Deployed::read(&self.deployment(&id).await?), Instant::now());
        let mut pace = Pace::new(now);
        pace.follow(&deployed, now);
        let function = Function { deployed: Some(deployed), pace: Some(pace), ..Function::default() };
        self.status_of(&id, &function).ok_or(ProviderError::NotFound(id))
    }

    async fn deploy(&self, Definition { id, spec, .. }: Definition) -> Outcome {
        self.create_function(id, spec).await
    }

    async fn update(&self, Definition { id, spec, .. }: Definition) -> Outcome {
        self.update_function(id, spec).await
    }

    async fn delete(&self, id: FunctionId) -> Outcome {
        self.deployment(&id).await?;
        let (namespace, name) = (id.namespace(), id.name());
        let service = self.cluster.get(Kind::Service, namespace, name).await?;
        if service.is_some_and(|service| service["spec"]["selector"][names::FUNCTION] == name) {
            self.cluster.delete(Kind::Service, namespace, name).await?;
        }
        self.cluster.delete(Kind::Deployment, namespace, name).await?;
        tracing::info!("function {id} is deleted");
        self.catch_up(|model| model.deployed(&id).is_none()).await;
        Ok(())
    }

    async fn scale(&self, id: FunctionId, replicas: u32) -> Outcome {
        self.deployment(&id).await?;
        let mut change = json!({});
        Count::by_hand(replicas).write(&mut change);
        let scaled = self.cluster.patch(Kind::Deployment, id.namespace(), id.name(), &change).await?;
        self.catch_up_with(&id, &scaled.ok_or_else(|| ProviderError::NotFound(id.clone()))?).await;
        Ok(())
    }

    async fn logs(&self, id: FunctionId, query: LogQuery) -> Outcome<BoxStream<'static, Vec<LogLine>>> {
        self.deployment(&id).await?;
        logs::read(self, id, query).await
    }

    async fn secret_names(&self, namespace: Namespace) -> Outcome<Vec<String>> {
        self.list_secrets(&namespace).await
    }

    async fn create_secret(&self, id: SecretId, value: Vec<u8>) -> Outcome {
        self.add_secret(id, &value).await
    }

    async fn update_secret(&self, id: SecretId, value: Vec<u8>) -> Outcome {
        self.change_secret(id, Some(&value)).await
    }

    async fn delete_secret(&self, id: SecretId) -> Outcome {
        self.change_secret(id, None).await
    }

    async fn namespaces(&self) -> Outcome<BTreeSet<String>> {
        Ok(self.model.lock().namespaces.clone())
    }

    async fn namespace(&self, name: Namespace) -> Outcome<FunctionNamespace> {
        self.describe_namespace(&name).await
    }

    async fn create_namespace(&self, name: Namespace, namespace: FunctionNamespace) -> Outcome {
        self.add_namespace(name, &namespace).await
    }

    async fn update_namespace(&self, name: Namespace, namespace: FunctionNamespace) -> Outcome {
        self.change_namespace(name, &namespace).await
    }

    async fn delete_namespace(&self, name: Namespace) -> Outcome {
        self.remove_namespace(name).await
    }
}

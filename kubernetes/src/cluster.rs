//! Requests to the API server.

use std::time::Duration;

use futures_util::AsyncBufRead;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, ListParams};
use kube::api::{LogParams, Patch, PatchParams, PostParams};
use kube::core::{Request, Resource};
use kube::{Api, Client, Config};
use qfaas_api::provider::ProviderError;
use serde_json::Value;
use tokio::time::timeout;

use crate::json::Json;

const REQUEST_LIMIT: Duration = Duration::from_secs(15);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const MANAGER: &str = "qfaas";
/// Each conflict means that another writer got through.
const EDIT_ATTEMPTS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Deployment,
    Lease,
    Namespace,
    NetworkPolicy,
    Pod,
    PodMetrics,
    Secret,
    Service,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        let (group, version, plural) = match self {
            Self::Deployment => ("apps", "v1", "deployments"),
            Self::Lease => ("coordination.k8s.io", "v1", "leases"),
            Self::Namespace => ("", "v1", "namespaces"),
            Self::NetworkPolicy => ("networking.k8s.io", "v1", "networkpolicies"),
            Self::Pod => ("", "v1", "pods"),
            Self::PodMetrics => ("metrics.k8s.io", "v1beta1", "pods"),
            Self::Secret => ("", "v1", "secrets"),
            Self::Service => ("", "v1", "services"),
        };
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, &format!("{self:?}")),
            plural,
        )
    }

    /// An empty namespace is all of them.
    fn at(self, namespace: &str) -> Request {
        Request::new(DynamicObject::url_path(&self.resource(), Some(namespace).filter(|it| !it.is_empty())))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("there is no usable configuration for Kubernetes: {0}")]
    Unconfigured(String),
    #[error("the Kubernetes API server gave no answer: {0}")]
    Unreachable(String),
    #[error("Kubernetes refused: {message}")]
    Refused { code: u16, message: String },
}

impl ClusterError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl From<kube::Error> for ClusterError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            // Only the innermost cause tells a refused connection from a bad certificate.
            error => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
                Self::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}

impl From<ClusterError> for ProviderError {
    fn from(error: ClusterError) -> Self {
        match error.code() {
            Some(400 | 413 | 422) => Self::Invalid(error.to_string()),
            Some(401 | 403 | 404) => Self::Internal(error.to_string()),
            _ => Self::Unavailable(format!("{error}. Calls go on to the known replicas. Try again")),
        }
    }
}

pub type Answer<T = Value> = Result<T, ClusterError>;
type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct Cluster(Client);

impl Cluster {
    /// By `KUBECONFIG`, `~/.kube/config` or the pod's service account. It sends nothing yet.
    pub async fn connect() -> Answer<Self> {
        let unconfigured = |error: &dyn std::error::Error| ClusterError::Unconfigured(error.to_string());
        let mut config = Config::infer().await.map_err(|error| unconfigured(&error))?;
        config.connect_timeout = Some(CONNECT_LIMIT);
        Client::try_from(config).map(Self).map_err(|error| unconfigured(&error))
    }

    pub(crate) fn own_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    pub(crate) fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.0.clone(), &kind.resource()),
            _ => Api::namespaced_with(self.0.clone(), namespace, &kind.resource()),
        }
    }

    pub(crate) async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Answer<Option<Value>> {
        unless_missing(self.send(kind.at(namespace).get(name, &GetParams::default())).await)
    }

    pub(crate) async fn list(&self, kind: Kind, namespace: &str, labels: &str) -> Answer<Vec<Value>> {
        let mut list = self.send(kind.at(namespace).list(&ListParams::default().labels(labels))).await?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    /// `None` if there is one of that name.
    pub(crate) async fn create(&self, kind: Kind, object: &Value) -> Answer<Option<Value>> {
        match self.send(kind.at(object.namespace()).create(&post(), object.to_string().into())).await {
            Err(ClusterError::Refused { code: 409, .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Makes the object, or sets the fields that it names.
    pub(crate) async fn apply(&self, kind: Kind, object: &Value) -> Answer {
        let params = PatchParams::apply(MANAGER).force();
        self.send(kind.at(object.namespace()).patch(object.name(), &params, &Patch::Apply(object))).await
    }

    /// `None` if there is no such object. `change` is a merge patch, or as a list a JSON patch.
    pub(crate) async fn patch(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        change: &Value,
    ) -> Answer<Option<Value>> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let mut request = kind.at(namespace).patch(name, &params, &Patch::Merge(change));
        if let (Ok(request), true) = (&mut request, change.is_array()) {
            let json_patch = HeaderValue::from_static("application/json-patch+json");
            request.headers_mut().insert(CONTENT_TYPE, json_patch);
        }
        unless_missing(self.send(request).await)
    }

    /// Reads, changes and writes back, again if another writer came between. `None` if there is no such object.
    pub(crate) async fn edit<E: From<ClusterError>>(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        change: impl Fn(&mut Value) -> Result<(), E>,
    ) -> Result<Option<Value>, E> {
        let mut attempts = 1;
        loop {
            let Some(mut object) = self.get(kind, namespace, name).await? else { return Ok(None) };
            change(&mut object)?;
            match self.send(kind.at(namespace).replace(name, &post(), object.to_string().into())).await {
                Err(ClusterError::Refused { code: 409, .. }) if attempts < EDIT_ATTEMPTS => attempts += 1,
                answer => return Ok(unless_missing(answer)?),
            }
        }
    }

    /// Tells whether it was there.
    pub(crate) async fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Answer<bool> {
        let answer = self.send(kind.at(namespace).delete(name, &DeleteParams::background())).await;
        Ok(unless_missing(answer)?.is_some())
    }

    pub(crate) async fn log(
        &self,
        namespace: &str,
        pod: &str,
        params: &LogParams,
    ) -> Answer<impl AsyncBufRead + use<>> {
        let request = built(Kind::Pod.at(namespace).logs(pod, params))?;
        Ok(timeout(REQUEST_LIMIT, self.0.request_stream(request)).await.map_err(too_late)??)
    }

    async fn send(&self, request: Built) -> Answer {
        Ok(timeout(REQUEST_LIMIT, self.0.request::<Value>(built(request)?)).await.map_err(too_late)??)
    }
}

fn post() -> PostParams {
    PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() }
}

fn built(request: Built) -> Answer<http::Request<Vec<u8>>> {
    request.map_err(|error| ClusterError::Refused { code: 400, message: error.to_string() })
}

fn too_late<E>(_: E) -> ClusterError {
    ClusterError::Unreachable(format!("{REQUEST_LIMIT:?} passed"))
}

fn unless_missing(answer: Answer) -> Answer<Option<Value>> {
    match answer {
        Err(ClusterError::Refused { code: 404, .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

//! What the API asks of a back end.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use qfaas_api::definition::Definition;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::openfaas::{FunctionNamespace, FunctionSpec, FunctionStatus};
use qfaas_api::provider::ProviderError;
use qfaas_api::secret::SecretId;

use super::Machine;

pub type Outcome<T = ()> = Result<T, ProviderError>;

/// Keeps functions, secrets and namespaces. A change that returns `Ok` is stored.
#[async_trait]
pub trait Manager: Send + Sync {
    /// For `/system/info`.
    fn orchestration(&self) -> &'static str;

    /// That of a request which names none.
    fn default_namespace(&self) -> Namespace {
        Namespace::default()
    }

    /// A function from the API, which cannot name source.
    fn define(&self, id: FunctionId, spec: FunctionSpec) -> Definition;

    async fn health(&self) -> Outcome;
    /// What functions can have where they run.
    async fn machine(&self) -> Machine;

    /// `None` is every namespace.
    async fn statuses(&self, namespace: Option<Namespace>) -> Outcome<Vec<FunctionStatus>>;
    async fn status(&self, id: FunctionId) -> Outcome<FunctionStatus>;
    async fn deploy(&self, definition: Definition) -> Outcome;
    async fn update(&self, definition: Definition) -> Outcome;
    async fn delete(&self, id: FunctionId) -> Outcome;
    async fn scale(&self, id: FunctionId, replicas: u32) -> Outcome;
    /// The lines come in batches.
    async fn logs(&self, id: FunctionId, query: LogQuery) -> Outcome<BoxStream<'static, Vec<LogLine>>>;

    async fn secret_names(&self, namespace: Namespace) -> Outcome<Vec<String>>;
    async fn create_secret(&self, id: SecretId, value: Vec<u8>) -> Outcome;
    async fn update_secret(&self, id: SecretId, value: Vec<u8>) -> Outcome;
    async fn delete_secret(&self, id: SecretId) -> Outcome;

    async fn namespaces(&self) -> Outcome<BTreeSet<String>>;
    async fn namespace(&self, name: Namespace) -> Outcome<FunctionNamespace>;
    async fn create_namespace(&self, name: Namespace, namespace: FunctionNamespace) -> Outcome;
    async fn update_namespace(&self, name: Namespace, namespace: FunctionNamespace) -> Outcome;
    async fn delete_namespace(&self, name: Namespace) -> Outcome;
}

#[derive(Clone, Debug)]
pub struct LogQuery {
    pub since: Option<Timestamp>,
    /// The most lines from the past.
    pub tail: Option<usize>,
    pub follow: bool,
    pub instance: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    pub instance: String,
    pub time: Timestamp,
    pub text: String,
}

//! The faas-provider API. Whoever serves these routes puts authentication in front of them.

pub(crate) mod deployment;
mod functions;
pub(crate) mod input;
mod logs;
mod machine;
mod manager;
mod namespaces;
mod secrets;
mod warnings;

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use qfaas_api::json::BadInput;
use qfaas_api::openfaas::{ProviderInfo, VersionInfo};
use qfaas_api::provider::ProviderError;
use qfaas_transport::platform_error_text;
use serde_json::{Value, json};

pub use self::machine::{Handler, Level, Machine};
pub use self::manager::{LogLine, LogQuery, Manager, Outcome};

type Provider = State<Arc<dyn Manager>>;

/// Serves `/system/*` and `/healthz`. It has no fallback, so it can be merged with other routes.
pub fn routes(provider: Arc<impl Manager + 'static>) -> Router {
    let provider: Arc<dyn Manager> = provider;
    let functions =
        get(functions::list).post(functions::deploy).put(functions::update).delete(functions::delete);
    let secrets = get(secrets::list).post(secrets::create).put(secrets::update).delete(secrets::delete);
    let namespace = get(namespaces::describe).put(namespaces::update).delete(namespaces::delete);
    Router::new()
        .route("/system/functions", functions)
        .route("/system/function/{name}", get(functions::status))
        .route("/system/scale-function/{name}", post(functions::scale))
        .route("/system/secrets", secrets)
        .route("/system/namespaces", get(namespaces::list))
        .route("/system/namespace/", post(namespaces::create))
        .route("/system/namespace/{name}", namespace)
        .route("/system/logs", get(logs::stream))
        .route("/system/info", get(info))
        .route("/system/machine", get(machine::describe))
        .route("/system/telemetry", get(telemetry))
        .route("/healthz", get(health))
        .with_state(provider)
}

async fn info(State(provider): Provider) -> Json<ProviderInfo> {
    let version = VersionInfo::of_this_build();
    Json(ProviderInfo {
        provider: "qfaas".to_owned(),
        orchestration: provider.orchestration().to_owned(),
        version,
    })
}

/// Totals over all namespaces. They are sent to nobody but the caller.
async fn telemetry(State(provider): Provider) -> Result<Json<Value>, Problem> {
    let (functions, namespaces) = (provider.statuses(None).await?, provider.namespaces().await?);
    Ok(Json(json!({
        "namespaces": namespaces.len(),
        "functions": functions.len(),
        "functionsWithProblems": functions.iter().filter(|status| status.problem.is_some()).count(),
        "replicas": functions.iter().map(|status| status.replicas).fold(0, u64::saturating_add),
        "availableReplicas": functions.iter().map(|status| status.available_replicas).sum::<u64>(),
    })))
}

async fn health(State(provider): Provider) -> Result<&'static str, Problem> {
    Ok(provider.health().await.map(|()| "OK")?)
}

pub(crate) struct Problem {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Problem {
    fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string() }
    }

    fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", message)
    }
}

impl From<BadInput> for Problem {
    fn from(error: BadInput) -> Self {
        Self::invalid(error)
    }
}

impl From<ProviderError> for Problem {
    fn from(error: ProviderError) -> Self {
        let (status, code) = match error {
            ProviderError::Invalid(_) => return Self::invalid(error),
            ProviderError::NotFound(_) => (StatusCode::NOT_FOUND, "function-not-found"),
            ProviderError::Exists(_) => (StatusCode::CONFLICT, "function-exists"),
            ProviderError::SecretNotFound(_) => (StatusCode::NOT_FOUND, "secret-not-found"),
            ProviderError::SecretExists(_) => (StatusCode::CONFLICT, "secret-exists"),
            ProviderError::NamespaceNotFound(_) => (StatusCode::NOT_FOUND, "namespace-not-found"),
            ProviderError::NamespaceExists(_) => (StatusCode::CONFLICT, "namespace-exists"),
            ProviderError::NamespaceInUse(..) => (StatusCode::CONFLICT, "namespace-in-use"),
            ProviderError::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "provider-unavailable"),
            ProviderError::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "provider-failed"),
        };
        Self::new(status, code, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        platform_error_text(self.status, self.code, self.message).into_response()
    }
}

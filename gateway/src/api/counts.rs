//! Puts `invocationCount` into statuses. Calls go around the provider, so only the gateway knows it.
//! In front of a stock provider, the same goes for `scaling`.

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::response::Response;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH};
use http::{Method, StatusCode};
use qfaas_api::function::FunctionId;
use qfaas_api::provider::Provider;
use serde_json::Value;

use super::problem;
use super::provider::{Failure, MAX_ANSWER_BYTES, ProviderApi};
use crate::metrics::Metrics;

const FIELD: &str = "invocationCount";

#[derive(Clone)]
pub(crate) struct Known {
    pub metrics: Arc<Metrics>,
    pub provider: Arc<dyn Provider>,
}

pub(super) async fn relay(
    known: Known,
    State(provider): State<ProviderApi>,
    mut request: Request,
) -> Response {
    let is_read = request.method() == Method::GET;
    request.headers_mut().remove(ACCEPT_ENCODING);
    let response = provider.relay(request).await;
    if !is_read || response.status() != StatusCode::OK {
        return response;
    }
    with_counts(&known, response)
        .await
        .unwrap_or_else(|failure| problem(StatusCode::BAD_GATEWAY, "provider-failed", failure))
}

/// The JSON is not read into types, so that what another provider adds is kept.
async fn with_counts(known: &Known, response: Response) -> Result<Response, Failure> {
    let (mut head, body) = response.into_parts();
    let body = to_bytes(body, MAX_ANSWER_BYTES).await.map_err(Failure::unusable)?;
    let mut answer: Value = serde_json::from_slice(&body).map_err(Failure::unusable)?;
    match &mut answer {
        Value::Array(statuses) => statuses.iter_mut().for_each(|status| count(known, status)),
        // Go's empty list.
        Value::Null => answer = Value::Array(Vec::new()),
        status => count(known, status),
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, answer.to_string().into()))
}

fn count(known: &Known, status: &mut Value) {
    let id = FunctionId::new(status["name"].as_str().unwrap_or_default(), status["namespace"].as_str());
    let Some(fields) = status.as_object_mut() else { return };
    if let Some(scaling) = id.as_ref().ok().and_then(|id| known.provider.scaling(id)) {
        fields.insert("scaling".to_owned(), serde_json::json!(scaling));
    }
    match id.map_or(0, |id| known.metrics.invocations(&id)) {
        0 => fields.remove(FIELD),
        calls => fields.insert(FIELD.to_owned(), calls.into()),
    };
}

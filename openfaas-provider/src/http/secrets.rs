//! Secrets. Values come in here, and no route gives them out.

use axum::Json;
use axum::extract::State;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use qfaas_api::json::{BadInput, Object};
use qfaas_api::secret::{MAX_SECRET_BYTES, SecretId};
use serde_json::{Value, json};

use super::input::{JsonBody, Query};
use super::{Problem, Provider};

pub(super) async fn list(State(provider): Provider, query: Query) -> Result<Json<Vec<Value>>, Problem> {
    let namespace = query.namespace(None)?;
    let scope = namespace.clone();
    let names = provider.secret_names(scope).await?;
    Ok(Json(names.into_iter().map(|name| json!({"name": name, "namespace": namespace})).collect()))
}

pub(super) async fn create(
    State(provider): Provider,
    query: Query,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let (id, value) = (id(&mut body, &query)?, value(&mut body)?);
    provider.create_secret(id, value).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn update(
    State(provider): Provider,
    query: Query,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let (id, value) = (id(&mut body, &query)?, value(&mut body)?);
    provider.update_secret(id, value).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn delete(
    State(provider): Provider,
    query: Query,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let id = id(&mut body, &query)?;
    provider.delete_secret(id).await?;
    Ok(StatusCode::ACCEPTED)
}

fn id(body: &mut Object, query: &Query) -> Result<SecretId, BadInput> {
    let namespace = query.namespace(body.text("namespace")?.as_deref())?;
    SecretId::new(&body.required_text("name")?, namespace).map_err(|error| body.refuse("name", error))
}

/// Go leaves an empty value out, so neither field is required.
fn value(body: &mut Object) -> Result<Vec<u8>, Problem> {
    let text = body.text("value")?.unwrap_or_default();
    // Like Go's decoder, this takes the lines that the base64 command writes.
    let raw = STANDARD.decode(body.text("rawValue")?.unwrap_or_default().replace(['\r', '\n'], ""));
    let raw = raw.map_err(|_| body.refuse("rawValue", "it must be base64, with its padding"))?;
    let (field, value) = if raw.is_empty() { ("value", text.into_bytes()) } else { ("rawValue", raw) };
    if value.len() > MAX_SECRET_BYTES {
        let cause = body.refuse(field, format_args!("a secret holds at most {MAX_SECRET_BYTES} bytes"));
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body-too-large", cause));
    }
    Ok(value)
}

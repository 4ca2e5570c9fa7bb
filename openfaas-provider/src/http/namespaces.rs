//! Namespaces.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use qfaas_api::function::Namespace;
use qfaas_api::json::{BadInput, Object};
use qfaas_api::openfaas::FunctionNamespace;

use super::input::{JsonBody, PathName};
use super::{Problem, Provider};

pub(super) async fn list(State(provider): Provider) -> Result<Json<BTreeSet<String>>, Problem> {
    Ok(Json(provider.namespaces().await?))
}

pub(super) async fn describe(
    State(provider): Provider,
    PathName(name): PathName,
) -> Result<Json<FunctionNamespace>, Problem> {
    let name = checked(&name)?;
    Ok(Json(provider.namespace(name).await?))
}

pub(super) async fn create(
    State(provider): Provider,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let name = checked(&body.required_text("name")?)?;
    let namespace = read(&name, body)?;
    provider.create_namespace(name, namespace).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn update(
    State(provider): Provider,
    PathName(name): PathName,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let name = checked(&name)?;
    if body.text("name")?.is_some_and(|other| other != name.as_str()) {
        return Err(body.refuse("name", format_args!("the path names another namespace, {name}")).into());
    }
    let namespace = read(&name, body)?;
    provider.update_namespace(name, namespace).await?;
    Ok(StatusCode::ACCEPTED)
}

/// faas-cli sends a body, which says nothing that the path does not.
pub(super) async fn delete(
    State(provider): Provider,
    PathName(name): PathName,
) -> Result<StatusCode, Problem> {
    let name = checked(&name)?;
    provider.delete_namespace(name).await?;
    Ok(StatusCode::ACCEPTED)
}

fn checked(name: &str) -> Result<Namespace, BadInput> {
    Namespace::new(name).map_err(|error| BadInput::new("name", error))
}

fn read(name: &Namespace, mut body: Object) -> Result<FunctionNamespace, BadInput> {
    let (labels, annotations) = (body.text_map("labels")?, body.text_map("annotations")?);
    Ok(FunctionNamespace { name: name.to_string(), labels, annotations })
}

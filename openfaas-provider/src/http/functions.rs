//! Functions: list, status, deploy, update, scale and delete.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use qfaas_api::command;
use qfaas_api::definition::Definition;
use qfaas_api::json::{BadInput, Object};
use qfaas_api::openfaas::FunctionStatus;

use super::input::{JsonBody, PathName, Query};
use super::warnings::Warnings;
use super::{Manager, Problem, Provider, deployment};

pub(super) async fn list(
    State(provider): Provider,
    query: Query,
) -> Result<Json<Vec<FunctionStatus>>, Problem> {
    let namespace = query.namespace(None)?;
    Ok(Json(provider.statuses(Some(namespace)).await?))
}

pub(super) async fn status(
    State(provider): Provider,
    PathName(name): PathName,
    query: Query,
) -> Result<Json<FunctionStatus>, Problem> {
    let id = query.function("name", &name, None)?;
    Ok(Json(provider.status(id).await?))
}

pub(super) async fn deploy(
    State(provider): Provider,
    query: Query,
    JsonBody(body): JsonBody,
) -> Result<Response, Problem> {
    let definition = define(&*provider, body, &query)?;
    let warnings = Warnings::of(&definition);
    provider.deploy(definition).await?;
    Ok(warnings.accepted())
}

pub(super) async fn update(
    State(provider): Provider,
    query: Query,
    JsonBody(body): JsonBody,
) -> Result<Response, Problem> {
    let definition = define(&*provider, body, &query)?;
    let warnings = Warnings::of(&definition);
    provider.update(definition).await?;
    Ok(warnings.accepted())
}

pub(super) async fn delete(
    State(provider): Provider,
    query: Query,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let (name, namespace) = (body.required_text("functionName")?, body.text("namespace")?);
    let id = query.function("functionName", &name, namespace.as_deref())?;
    provider.delete(id).await?;
    Ok(StatusCode::ACCEPTED)
}

pub(super) async fn scale(
    State(provider): Provider,
    PathName(name): PathName,
    query: Query,
    JsonBody(mut body): JsonBody,
) -> Result<StatusCode, Problem> {
    let id = query.function("name", &name, body.text("namespace")?.as_deref())?;
    if body.text("serviceName")?.is_some_and(|other| other != id.name() && other != id.to_string()) {
        return Err(body.refuse("serviceName", format_args!("the path names another function, {id}")).into());
    }
    let replicas = body.count("replicas")?.ok_or_else(|| body.refuse("replicas", "it is required"))?;
    provider.scale(id, replicas).await?;
    Ok(StatusCode::ACCEPTED)
}

fn define(provider: &dyn Manager, body: Object, query: &Query) -> Result<Definition, BadInput> {
    let (id, spec) = deployment::read(body, query)?;
    let definition = provider.define(id, spec);
    // An image may have a watchdog that knows no quotes.
    if definition.image().is_none() && definition.command().is_some_and(|text| command::split(text).is_none())
    {
        return Err(BadInput::new("envProcess", "the command has a quote that is never closed"));
    }
    Ok(definition)
}

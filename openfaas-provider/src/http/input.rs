//! The parts of a request: its JSON body, its query, and the name in its path.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use http::StatusCode;
use http::request::Parts;
use http_body_util::LengthLimitError;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::json::{BadInput, MAX_BODY_BYTES, Object};

use super::{Manager, Problem};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// OpenFaaS's clients may send no `Content-Type`, so none is asked for.
pub(super) struct JsonBody(pub Object);

impl<S: Sync> FromRequest<S> for JsonBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES))
            .await
        {
            Ok(Ok(body)) => Ok(Self(Object::parse(&body)?)),
            Ok(Err(error)) if error.source().is_some_and(|cause| cause.is::<LengthLimitError>()) => {
                let message = format_args!("the body passes the API's limit of {MAX_BODY_BYTES} bytes");
                Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "body-too-large", message))
            }
            Ok(Err(error)) => Err(Problem::new(
                StatusCode::BAD_REQUEST,
                "request-body",
                format_args!("the body broke off: {error}"),
            )),
            Err(_) => {
                let message = format_args!("the body did not arrive within {BODY_TIMEOUT:?}");
                Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "request-body", message))
            }
        }
    }
}

/// The last segment of the path.
pub(super) struct PathName(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathName {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = extract::Path::from_request_parts(head, state).await;
        path.map(|path| Self(path.0)).map_err(|_| BadInput::new("name", "the path is not UTF-8").into())
    }
}

/// Of a repeated key the last counts, and an empty value is absent.
#[derive(Default)]
pub(crate) struct Query {
    values: HashMap<String, String>,
    default_namespace: Namespace,
}

impl FromRequestParts<Arc<dyn Manager>> for Query {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, provider: &Arc<dyn Manager>) -> Result<Self, Problem> {
        let values = extract::Query::try_from_uri(&head.uri).map_err(Problem::invalid)?.0;
        Ok(Self { values, default_namespace: provider.default_namespace() })
    }
}

impl Query {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Clients put it in the query, in the body, or in both.
    pub fn namespace(&self, in_body: Option<&str>) -> Result<Namespace, BadInput> {
        let name = agreed(self.get("namespace"), in_body)?;
        name.map_or(Ok(self.default_namespace.clone()), Namespace::new)
            .map_err(|error| BadInput::new("namespace", error))
    }

    /// The function that `field` calls `name` or `name.namespace`.
    pub fn function(&self, field: &str, name: &str, namespace: Option<&str>) -> Result<FunctionId, BadInput> {
        let (name, suffix) =
            name.rsplit_once('.').map_or((name, None), |(name, suffix)| (name, Some(suffix)));
        suffix.map(Namespace::new).transpose().map_err(|error| BadInput::new(field, error))?;
        let namespace = self.namespace(agreed(namespace, suffix)?)?;
        FunctionId::new(name, Some(namespace.as_str())).map_err(|error| BadInput::new(field, error))
    }
}

/// To choose between two might change the wrong function.
fn agreed<'a>(one: Option<&'a str>, other: Option<&'a str>) -> Result<Option<&'a str>, BadInput> {
    match (one, other) {
        (Some(one), Some(other)) if one != other => {
            Err(BadInput::new("namespace", format_args!("it is given both as {one:?} and as {other:?}")))
        }
        _ => Ok(one.or(other)),
    }
}

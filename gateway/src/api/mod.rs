//! Everything but calls. The gateway guards `/system/*` and hands it to the provider's API, adding
//! only what a provider cannot know.

mod alert;
mod counts;
pub(crate) mod guard;
mod info;
mod provider;

use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{any, get, post};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{Response, StatusCode, request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use qfaas_api::json::MAX_BODY_BYTES;
use qfaas_transport::{Body, headers, platform_error, platform_error_text};
use tokio_util::sync::CancellationToken;
use tower_service::Service;

pub(crate) use self::counts::Known;
pub use self::guard::{BasicAuth, Guard};
pub(crate) use self::provider::ProviderApi;
use crate::asynchronous::callback;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Api {
    guard: Guard,
    routes: axum::Router,
}

impl Api {
    pub fn new(provider: axum::Router, guard: Guard, known: Known, closing: CancellationToken) -> Self {
        let counted = any(move |provider, request| counts::relay(known, provider, request));
        let routes = axum::Router::new()
            .route("/healthz", get(relay))
            .route("/system/alert", post(alert::receive))
            .route("/system/function/{name}", counted.clone())
            .route("/system/functions", counted)
            .route("/system/info", get(info::describe))
            .route("/system/logs", any(move |provider, request| relay_until(closing, provider, request)))
            .route("/system/{*rest}", any(relay))
            .with_state(ProviderApi::new(provider));
        Self { guard, routes }
    }

    /// For the port of `qfaas provider`, which adds nothing to the provider's routes.
    pub fn of_provider(provider: axum::Router, guard: Guard, closing: CancellationToken) -> Self {
        let routes = axum::Router::new()
            .route("/system/logs", any(move |provider, request| relay_until(closing, provider, request)))
            .fallback(relay)
            .with_state(ProviderApi::new(provider));
        Self { guard, routes }
    }

    pub fn with(self, more: axum::Router) -> Self {
        Self { routes: more.merge(self.routes), ..self }
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    pub async fn serve(&self, head: request::Parts, body: Body) -> Response<Body> {
        if let Some(refusal) = callback::turn_away(&head.headers) {
            return refusal;
        }
        if let Some(refusal) = self.guard.refusal(&head.uri, &head.headers) {
            return refusal.map(Body::from);
        }
        self.serve_trusted(head, body).await
    }

    /// For a request that the guard or the dashboard's login has let in.
    pub async fn serve_trusted(&self, head: request::Parts, body: Body) -> Response<Body> {
        // axum needs bodies that can change threads, so they are read whole, but only behind the guard.
        let body = match is_guarded(head.uri.path()) {
            true => match read(body, MAX_BODY_BYTES).await {
                Ok(body) => body,
                Err(response) => return (*response).map(Body::from),
            },
            false => Bytes::new(),
        };
        let Ok(response) =
            self.routes.clone().call(Request::from_parts(head, axum::body::Body::from(body))).await;
        explained(response)
    }
}

fn is_guarded(path: &str) -> bool {
    path.starts_with("/system/") || path.starts_with(qfaas_api::watch::PREFIX)
}

async fn relay(State(provider): State<ProviderApi>, request: Request) -> axum::response::Response {
    provider.relay(request).await
}

/// A log that is followed never ends, and would hold up the gateway's stop.
async fn relay_until(
    closing: CancellationToken,
    provider: State<ProviderApi>,
    request: Request,
) -> axum::response::Response {
    let until_closing =
        |body: axum::body::Body| body.into_data_stream().take_until(closing.cancelled_owned());
    relay(provider, request).await.map(|body| axum::body::Body::from_stream(until_closing(body)))
}

pub(crate) async fn read(body: Body, limit: usize) -> Result<Bytes, Box<Response<String>>> {
    let reading = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect());
    let (status, code, cause) = match reading.await {
        Ok(Ok(body)) => return Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => (
            StatusCode::PAYLOAD_TOO_LARGE,
            "body-too-large",
            format!("passes the API's limit of {limit} bytes"),
        ),
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, "request-body", format!("broke off: {error}")),
        Err(_) => {
            (StatusCode::REQUEST_TIMEOUT, "request-body", format!("did not arrive within {BODY_TIMEOUT:?}"))
        }
    };
    Err(Box::new(platform_error_text(status, code, format_args!("The body {cause}."))))
}

/// Gives words to the empty answers of a router that found no route.
fn explained(response: axum::response::Response) -> Response<Body> {
    let is_bare = !response.headers().contains_key(headers::ERROR)
        && !response.headers().contains_key(http::header::CONTENT_TYPE);
    match (response.status(), response.headers().get(http::header::ALLOW)) {
        (StatusCode::NOT_FOUND, _) if is_bare => no_such_route(),
        (status @ StatusCode::METHOD_NOT_ALLOWED, Some(allowed)) if is_bare => {
            let message = format_args!("This route takes only {}.", allowed.to_str().unwrap_or_default());
            let mut answer = platform_error(status, "bad-request", message);
            answer.headers_mut().insert(http::header::ALLOW, allowed.clone());
            answer
        }
        _ => response.map(Body::boxed),
    }
}

pub(crate) fn no_such_route() -> Response<Body> {
    let message = "There is no such route. Functions are at /function/NAME.";
    platform_error(StatusCode::NOT_FOUND, "no-such-route", message)
}

pub(crate) fn bad_request(cause: impl std::fmt::Display) -> axum::response::Response {
    problem(StatusCode::BAD_REQUEST, "bad-request", format_args!("The query is not valid: {cause}."))
}

/// For an answer that takes a while to make, which the calls on this thread must not wait for.
pub(crate) async fn off_thread(
    answer: impl FnOnce() -> axum::response::Response + Send + 'static,
) -> axum::response::Response {
    let stopping = |_| problem(StatusCode::SERVICE_UNAVAILABLE, "rejected", "The gateway is stopping.");
    tokio::task::spawn_blocking(answer).await.unwrap_or_else(stopping)
}

pub(crate) fn problem(
    status: StatusCode,
    code: &'static str,
    message: impl std::fmt::Display,
) -> axum::response::Response {
    platform_error_text(status, code, message).into_response()
}

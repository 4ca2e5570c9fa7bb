//! The provider's API, as the gateway uses it: in this process, or across a network.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use tower_service::Service;

/// For the requests that the gateway makes itself.
const TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(crate) struct ProviderApi(axum::Router);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the provider answered {0}: {1}")]
    Refused(StatusCode, String),
    #[error("the provider's answer is not usable: {0}")]
    Unusable(String),
}

impl ProviderApi {
    pub fn new(routes: axum::Router) -> Self {
        Self(routes)
    }

    pub async fn relay(&self, mut request: Request) -> Response {
        // The provider's router would add its path parameters to those of the gateway's.
        request.extensions_mut().clear();
        let Ok(response) = self.0.clone().call(request).await;
        response
    }

    /// The body of a 2xx answer.
    pub async fn ask(&self, method: Method, target: &str, json: String) -> Result<Bytes, Failure> {
        let request = Request::builder().method(method).uri(target).header(CONTENT_TYPE, "application/json");
        let request = request.body(Body::from(json)).map_err(Failure::unusable)?;
        let exchange = async {
            let (head, body) = self.relay(request).await.into_parts();
            let body = to_bytes(body, MAX_ANSWER_BYTES).await.map_err(Failure::unusable)?;
            if !head.status.is_success() {
                return Err(Failure::Refused(head.status, String::from_utf8_lossy(&body).trim().to_owned()));
            }
            Ok(body)
        };
        let late = |_| Failure::Unusable(format!("it took more than {TIMEOUT:?}"));
        tokio::time::timeout(TIMEOUT, exchange).await.map_err(late)?
    }

    /// Of a 2xx answer.
    pub async fn headers_of(&self, target: &str) -> Option<http::HeaderMap> {
        let asking = self.relay(Request::get(target).body(Body::empty()).ok()?);
        let (head, _) = tokio::time::timeout(TIMEOUT, asking).await.ok()?.into_parts();
        head.status.is_success().then_some(head.headers)
    }

    pub async fn get<T: serde::de::DeserializeOwned>(&self, target: &str) -> Result<T, Failure> {
        serde_json::from_slice(&self.ask(Method::GET, target, String::new()).await?)
            .map_err(Failure::unusable)
    }
}

impl Failure {
    pub fn unusable(cause: impl ToString) -> Self {
        Self::Unusable(cause.to_string())
    }
}

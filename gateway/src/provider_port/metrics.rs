//! The metrics of OpenFaaS's provider library: requests to the API, and their times.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode, request};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder};
use qfaas_api::watch::PROVIDER_HEADER;
use qfaas_transport::Body;

const LABELS: &[&str] = &["code", "method", "path"];

/// Labels take only these values, so that no caller can make up series.
const METHODS: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::DELETE, Method::HEAD];
const PATHS: [&str; 8] = [
    "/system/functions",
    "/system/function",
    "/system/scale-function",
    "/system/info",
    "/system/secrets",
    "/system/logs",
    "/system/namespaces",
    "/system/namespace",
];

pub(crate) struct ApiMetrics {
    registry: Registry,
    requests: IntCounterVec,
    seconds: HistogramVec,
}

impl ApiMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let requests = Opts::new("provider_http_requests_total", "Requests to the API.");
        let seconds =
            HistogramOpts::new("provider_http_request_duration_seconds", "Time to the answer's head.");
        let (requests, seconds) =
            (IntCounterVec::new(requests, LABELS)?, HistogramVec::new(seconds, LABELS)?);
        let registry = Registry::new();
        registry.register(Box::new(requests.clone()))?;
        registry.register(Box::new(seconds.clone()))?;
        Ok(Self { registry, requests, seconds })
    }

    /// Serves any request, and counts those of the API. The answer to a probe says who this is.
    pub async fn around(
        &self,
        head: request::Parts,
        serve: impl AsyncFnOnce(request::Parts) -> http::Response<Body>,
    ) -> http::Response<Body> {
        let is_under = |route: &&str| {
            head.uri.path().strip_prefix(*route).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let (path, is_probe) = (PATHS.into_iter().find(is_under), head.uri.path() == "/healthz");
        let (method, start) = (head.method.clone(), Instant::now());
        let mut response = serve(head).await;
        if is_probe {
            response
                .headers_mut()
                .insert(PROVIDER_HEADER, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
        }
        if let Some(path) = path {
            let status = response.status();
            let labels =
                [status.as_str(), if METHODS.contains(&method) { method.as_str() } else { "other" }, path];
            self.requests.with_label_values(&labels).inc();
            self.seconds.with_label_values(&labels).observe(start.elapsed().as_secs_f64());
        }
        response
    }
}

pub(super) async fn scrape(State(metrics): State<Arc<ApiMetrics>>) -> Response {
    match TextEncoder::new().encode_to_string(&metrics.registry.gather()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

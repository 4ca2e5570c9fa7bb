//! The metrics port: `/metrics` and `/healthz`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use qfaas_transport::{Body, BoxError, platform_error, socket};
use tokio::net::TcpListener;

use crate::scale;
use crate::thread::Shared;

/// Longer than the usual time between two scrapes, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let (stream, _) = socket::accept(&listener).await;
        let shared = Arc::clone(&shared);
        let service = hyper::service::service_fn(move |request| answer(Arc::clone(&shared), request));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        tokio::task::spawn_local(builder.serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    Ok(match request.uri().path() {
        "/healthz" if reads => Response::new(String::from("OK").into()),
        "/metrics" if reads => scrape(&shared).await.unwrap_or_else(|error| {
            let message = format_args!("The metrics cannot be written: {error}.");
            platform_error(StatusCode::INTERNAL_SERVER_ERROR, "metrics-failed", message)
        }),
        _ => {
            let message = "This port answers GET /metrics and GET /healthz.";
            platform_error(StatusCode::NOT_FOUND, "no-such-route", message)
        }
    })
}

async fn scrape(shared: &Shared) -> Result<Response<Body>, BoxError> {
    let (directory, usage) = (Arc::clone(&shared.directory), scale::metrics::usage(&*shared.provider).await);
    let write = move || directory.metrics.text(scale::metrics::gather(&directory, &usage)?);
    // With many functions this takes milliseconds, which the calls on this thread must not wait for.
    let text = tokio::task::spawn_blocking(write).await??;
    let mut response = Response::new(text.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
    Ok(response)
}

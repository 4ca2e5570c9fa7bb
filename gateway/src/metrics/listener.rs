//! The metrics port: `/metrics` and `/healthz`.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use qfaas_transport::{Body, BoxError, platform_error};
use tokio::net::TcpListener;

use crate::public::side_port;
use crate::scale;
use crate::thread::Shared;

/// Longer than the usual time between two scrapes, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let room = side_port::room("connections to the metrics port");
    loop {
        let (stream, _, seat) = room.accept(&listener).await;
        let (ending, shared) = (shared.ending.clone(), Arc::clone(&shared));
        let respond = async move |request| answer(&shared, request).await;
        tokio::task::spawn_local(side_port::converse(stream, Rc::new(seat), IDLE_TIMEOUT, ending, respond));
    }
}

async fn answer(shared: &Shared, request: Request<Body>) -> Response<Body> {
    let reads = matches!(*request.method(), Method::GET | Method::HEAD);
    match request.uri().path() {
        "/healthz" if reads => Response::new(String::from("OK").into()),
        "/metrics" if reads => scrape(shared).await.unwrap_or_else(|error| {
            let message = format_args!("The metrics cannot be written: {error}.");
            platform_error(StatusCode::INTERNAL_SERVER_ERROR, "metrics-failed", message)
        }),
        _ => {
            let message = "This port answers GET /metrics and GET /healthz.";
            platform_error(StatusCode::NOT_FOUND, "no-such-route", message)
        }
    }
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

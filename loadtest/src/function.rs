//! The native function of the benchmarks: an HTTP server that costs as little as one can. It
//! answers with the request's body, after sending it down the rest of its chain.

use std::env;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use qfaas_transport::{Body, BoxError, Http1Pool, Http1Target};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use crate::{route, size};

/// Names the function to call. The last of a chain has none.
pub(crate) const NEXT_VARIABLE: &str = "CHAIN_NEXT";

const KEEPALIVE: Duration = Duration::from_secs(3600);

struct Next {
    handler: Http1Pool,
    target: Uri,
}

/// Serves on `QFAAS_LISTEN_SOCKET`, or else on the loopback port in `PORT`, until it is killed.
pub fn serve() -> anyhow::Result<()> {
    crate::block_on(async {
        let next = env::var(NEXT_VARIABLE).ok().map(|name| Next::new(&name)).transpose()?.map(Rc::new);
        if let Some(path) = env::var_os("QFAAS_LISTEN_SOCKET") {
            let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {path:?}"))?;
            loop {
                spawn_connection(listener.accept().await?.0, next.clone());
            }
        }
        let port =
            env::var("PORT").ok().and_then(|port| port.parse().ok()).context("PORT must hold a port")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
        loop {
            let (stream, _) = listener.accept().await?;
            if stream.set_nodelay(true).is_ok() {
                spawn_connection(stream, next.clone());
            }
        }
    })
}

fn spawn_connection(stream: impl AsyncRead + AsyncWrite + Unpin + 'static, next: Option<Rc<Next>>) {
    let service = service_fn(move |request| {
        let next = next.clone();
        async move {
            Ok::<_, BoxError>(answer(request, next.as_deref()).await.unwrap_or_else(|error| {
                let mut response = Response::new(Full::from(format!("{error:#}")));
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                response
            }))
        }
    });
    tokio::task::spawn_local(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
}

async fn answer(request: Request<Incoming>, next: Option<&Next>) -> anyhow::Result<Response<Full<Bytes>>> {
    if request.method() == Method::GET {
        return Ok(Response::new(Full::from("ok\n")));
    }
    let body = whole(request.into_body().into()).await?;
    match next {
        Some(next) => next.call(body).await.with_context(|| format!("calling {}", next.target)),
        None => Ok(Response::new(Full::new(body))),
    }
}

impl Next {
    fn new(name: &str) -> anyhow::Result<Self> {
        let socket =
            env::var_os("QFAAS_SOCKET").context("QFAAS_SOCKET is not set: run this under qfaas-handler")?;
        let handler = Http1Pool::new(Http1Target::Unix(socket.into()), KEEPALIVE);
        Ok(Self { handler, target: format!("/function/{name}").parse()? })
    }

    async fn call(&self, body: Bytes) -> anyhow::Result<Response<Full<Bytes>>> {
        let request = Request::post(self.target.clone()).header(HOST, HeaderValue::from_static("gateway"));
        let answer = self.handler.send(request.body(Body::from(body))?).await;
        let (head, body) = answer.map_err(|error| anyhow!("{error}"))?.into_parts();
        let body = whole(body).await?;
        ensure!(head.status.is_success(), "{}: {}", head.status, String::from_utf8_lossy(&body));
        Ok(Response::builder()
            .header(route::HEADER, route::of_outgoing_call(&head.headers))
            .body(Full::new(body))?)
    }
}

async fn whole(body: Body) -> anyhow::Result<Bytes> {
    let collected = Limited::new(body, size::MAX_BYTES).collect().await;
    Ok(collected.map_err(anyhow::Error::from_boxed)?.to_bytes())
}

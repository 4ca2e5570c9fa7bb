//! Passing calls from HTTP/1.1 clients on this machine to a gateway: the part that a handler and
//! `qfaas proxy` share.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONNECTION, EXPECT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{UnixListener, UnixStream};

use crate::socket::framing;
use crate::{Body, BoxError, Reply, headers, platform_error};

const PAUSE_WHEN_EXHAUSTED: Duration = Duration::from_millis(100);

/// The way from here to the gateway.
pub trait Uplink: 'static {
    /// The request has no hop-by-hop headers. `Err` is an answer made on this side.
    fn send(&self, request: Request<Body>) -> impl Future<Output = Result<Reply, Box<Response<Body>>>>;

    /// Once it resolves, each connection closes after the call that it is serving.
    fn stopping(&self) -> impl Future<Output = ()> {
        std::future::pending()
    }
}

/// Waits out a shortage of descriptors.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!("can't take an outgoing call: {error}"),
        }
        tokio::time::sleep(PAUSE_WHEN_EXHAUSTED).await;
    }
}

/// Serves one client until it leaves. An error is the client's own to see, on its end.
pub async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, uplink: Rc<impl Uplink>) {
    let (stream, heads) = framing::watch(stream);
    let service = service_fn(|request| relay(Rc::clone(&uplink), &heads, request));
    let mut connection =
        pin!(http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = uplink.stopping() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn relay(
    uplink: Rc<impl Uplink>,
    heads: &framing::Heads,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    if let Some(refusal) = heads.refusal(request.headers_mut()) {
        return Ok(refusal);
    }
    let started = Instant::now();
    let (mut head, body) = request.into_parts();
    let (body, uploaded) = Upload::watch(body);
    let has_path = head.uri.path().starts_with('/');
    headers::to_origin_form(&mut head);
    headers::strip_hop_by_hop(&mut head.headers);
    head.headers.remove(EXPECT);
    head.headers.remove(crate::upgrade::MARK);
    let sent = if has_path {
        uplink.send(Request::from_parts(head, body)).await
    } else {
        Err(platform_error(StatusCode::BAD_REQUEST, "bad-request", "Call /function/NAME here.").into())
    };
    let mut response = match sent {
        Ok(Reply { mut response, via }) => {
            headers::strip_hop_by_hop(response.headers_mut());
            headers::add_timing(response.headers_mut(), "to-gateway", started.elapsed(), Some(via.as_str()));
            response
        }
        Err(response) => *response,
    };
    // hyper closes a connection whose request was not read to the end. Unannounced, that could cut
    // the client's next call, and nobody could tell whether it had run.
    if uploaded.is_some_and(|uploaded| !uploaded.get()) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// A request body that tells when it has been read to its end.
struct Upload {
    body: Body,
    complete: Rc<Cell<bool>>,
}

impl Upload {
    fn watch(body: Incoming) -> (Body, Option<Rc<Cell<bool>>>) {
        if body.is_end_stream() {
            return (Body::empty(), None);
        }
        let complete = Rc::new(Cell::new(false));
        (Body::boxed(Self { body: body.into(), complete: complete.clone() }), Some(complete))
    }
}

impl HttpBody for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.complete.set(frame.is_none() || self.body.is_end_stream());
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

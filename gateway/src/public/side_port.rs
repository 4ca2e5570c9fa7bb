//! The HTTP/1.1 ports that carry no calls: the dashboard's, and that of the metrics.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use qfaas_transport::Body;
use qfaas_transport::socket::framing;
use qfaas_transport::socket::room::{Room, Seat, descriptor_limit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

/// A browser opens six connections.
pub(crate) fn room(guests: &'static str) -> Arc<Room> {
    Room::new((descriptor_limit() / 64).max(16), guests, Room::MORE_DESCRIPTORS)
}

/// `head_timeout` also ends an idle connection.
pub(crate) async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    seat: Rc<Seat>,
    head_timeout: Duration,
    closing: CancellationToken,
    answer: impl AsyncFn(Request<Body>) -> Response<Body>,
) -> Option<()> {
    let ((stream, heads), answer) = (framing::watch(stream), &answer);
    let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
        let call = seat.begin_call();
        let refusal = call.refusal().or_else(|| heads.refusal(request.headers_mut()));
        async move {
            let response = match refusal {
                Some(refusal) => refusal,
                None => answer(request.map(Body::from)).await,
            };
            Ok::<_, Infallible>(response.map(|body| body.holding(call)))
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(head_timeout);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        ended = connection.as_mut() => return ended.ok(),
        () = seat.evicted() => return None,
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok()
}

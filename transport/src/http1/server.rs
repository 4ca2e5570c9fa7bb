//! The answering side of the `tcp` transport.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use http::Request;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use crate::admission::Admission;
use crate::socket::framing;
use crate::socket::room::{Room, Seat, descriptor_limit};
use crate::{SILENCE_LIMIT, Service, headers, upgrade};

/// Each open call has a connection of its own.
static CALLERS: LazyLock<Arc<Room>> = LazyLock::new(|| {
    Room::new(descriptor_limit() / 2, "connections to the worker port", Room::MORE_DESCRIPTORS)
});

pub(crate) async fn serve<S: Service>(listener: TcpListener, admission: Rc<Admission<S>>) {
    loop {
        let (stream, _, seat) = CALLERS.accept(&listener).await;
        tokio::task::spawn_local(serve_connection(stream, Rc::new(seat), Rc::clone(&admission)));
    }
}

async fn serve_connection<S: Service>(
    stream: TcpStream,
    seat: Rc<Seat>,
    admission: Rc<Admission<S>>,
) -> hyper::Result<()> {
    let activity = Rc::clone(&admission.activity);
    let _open = activity.connections.mark();
    // The caller closes first, or its next request could meet a closing connection.
    let idle_limit = admission.acceptor.settings.keepalive + SILENCE_LIMIT;
    let ((stream, heads), seated) = (framing::watch(stream), Rc::clone(&seat));
    let heads = Rc::new(heads);
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        let (admission, heads, call) = (Rc::clone(&admission), Rc::clone(&heads), seated.begin_call());
        async move {
            if let Some(refusal) = call.refusal().or_else(|| heads.refusal(request.headers_mut())) {
                return Ok::<_, Infallible>(refusal);
            }
            let (mut request, switch) = upgrade::accept(request);
            headers::strip_hop_by_hop(request.headers_mut());
            let answer = admission.answer(request, None).await;
            let response = upgrade::finish(switch, answer.map(|body| body.holding(call)));
            heads.answered(&response);
            Ok(response)
        }
    });
    let mut connection = pin!(
        hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(idle_limit)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    tokio::select! {
        biased;
        ended = connection.as_mut() => return ended,
        () = seat.evicted() => return Ok(()),
        () = activity.time_to_close() => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}

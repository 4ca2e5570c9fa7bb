//! The answering side of a TLS link.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use boring::ssl::{AlpnError, Ssl, SslContext, SslRef, select_next_proto};
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_boring::SslStreamBuilder;

use super::stream::Stream;
use super::{ALPN, CALLEE_PING, CONNECTION_WINDOW_BYTES, LocalExecutor, MAX_FRAME_BYTES, buffered};
use crate::admission::{Admission, Caller};
use crate::attested::Visit;
use crate::identity::{Derived, Holder, Protocol};
use crate::socket::room::{Room, Seat, descriptor_limit};
use crate::stats::{ACCEPTED, Count};
use crate::{
    Acceptor, CredentialsError, MAX_HEADER_BYTES, MAX_STREAMS, SILENCE_LIMIT, STREAM_WINDOW_BYTES, Service,
};

/// A caller gives up its seat once it has shown who it is.
static STRANGERS: LazyLock<Arc<Room>> = LazyLock::new(|| {
    Room::new(descriptor_limit() / 16, "unfinished handshakes on the worker port", Room::MORE_DESCRIPTORS)
});

/// Makes its context at once unless `lazily`: a fallback that is rarely used need not slow the start.
pub(crate) async fn serve<S: Service>(listener: TcpListener, admission: Rc<Admission<S>>, lazily: bool) {
    let context = Derived::default();
    if !lazily {
        drop(new_server(&context, &admission.acceptor));
    }
    loop {
        let (stream, _, seat) = STRANGERS.accept(&listener).await;
        match new_server(&context, &admission.acceptor) {
            Ok(ssl) => {
                drop(tokio::task::spawn_local(serve_connection(ssl, stream, seat, Rc::clone(&admission))))
            }
            Err(error) => tracing::error!("cannot take a TLS connection: {error}"),
        }
    }
}

fn new_server(context: &Derived<SslContext>, acceptor: &Acceptor) -> Result<Ssl, CredentialsError> {
    let keys = acceptor.keyring.keys();
    let context = context.get(&keys, || {
        let mut context =
            keys.server_context(Protocol::Tls, acceptor.settings.post_quantum, &acceptor.guests)?;
        context.set_alpn_select_callback(|_, offered| {
            select_next_proto(ALPN, offered).ok_or(AlpnError::ALERT_FATAL)
        });
        Ok(context.build())
    })?;
    Ok(Ssl::new(&context)?)
}

async fn serve_connection<S: Service>(
    ssl: Ssl,
    stream: TcpStream,
    seat: Seat,
    admission: Rc<Admission<S>>,
) -> Option<()> {
    let accepted = Instant::now();
    let activity = Rc::clone(&admission.activity);
    let _open = activity.connections.mark();
    let handshake = SslStreamBuilder::new(ssl, buffered(stream)).accept();
    let handshake = tokio::time::timeout(SILENCE_LIMIT, handshake);
    let mut stream = Stream::new(seat.unless_evicted(handshake).await?.ok()?.ok()?);
    drop(seat);
    ACCEPTED.add(Count::tls_handshake(stream.with_tls(SslRef::session_reused)), 1);
    let mut caller = Caller::new(stream.with_tls(Holder::of_peer)?, &admission.acceptor, accepted, false);
    caller.visit = admission.desk.as_ref().and_then(|_| Visit::by_tls(stream.handle())).map(Rc::new);
    if let Some(guest) = caller.guest.clone() {
        tokio::task::spawn_local(stream.handle().cut_after(async move { guest.lapsed().await }));
    }
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let answer = Rc::clone(&admission).answer(request.map(Into::into), Some(caller.clone()));
        async { Ok::<_, Infallible>(answer.await) }
    });
    let mut connection = pin!(
        Builder::new(LocalExecutor)
            .timer(TokioTimer::new())
            .keep_alive_interval(CALLEE_PING)
            .keep_alive_timeout(SILENCE_LIMIT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES as u32)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            // Many callers leaving at once is no attack on a link that only peers can open.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES as u32)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        biased;
        ended = connection.as_mut() => return ended.ok(),
        () = activity.time_to_close() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok()
}

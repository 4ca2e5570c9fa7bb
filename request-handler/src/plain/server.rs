//! An HTTP/1.1 server for clients that have proved nothing.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{Request, Response, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use qfaas_transport::socket::framing;
use qfaas_transport::socket::room::{Room, Seat, descriptor_limit};
use qfaas_transport::{Body, MAX_HEADER_BYTES, headers, upgrade};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use crate::errors::marked;

/// For a request's headers, and so for an idle connection too. Proxies close theirs after 90 s, and
/// must be the first to: a request that meets a closing connection is lost.
const HEADERS_WAIT: Duration = Duration::from_secs(120);
/// How long the rest of an upload is read after its answer.
const LINGER: Duration = Duration::from_secs(10);
/// In a drain, the time for the first request of a connection that has only just been opened.
const FIRST_REQUEST_WAIT: Duration = Duration::from_millis(500);

/// Enough to read past the limit on a head, so that the refusal can name it.
const BUFFER_BYTES: usize = MAX_HEADER_BYTES + 4096;

/// For all plain ports. A connection takes two descriptors, and the function needs some.
static CLIENTS: LazyLock<Arc<Room>> =
    LazyLock::new(|| Room::new(descriptor_limit() / 3, "client connections", Room::MORE_DESCRIPTORS));

pub struct Server {
    accepting: JoinHandle<()>,
    /// Each connection and each answer holds a receiver.
    draining: watch::Sender<bool>,
}

impl Server {
    pub fn start(
        listener: TcpListener,
        answer: impl AsyncFn(Request<Body>) -> Response<Body> + 'static,
    ) -> Self {
        drop_silent_clients(&listener);
        let (draining, connections) = watch::channel(false);
        let answer = Rc::new(answer);
        let accepting = spawn_local(async move {
            loop {
                let (stream, _, seat) = CLIENTS.accept(&listener).await;
                spawn_local(serve(stream, Rc::new(seat), answer.clone(), connections.clone()));
            }
        });
        Self { accepting, draining }
    }

    /// Closes the port, and resolves when the last answer is sent.
    pub async fn drain(&self) {
        self.accepting.abort();
        self.draining.send_replace(true);
        self.draining.closed().await;
    }
}

/// Has the kernel end a connection whose client is gone, or takes nothing of its answer. Each
/// connection inherits this from the listener, and works without it where the system refuses.
fn drop_silent_clients(listener: &TcpListener) {
    let _ = sockopt::set_socket_keepalive(listener, true);
    #[cfg(target_os = "linux")]
    {
        const SILENCE: Duration = Duration::from_secs(300);
        let _ = sockopt::set_tcp_keepidle(listener, SILENCE / 5);
        let _ = sockopt::set_tcp_user_timeout(listener, SILENCE.as_millis() as u32);
    }
}

/// What the end of a connection depends on.
#[derive(Clone, Copy)]
struct LastRequest {
    has_body: bool,
    version: Version,
}

async fn serve(
    stream: TcpStream,
    seat: Rc<Seat>,
    answer: Rc<impl AsyncFn(Request<Body>) -> Response<Body> + 'static>,
    mut draining: watch::Receiver<bool>,
) -> std::io::Result<()> {
    // hyper closes its descriptor when it is done, which is too early for `finish`.
    let stream = stream.into_std()?;
    let (spare, stream) = (stream.try_clone()?, TcpStream::from_std(stream)?);
    let last = Rc::new(Cell::new(None));
    let (stream, heads) = framing::watch(stream);
    let (noted, open, seated, heads) = (last.clone(), draining.clone(), seat.clone(), &heads);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let call = seated.begin_call();
        let refusal = call.refusal().or_else(|| heads.refusal(request.headers_mut()));
        noted
            .set(Some(LastRequest { has_body: !request.body().is_end_stream(), version: request.version() }));
        let (request, switch) = upgrade::accept(request);
        let (mut head, body) = request.into_parts();
        headers::strip_hop_by_hop(&mut head.headers);
        headers::to_origin_form(&mut head);
        // A WebSocket outlives its connection's task, and must hold up the drain by itself.
        let (answer, socket_is_open) = (answer.clone(), switch.is_some().then(|| open.clone()));
        async move {
            let mut response = match refusal {
                Some(refusal) => marked(refusal),
                None => answer(Request::from_parts(head, body)).await,
            };
            *response.version_mut() = Version::HTTP_11;
            let response = upgrade::finish(switch, response.map(|body| body.holding((call, socket_is_open))));
            heads.answered(&response);
            Ok::<_, Infallible>(response)
        }
    });
    let outcome = {
        let mut connection = pin!(
            Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADERS_WAIT)
                .max_buf_size(BUFFER_BYTES)
                .title_case_headers(true)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        );
        let time_to_close = async {
            let _ = draining.wait_for(|draining| *draining).await;
            if last.get().is_none() {
                tokio::time::sleep(FIRST_REQUEST_WAIT).await;
            }
        };
        tokio::select! {
            biased;
            outcome = connection.as_mut() => outcome,
            () = seat.evicted() => return Ok(()),
            () = time_to_close => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    drop(draining);
    let Some(last) = last.get() else { return Ok(()) };
    seat.unless_evicted(finish(TcpStream::from_std(spare)?, last, outcome.is_ok())).await.unwrap_or(Ok(()))
}

async fn finish(mut stream: TcpStream, last: LastRequest, orderly: bool) -> std::io::Result<()> {
    if !orderly && last.version == Version::HTTP_10 {
        // Its answer ends with the connection, so only a reset tells this client of a cut.
        stream.set_zero_linger()?;
    } else if orderly && last.has_body {
        // Closing on unread bytes is a reset too, and would hide an early answer, such as a 413.
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
    }
    Ok(())
}

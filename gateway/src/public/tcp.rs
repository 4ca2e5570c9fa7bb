//! HTTP/1.1 and HTTP/2, in plain text and over TLS.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use boring::ssl::Ssl;
use http::header::{ALT_SVC, CONNECTION};
use http::{HeaderValue, Request, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use qfaas_transport::socket::framing;
use qfaas_transport::socket::room::Seat;
use qfaas_transport::{buffered, upgrade};
use socket2::TcpKeepalive;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_boring::SslStreamBuilder;

use super::abortive::Abortive;
use super::stall::Impatient;
use super::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use super::{Front, HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, MAX_SECTION_BYTES, MAX_STREAMS, client_address};
use crate::thread::Shared;

pub(crate) struct Accepted {
    stream: TcpStream,
    peer: SocketAddr,
    seat: Seat,
    secure: bool,
}

impl Accepted {
    pub fn plain(stream: TcpStream, peer: SocketAddr, seat: Seat) -> Self {
        Self { stream, peer, seat, secure: false }
    }
}

/// The TCP listeners. They deal connections to the threads in turn, which is more even than the
/// kernel's hash when there are few.
pub(crate) struct Doors {
    pub http: TcpListener,
    pub https: TcpListener,
    pub handoffs: Vec<mpsc::Sender<Accepted>>,
}

impl Doors {
    pub fn open(self, shared: &Shared) -> io::Result<()> {
        for (listener, secure) in [(self.http, false), (self.https, true)] {
            notice_lost_clients(&listener, shared.stall_timeout)?;
            let (listener, handoffs) = (tokio::net::TcpListener::from_std(listener)?, self.handoffs.clone());
            let room = Arc::clone(&shared.room);
            spawn_local(shared.closing.clone().run_until_cancelled_owned(async move {
                for handoff in handoffs.iter().cycle() {
                    let (stream, peer, seat) = room.accept(&listener).await;
                    if let Ok(stream) = stream.into_std() {
                        // It fails only when the gateway is ending.
                        let _ = handoff.send(Accepted { stream, peer, seat, secure }).await;
                    }
                }
            }));
        }
        Ok(())
    }
}

/// Accepted connections inherit both limits. An idle stream has no other sign of a vanished client.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn notice_lost_clients(listener: &TcpListener, stall_timeout: Duration) -> io::Result<()> {
    let socket = socket2::SockRef::from(listener);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(stall_timeout))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(IDLE_TIMEOUT))
}

/// What the calls of one connection share.
struct Client {
    front: Rc<Front>,
    address: HeaderValue,
    seat: Rc<Seat>,
    heads: framing::Heads,
    executor: Impatient,
}

impl Front {
    pub async fn serve_tcp(self: Rc<Self>, mut inbox: mpsc::Receiver<Accepted>) {
        while let Some(accepted) = inbox.recv().await {
            self.work.spawn_local(Rc::clone(&self).greet(accepted));
        }
    }

    async fn greet(self: Rc<Self>, Accepted { stream, peer, seat, secure }: Accepted) -> Option<()> {
        let stream = tokio::net::TcpStream::from_std(stream).ok()?;
        let (is_http_10, seat) = (Arc::default(), Rc::new(seat));
        if !secure {
            let stream = Abortive::new(stream, Arc::clone(&is_http_10));
            return self.serve_connection(stream, peer, seat, false, is_http_10).await;
        }
        let handshake =
            SslStreamBuilder::new(Ssl::new(self.certificates.for_tcp()).ok()?, buffered(stream)).accept();
        let handshake = self.closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake));
        let stream = Box::pin(seat.unless_evicted(handshake)).await??.ok()?.ok()?;
        Box::pin(self.serve_connection(stream, peer, seat, true, is_http_10)).await
    }

    async fn serve_connection(
        self: Rc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        seat: Rc<Seat>,
        secure: bool,
        is_http_10: Arc<AtomicBool>,
    ) -> Option<()> {
        let (stream, heads) = framing::watch(stream);
        let executor = Impatient::new(self.stall_timeout);
        let (front, address) = (Rc::clone(&self), client_address(peer));
        let client =
            Rc::new(Client { front, address, seat: Rc::clone(&seat), heads, executor: executor.clone() });
        let used = Rc::new(Cell::new(false));
        let (note_use, was_used) = (Rc::clone(&used), || used.get());
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            note_use.set(true);
            is_http_10.store(request.version() == Version::HTTP_10, Ordering::Relaxed);
            let is_http_1 = request.version() < Version::HTTP_2;
            let (client, call) = (Rc::clone(&client), client.seat.begin_call());
            let refusal =
                call.refusal().or_else(|| client.heads.refusal(request.headers_mut())).map(Box::new);
            let (request, switch) = upgrade::accept(request);
            async move {
                let Client { front, address, seat, heads, executor } = &*client;
                let mut response = match refusal {
                    Some(refusal) => *refusal,
                    None => front.route(request, address.clone(), seat).await,
                };
                if secure {
                    response.headers_mut().insert(ALT_SVC, front.alt_svc.clone());
                }
                if switch.is_some() {
                    // An open WebSocket outlives this connection's task, and a stop waits for it too.
                    response = response.map(|body| body.holding((front.work.token(), seat.begin_call())));
                } else if is_http_1 && front.is_parting.load(Ordering::Relaxed) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                let response = upgrade::finish(switch, response);
                heads.answered(&response);
                Ok::<_, Infallible>(response.map(|body| executor.follow(body, call)))
            }
        });
        let mut builder = auto::Builder::new(executor);
        builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        builder
            .http2()
            .timer(TokioTimer::new())
            .enable_connect_protocol()
            .keep_alive_interval(IDLE_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_header_list_size(MAX_SECTION_BYTES);
        let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
        let leave = async {
            // Until the first request, neither of hyper's timers covers a client that stalls.
            if timeout(IDLE_TIMEOUT, self.closing.cancelled()).await.is_err() && was_used() {
                self.closing.cancelled().await;
            }
        };
        tokio::select! {
            biased;
            ended = connection.as_mut() => return ended.ok(),
            () = seat.evicted() => return None,
            () = leave => connection.as_mut().graceful_shutdown(),
        }
        if was_used() { connection.await.ok() } else { None }
    }
}

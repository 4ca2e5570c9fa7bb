//! HTTP/1.1 and HTTP/2, in plain text and over TLS.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use boring::ssl::Ssl;
use http::header::{ALT_SVC, CONNECTION};
use http::{HeaderValue, Request, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use qfaas_transport::{LocalExecutor, buffered, socket, upgrade};
use socket2::TcpKeepalive;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_boring::SslStreamBuilder;
use tokio_util::sync::CancellationToken;

use super::abortive::Abortive;
use super::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use super::{Front, HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, MAX_SECTION_BYTES, MAX_STREAMS, client_address};

/// How long a client may take none of its answer.
#[cfg(target_os = "linux")]
const STALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

pub(crate) struct Accepted {
    stream: TcpStream,
    peer: SocketAddr,
    secure: bool,
}

impl Accepted {
    pub fn plain(stream: TcpStream, peer: SocketAddr) -> Self {
        Self { stream, peer, secure: false }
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
    pub fn open(self, closing: CancellationToken) -> io::Result<()> {
        for (listener, secure) in [(self.http, false), (self.https, true)] {
            notice_lost_clients(&listener)?;
            let (listener, handoffs) = (tokio::net::TcpListener::from_std(listener)?, self.handoffs.clone());
            spawn_local(closing.clone().run_until_cancelled_owned(async move {
                for handoff in handoffs.iter().cycle() {
                    let (stream, peer) = socket::accept(&listener).await;
                    if let Ok(stream) = stream.into_std() {
                        // It fails only when the gateway is ending.
                        let _ = handoff.send(Accepted { stream, peer, secure }).await;
                    }
                }
            }));
        }
        Ok(())
    }
}

/// Accepted connections inherit both limits. An idle stream has no other sign of a vanished client.
pub(crate) fn notice_lost_clients(listener: &TcpListener) -> io::Result<()> {
    let socket = socket2::SockRef::from(listener);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(STALL_TIMEOUT))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(IDLE_TIMEOUT))
}

impl Front {
    pub async fn serve_tcp(self: Rc<Self>, mut inbox: mpsc::Receiver<Accepted>) {
        while let Some(accepted) = inbox.recv().await {
            self.work.spawn_local(Rc::clone(&self).greet(accepted));
        }
    }

    async fn greet(self: Rc<Self>, Accepted { stream, peer, secure }: Accepted) -> Option<()> {
        let stream = tokio::net::TcpStream::from_std(stream).ok()?;
        let is_http_10 = Arc::default();
        if !secure {
            let stream = Abortive::new(stream, Arc::clone(&is_http_10));
            return self.serve_connection(stream, peer, false, is_http_10).await;
        }
        let handshake =
            SslStreamBuilder::new(Ssl::new(self.certificates.for_tcp()).ok()?, buffered(stream)).accept();
        let stream =
            self.closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake)).await?.ok()?.ok()?;
        Box::pin(self.serve_connection(stream, peer, true, is_http_10)).await
    }

    async fn serve_connection(
        self: Rc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: SocketAddr,
        secure: bool,
        is_http_10: Arc<AtomicBool>,
    ) -> Option<()> {
        let (front, address) = (Rc::clone(&self), client_address(peer));
        let used = Rc::new(Cell::new(false));
        let (note_use, was_used) = (Rc::clone(&used), || used.get());
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            note_use.set(true);
            is_http_10.store(request.version() == Version::HTTP_10, Ordering::Relaxed);
            let is_http_1 = request.version() < Version::HTTP_2;
            let (request, switch) = upgrade::accept(request);
            let (front, address) = (Rc::clone(&front), address.clone());
            async move {
                let mut response = front.route(request, address).await;
                if secure {
                    response.headers_mut().insert(ALT_SVC, front.alt_svc.clone());
                }
                if switch.is_some() {
                    // An open WebSocket outlives this connection's task, and a stop waits for it too.
                    response = response.map(|body| body.holding(front.work.token()));
                } else if is_http_1 && front.is_parting.load(Ordering::Relaxed) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(upgrade::finish(switch, response))
            }
        });
        let mut builder = auto::Builder::new(LocalExecutor);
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
            () = leave => connection.as_mut().graceful_shutdown(),
        }
        if was_used() { connection.await.ok() } else { None }
    }
}

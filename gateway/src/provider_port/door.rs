//! The provider's one port. A connection's first byte tells a qfaas gateway, which starts TLS, from a
//! stock one. Plain connections go to the threads that relay calls.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use boring::ssl::Ssl;
use http::Request;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use qfaas_transport::socket::framing;
use qfaas_transport::socket::room::{Room, Seat};
use qfaas_transport::{LocalExecutor, headers};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_boring::SslStreamBuilder;
use tokio_util::sync::CancellationToken;

use super::ApiMetrics;
use crate::api::Api;
use crate::public::{Accepted, Certificates};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// Go's clients open spare connections, and use them later.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Door {
    pub certificates: Certificates,
    /// Served inside TLS only.
    pub api: Api,
    pub metrics: Arc<ApiMetrics>,
    pub room: Arc<Room>,
    pub handoffs: Vec<mpsc::Sender<Accepted>>,
    /// Watches outlast it, so that gateways hear of each worker that drains.
    pub closing: CancellationToken,
}

impl Door {
    pub async fn open(self, listener: TcpListener) {
        let door = Rc::new(self);
        let accept = async {
            for thread in (0..door.handoffs.len()).cycle() {
                let (stream, peer, seat) = door.room.accept(&listener).await;
                tokio::task::spawn_local(Rc::clone(&door).greet(stream, peer, seat, thread));
            }
        };
        door.closing.run_until_cancelled(accept).await;
    }

    async fn greet(
        self: Rc<Self>,
        stream: TcpStream,
        peer: SocketAddr,
        seat: Seat,
        thread: usize,
    ) -> Option<()> {
        let mut first = [0];
        seat.unless_evicted(timeout(FIRST_BYTE_TIMEOUT, stream.peek(&mut first))).await?.ok()?.ok()?;
        if first != [TLS_HANDSHAKE_RECORD] {
            return self.handoffs[thread]
                .send(Accepted::plain(stream.into_std().ok()?, peer, seat))
                .await
                .ok();
        }
        let seat = Rc::new(seat);
        seat.unless_evicted(self.serve_tls(stream, peer, Rc::clone(&seat))).await?
    }

    async fn serve_tls(self: Rc<Self>, stream: TcpStream, peer: SocketAddr, seat: Rc<Seat>) -> Option<()> {
        // The watch's heartbeats then find a gateway that has vanished.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(qfaas_api::watch::SILENCE_LIMIT)).ok()?;
        let handshake = SslStreamBuilder::new(Ssl::new(self.certificates.for_tcp()).ok()?, stream).accept();
        let (stream, heads) = framing::watch(timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?);

        let used = Rc::new(std::cell::Cell::new(false));
        let (door, note_use) = (Rc::clone(&self), Rc::clone(&used));
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            note_use.set(true);
            let (door, (mut head, body)) = (Rc::clone(&door), request.into_parts());
            let call = seat.begin_call();
            let refusal = call.refusal().or_else(|| heads.refusal(&mut head.headers));
            headers::to_origin_form(&mut head);
            // Whatever the client says here is replaced.
            head.headers.remove(headers::FORWARDED_FOR);
            head.headers.extend(
                peer.ip().to_canonical().to_string().parse().ok().map(|ip| (headers::FORWARDED_FOR, ip)),
            );
            async move {
                let serve = async |head| door.api.serve(head, body.into()).await;
                let response = match refusal {
                    Some(refusal) => refusal,
                    None => door.metrics.around(head, serve).await,
                };
                Ok::<_, Infallible>(response.map(|body| body.holding(call)))
            }
        });
        let mut builder = auto::Builder::new(LocalExecutor);
        builder.http1().timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIMEOUT);
        builder.http2().timer(TokioTimer::new()).keep_alive_interval(FIRST_BYTE_TIMEOUT);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        // Until the first request, neither of hyper's timers covers a client that stalls.
        match timeout(HANDSHAKE_TIMEOUT, connection.as_mut()).await {
            Err(_) if used.get() => connection.await.ok(),
            _ => None,
        }
    }
}

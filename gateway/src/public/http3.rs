//! HTTP/3, on tokio-quiche. It validates each client's address and accepts no early data.

use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use boring::ssl::SslContextBuilder;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, EXPECT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use qfaas_transport::socket::room::Seat;
use qfaas_transport::{Body, http3, platform_error, upgrade};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_quiche::http3::driver::{H3Command, RequestSender, ServerH3Command, StreamShutdown};
use tokio_quiche::http3::driver::{InboundFrame, InboundFrameStream, IncomingH3Headers};
use tokio_quiche::http3::driver::{OutboundFrame, OutboundFrameSender, ServerH3Event};
use tokio_quiche::http3::settings::Http3Settings;
use tokio_quiche::metrics::DefaultMetrics;
use tokio_quiche::quic::ConnectionHook;
use tokio_quiche::quiche::h3::{Header, NameValue, WireErrorCode};
use tokio_quiche::settings::{CertificateKind, Hooks, QuicSettings, TlsCertificatePaths};
use tokio_quiche::socket::QuicListener;
use tokio_quiche::{ConnectionParams, InitialQuicConnection, ServerH3Driver};
use tokio_util::task::TaskTracker;

use super::stop_watch::{self, Stops};
use super::{
    Certificates, Front, HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, MAX_SECTION_BYTES, MAX_STREAMS, client_address,
};

/// During a stop, how long the ends of the last answers have to reach the client.
const LINGER: Duration = Duration::from_millis(500);

/// What the calls of one connection share.
struct Client {
    address: HeaderValue,
    seat: Rc<Seat>,
    stops: Stops,
    driver: RequestSender<ServerH3Command, H3Command>,
}

impl ConnectionHook for Certificates {
    fn create_custom_ssl_context_builder(&self, _: TlsCertificatePaths<'_>) -> Option<SslContextBuilder> {
        self.for_quic().ok()
    }
}

impl Front {
    pub fn serve_http3(self: Rc<Self>, socket: UdpSocket) -> io::Result<()> {
        let mut settings = QuicSettings::default();
        settings.enable_early_data = false;
        settings.enable_dgram = false;
        settings.handshake_timeout = Some(HANDSHAKE_TIMEOUT);
        settings.max_idle_timeout = Some(IDLE_TIMEOUT);
        settings.initial_max_streams_bidi = MAX_STREAMS.into();
        settings.initial_max_data = super::CONNECTION_WINDOW_BYTES.into();
        settings.max_connection_window = super::CONNECTION_WINDOW_BYTES.into();
        // With path MTU discovery it starts at 1200 bytes, which every path carries.
        settings.discover_path_mtu = true;
        // The hook is called only if paths are given, and then they are not read.
        let unused = TlsCertificatePaths { cert: "", private_key: "", kind: CertificateKind::X509 };
        let hooks = Hooks { connection_hook: Some(Arc::new(self.certificates.clone())) };
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let mut listener = QuicListener::try_from(socket)?;
        #[cfg(target_os = "linux")]
        listener.apply_max_capabilities();
        let params = ConnectionParams::new_server(settings, unused, hooks);
        for mut arrivals in tokio_quiche::listen_with_capabilities([listener], params, DefaultMetrics)? {
            let front = Rc::clone(&self);
            spawn_local(async move {
                // It stays open during a stop, because it also carries the open connections' packets.
                while let Some(arrival) = arrivals.next().await {
                    if let Some(connection) = arrival.ok().filter(|_| !front.closing.is_cancelled()) {
                        front.work.spawn_local(Rc::clone(&front).serve_quic_connection(connection));
                    }
                }
            });
        }
        Ok(())
    }

    async fn serve_quic_connection(
        self: Rc<Self>,
        arrival: InitialQuicConnection<tokio::net::UdpSocket, DefaultMetrics>,
    ) {
        let (address, seat) = (client_address(arrival.peer_addr()), Rc::new(self.room.admit()));
        let mut settings = Http3Settings::default();
        settings.max_header_list_size = Some(MAX_SECTION_BYTES.into());
        settings.enable_extended_connect = true;
        settings.post_accept_timeout = Some(IDLE_TIMEOUT);
        let (driver, mut controller) = ServerH3Driver::new(settings);
        let (hang_up, ordered) = oneshot::channel();
        let (driver, stops) = stop_watch::watch(driver, ordered);
        let _connection = arrival.start(driver);
        let client = Rc::new(Client { address, seat, stops, driver: controller.h3_cmd_sender() });
        let calls = TaskTracker::new();
        let take_calls = async {
            while let Some(event) = controller.event_receiver_mut().recv().await {
                if let ServerH3Event::Headers { incoming_headers, .. } = event {
                    calls.spawn_local(Rc::clone(&self).answer(incoming_headers, Rc::clone(&client)));
                }
            }
        };
        // No GOAWAY is sent: tokio-quiche's names the last call as unprocessed, and a client would repeat it.
        let finish = async {
            self.closing.cancelled().await;
            calls.close();
            calls.wait().await;
            tokio::time::sleep(LINGER).await;
        };
        tokio::select! {
            () = take_calls => {}
            () = finish => {}
            () = client.seat.evicted() => hang_up.send(()).unwrap_or_default(),
        }
    }

    async fn answer(self: Rc<Self>, incoming: IncomingH3Headers, client: Rc<Client>) -> Option<()> {
        let (call, seat, address) = (client.seat.begin_call(), &client.seat, client.address.clone());
        let IncomingH3Headers { stream_id, headers, mut send, recv, read_fin, .. } = incoming;
        if let Some(mut refusal) = call.refusal() {
            refusal.headers_mut().remove(CONNECTION);
            write_response(&mut send, refusal, false, LINGER).await;
            // The connection ends with this call.
            tokio::time::sleep(LINGER).await;
            return Some(());
        }
        let caller = send.get_ref()?.clone();
        let reply = async {
            let unanswered = Rc::new(send.get_ref()?.clone());
            let (response, head_only) = match read_request(headers, recv, read_fin, &unanswered) {
                Ok(_) if self.closing.is_cancelled() => {
                    let message = "The gateway is stopping. The call did not run. Try again shortly.";
                    (platform_error(StatusCode::SERVICE_UNAVAILABLE, "rejected", message), false)
                }
                Ok(request) if upgrade::is_marked(request.headers()) => {
                    let mut response =
                        upgrade::answer_extended_connect(self.route(request, address, seat).await);
                    upgrade::unmark(response.headers_mut());
                    (response, false)
                }
                Ok(request) => {
                    let head_only = request.method() == Method::HEAD;
                    (self.route(request, address, seat).await, head_only)
                }
                Err(fault) => {
                    let message = format_args!("The request is malformed: {fault}. The call did not run.");
                    (platform_error(StatusCode::BAD_REQUEST, "bad-request", message), false)
                }
            };
            drop(unanswered);
            let written = write_response(&mut send, response, head_only, self.stall_timeout).await;
            if written == Some(Written::Untaken) {
                // Unlike a dropped sender, this does not wait for the client to take what is queued.
                let code = WireErrorCode::RequestCancelled as u64;
                let shutdown = StreamShutdown::Both { read_error_code: code, write_error_code: code };
                client.driver.send(H3Command::ShutdownStream { stream_id, shutdown }).ok()?;
            }
            Some(())
        };
        tokio::select! {
            biased;
            replied = reply => replied,
            () = client.stops.clone().caller_left(stream_id, caller) => None,
        }
    }
}

fn read_request(
    mut fields: Vec<Header>,
    frames: InboundFrameStream,
    ended: bool,
    unanswered: &Rc<mpsc::Sender<OutboundFrame>>,
) -> Result<Request<Body>, http3::Malformed> {
    let protocol = fields.iter().position(|field| field.name() == b":protocol").map(|at| fields.remove(at));
    let mut head = http3::read_request(&fields)?;
    upgrade::unmark(&mut head.headers);
    match protocol {
        Some(name) if head.method == Method::CONNECT && name.value().eq_ignore_ascii_case(b"websocket") => {
            if http3::content_length(&head.headers)?.is_some_and(|length| length > 0) {
                return Err(http3::Malformed("a WebSocket has no Content-Length"));
            }
            upgrade::from_extended_connect(&mut head);
        }
        Some(_) if head.method != Method::CONNECT => {
            return Err(http3::Malformed("only CONNECT names a protocol"));
        }
        _ => {}
    }
    let mut remaining = http3::content_length(&head.headers)?;
    http3::count_down(&mut remaining, 0, ended)?;
    let waits =
        head.headers.get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
    let go_ahead = waits.then(|| Rc::downgrade(unanswered));
    let body =
        if ended { Body::empty() } else { Body::boxed(RequestBody { frames, remaining, ended, go_ahead }) };
    Ok(Request::from_parts(head, body))
}

#[derive(PartialEq)]
enum Written {
    Whole,
    /// The client took nothing for too long.
    Untaken,
}

/// Returning early drops the sender with no last frame, which resets the stream.
async fn write_response(
    send: &mut OutboundFrameSender,
    response: Response<Body>,
    head_only: bool,
    stall_timeout: Duration,
) -> Option<Written> {
    let (head, mut body) = response.into_parts();
    let status = Header::new(b":status", head.status.as_str().as_bytes());
    let mut next =
        (OutboundFrame::Headers(std::iter::once(status).chain(fields(&head.headers)).collect(), None), false);
    loop {
        let (frame, last) = next;
        let Ok(sent) = timeout(stall_timeout, send.send(frame)).await else { return Some(Written::Untaken) };
        sent.ok()?;
        if last {
            return Some(Written::Whole);
        }
        let frame = if head_only { None } else { body.frame().await.transpose().ok()? };
        next = match frame.map(|frame| frame.into_data().map_err(Frame::into_trailers)) {
            Some(Ok(data)) => (OutboundFrame::Body(data, body.is_end_stream()), body.is_end_stream()),
            // quiche can't write an empty section.
            Some(Err(Ok(trailers))) if !trailers.is_empty() => {
                (OutboundFrame::Trailers(fields(&trailers).collect(), None), true)
            }
            _ => (OutboundFrame::Body(Bytes::new(), true), true),
        };
    }
}

fn fields(headers: &HeaderMap) -> impl Iterator<Item = Header> {
    headers.iter().map(|(name, value)| Header::new(name.as_str().as_bytes(), value.as_bytes()))
}

struct RequestBody {
    frames: InboundFrameStream,
    remaining: Option<u64>,
    ended: bool,
    /// Where `100 Continue` is owed at the first read, unless the answer has begun by then.
    go_ahead: Option<Weak<mpsc::Sender<OutboundFrame>>>,
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = http3::Malformed;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Some(stream) = self.go_ahead.take().and_then(|stream| stream.upgrade()) {
            // Without it the client sends its body all the same, a little later.
            let _ = stream.try_send(OutboundFrame::Headers(vec![Header::new(b":status", b"100")], None));
        }
        while !self.ended {
            let Some(InboundFrame::Body(data, last)) = ready!(self.frames.poll_recv(cx)) else {
                return Poll::Ready(Some(Err(http3::Malformed("the client cut it short"))));
            };
            http3::count_down(&mut self.remaining, data.len(), last)?;
            self.ended = last;
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.freeze()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

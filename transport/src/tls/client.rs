//! The calling side of a TLS link.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, mpsc};
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};

use boring::error::ErrorStack;
use boring::ex_data::Index;
use boring::ssl::{Ssl, SslContext, SslRef, SslSession, SslSessionCacheMode};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};
use qfaas_api::credentials::SymmetricKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_boring::SslStreamBuilder;

use super::stream::Stream;
use super::{ALPN, CALLER_PING, CONNECTION_WINDOW_BYTES, LocalExecutor, MAX_FRAME_BYTES, buffered};
use crate::attested::Pass;
use crate::identity::{Holder, Keys, Protocol, expect_peer};
use crate::link::Ticket;
use crate::stats::{Count, DIALLED};
use crate::{
    Body, BoxError, CredentialsError, MAX_HEADER_BYTES, MAX_STREAMS, Peer, SILENCE_LIMIT, STREAM_WINDOW_BYTES,
};

const SILENT: &str = "it does not answer";

/// Where one connection's tickets go.
type TicketSink = Box<dyn Fn(&SslRef, SslSession) + Send + Sync>;

static TICKET_SINK: LazyLock<Result<Index<Ssl, TicketSink>, ErrorStack>> = LazyLock::new(Ssl::new_ex_index);

pub(crate) fn client_context(keys: &Keys, post_quantum: bool) -> Result<SslContext, CredentialsError> {
    let mut context = keys.client_context(Protocol::Tls, post_quantum)?;
    let index = TICKET_SINK.clone()?;
    context.set_alpn_protos(ALPN)?;
    context.set_session_cache_mode(SslSessionCacheMode::CLIENT);
    context.set_new_session_callback(move |ssl, session| {
        if let Some(sink) = ssl.ex_data(index) {
            sink(ssl, session);
        }
    });
    Ok(context.build())
}

pub(crate) fn new_client(context: &SslContext, sink: TicketSink) -> Result<Ssl, ErrorStack> {
    let mut ssl = Ssl::new(context)?;
    ssl.set_ex_data(TICKET_SINK.clone()?, sink);
    Ok(ssl)
}

pub(crate) async fn connect(address: SocketAddr) -> Result<TcpStream, BoxError> {
    let tcp = timeout(SILENCE_LIMIT, crate::outside::connect(address)).await.map_err(|_| SILENT)??;
    tcp.set_nodelay(true)?;
    Ok(tcp)
}

pub(crate) async fn handshake(ssl: Ssl, tcp: TcpStream) -> Result<Stream, BoxError> {
    let handshake = SslStreamBuilder::new(ssl, buffered(tcp)).connect();
    let outcome = timeout(SILENCE_LIMIT, handshake).await.map_err(|_| SILENT)?;
    let outcome = outcome.inspect(|tls| DIALLED.add(Count::tls_handshake(tls.ssl().session_reused()), 1));
    outcome.map(Stream::new).map_err(|error| {
        BoxError::from(match error.ssl().map(SslRef::verify_result) {
            Some(Err(refusal)) if refusal != boring::x509::X509VerifyError::INVALID_CALL => {
                format!("its certificate was refused ({})", refusal.error_string())
            }
            _ => error.to_string(),
        })
    })
}

/// One connection. It closes when it is retired or dropped, and its open calls have ended.
pub(crate) struct Line {
    sender: RefCell<Option<SendRequest<Body>>>,
    last_used: Cell<Instant>,
    pub established: Instant,
    pub expires: SystemTime,
    /// For a guest.
    pass: Option<Pass>,
}

impl Line {
    pub async fn connect(
        context: SslContext,
        own_expiry: SystemTime,
        peer: &Arc<Peer>,
        keepalive: Duration,
    ) -> Result<Rc<Self>, BoxError> {
        let expiry = move |ssl: &SslRef| Holder::of_peer(ssl).map(|holder| holder.expires.min(own_expiry));
        let keeper = Arc::clone(peer);
        let sink = move |ssl: &SslRef, session| {
            keeper.tls_ticket.set(expiry(ssl).map(|expires| Ticket::new(session, expires)));
        };
        let mut ssl = new_client(&context, Box::new(sink))?;
        expect_peer(&mut ssl, &peer.identity)?;
        let ticket = peer.tls_ticket.get();
        if let Some(ticket) = &ticket {
            // SAFETY: the session came from a context made by `client_context`, as this one was.
            unsafe { ssl.set_session(&ticket.session) }?;
        }
        let stream = handshake(ssl, connect(peer.address).await?).await?;
        let resumed = ticket.filter(|_| stream.with_tls(SslRef::session_reused)).map(|ticket| ticket.expires);
        let expires = resumed.or_else(|| stream.with_tls(expiry)).ok_or("its certificate names nobody")?;
        Self::start(stream, expires, keepalive, None).await
    }

    pub async fn start(
        mut stream: Stream,
        expires: SystemTime,
        keepalive: Duration,
        pass: Option<Pass>,
    ) -> Result<Rc<Self>, BoxError> {
        let established = Instant::now();
        let handle = pass.is_some().then(|| stream.handle());
        let (sender, connection) = Builder::new(LocalExecutor)
            .timer(TokioTimer::new())
            .keep_alive_interval(CALLER_PING)
            .keep_alive_timeout(SILENCE_LIMIT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES as u32)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .initial_max_send_streams(MAX_STREAMS as usize)
            .max_frame_size(MAX_FRAME_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES as u32)
            .handshake(TokioIo::new(stream))
            .await?;
        let line = Rc::new(Self {
            sender: Some(sender).into(),
            last_used: established.into(),
            established,
            expires,
            pass,
        });
        if let Some((pass, stream)) = line.pass.clone().zip(handle) {
            let line = Rc::downgrade(&line);
            let retire = move || drop(line.upgrade().inspect(|line| line.retire()));
            tokio::task::spawn_local(stream.cut_after(async move { pass.lapsed(retire).await }));
        }
        let watched = Rc::downgrade(&line);
        let retire_when_idle = async move {
            while let Some(deadline) = watched.upgrade().and_then(|line| line.retire_if_idle(keepalive)) {
                tokio::time::sleep_until(deadline.into()).await;
            }
            std::future::pending().await
        };
        tokio::task::spawn_local(async move {
            // Each call on a failed connection gets the error.
            tokio::select! {
                _ = connection => {}
                () = retire_when_idle => {}
            }
        });
        Ok(line)
    }

    pub fn takes_calls(&self) -> bool {
        self.sender.borrow().as_ref().is_some_and(|sender| !sender.is_closed())
            && self.pass.as_ref().is_none_or(Pass::takes_calls)
    }

    pub fn sender(&self) -> Option<SendRequest<Body>> {
        self.last_used.set(Instant::now());
        self.sender.borrow().clone()
    }

    pub fn retire(&self) {
        self.sender.take();
    }

    /// Returns when to look again. A line that is not kept at all ends with the call that owns it.
    fn retire_if_idle(&self, keepalive: Duration) -> Option<Instant> {
        let deadline = self.last_used.get().checked_add(keepalive).filter(|_| !keepalive.is_zero())?;
        if Instant::now() < deadline {
            return Some(deadline);
        }
        self.retire();
        None
    }
}

/// Makes the ticket that the worker with `ticket_key` would issue, by a handshake in memory.
pub(crate) fn mint(
    keys: &Keys,
    post_quantum: bool,
    ticket_key: &SymmetricKey,
) -> Result<SslSession, CredentialsError> {
    const FLIGHTS: usize = 16;
    let (sink, minted) = mpsc::channel();
    let client = new_client(
        &client_context(keys, post_quantum)?,
        Box::new(move |_, session| drop(sink.send(session))),
    )?;
    let server = Ssl::new(&keys.minting_context(Protocol::Tls, post_quantum, ticket_key)?.build())?;
    let (near, far) = tokio::io::duplex(64 << 10);
    // BoringSSL sends its ticket with the first data.
    let serve = async { SslStreamBuilder::new(server, far).accept().await.ok()?.write_u8(0).await.ok() };
    let call = async { SslStreamBuilder::new(client, near).connect().await.ok()?.read_u8().await.ok() };
    let mut both = pin!(tokio::task::coop::unconstrained(futures_util::future::join(serve, call)));
    (0..FLIGHTS).find(|_| both.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
    minted.try_recv().map_err(|_| CredentialsError::Unfit("the handshake in memory gave no ticket"))
}

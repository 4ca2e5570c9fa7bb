//! The dashboard's connections: HTTP/1.1, in plain text or over TLS.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use boring::ssl::{Ssl, SslContext};
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use qfaas_transport::{Body, socket};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_boring::SslStreamBuilder;

use super::{Dashboard, DashboardPlace};
use crate::public::notice_lost_clients;
use crate::router::Router;
use crate::thread::Shared;

/// For a handshake, and for the head of each request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// A browser opens six. Any more wait, and take no descriptors from calls.
const MAX_CONNECTIONS: usize = 512;

pub(crate) struct Door {
    pub listener: TcpListener,
    pub place: DashboardPlace,
    pub public_port: u16,
}

impl Door {
    pub fn open(self, router: Rc<Router>, shared: &Arc<Shared>) -> io::Result<()> {
        let Self { listener, place, public_port } = self;
        notice_lost_clients(&listener)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let tls = place.tls.then(|| shared.certificates.for_http1()).transpose().map_err(io::Error::other)?;
        let dashboard = Rc::new(Dashboard {
            shared: Arc::clone(shared),
            router,
            place,
            public_port,
            sessions: Default::default(),
        });
        spawn_local(shared.closing.clone().run_until_cancelled_owned(dashboard.accept(listener, tls)));
        Ok(())
    }
}

impl Dashboard {
    async fn accept(self: Rc<Self>, listener: tokio::net::TcpListener, tls: Option<SslContext>) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
            let (stream, peer) = socket::accept(&listener).await;
            let (dashboard, tls) = (Rc::clone(&self), tls.clone());
            self.shared.public_work.spawn_local(async move {
                dashboard.greet(stream, peer.ip().to_canonical(), tls).await;
                drop(permit);
            });
        }
    }

    async fn greet(self: Rc<Self>, stream: TcpStream, client: IpAddr, tls: Option<SslContext>) -> Option<()> {
        let Some(tls) = tls else { return self.converse(stream, client).await };
        let handshake =
            timeout(GREETING_TIMEOUT, SslStreamBuilder::new(Ssl::new(&tls).ok()?, stream).accept());
        let stream = self.shared.closing.run_until_cancelled(handshake).await?.ok()?.ok()?;
        self.converse(stream, client).await
    }

    async fn converse(
        self: Rc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        client: IpAddr,
    ) -> Option<()> {
        let closing = self.shared.closing.clone();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let dashboard = Rc::clone(&self);
            async move { Ok::<_, Infallible>(dashboard.answer(request.map(Body::from), client).await) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            ended = connection.as_mut() => return ended.ok(),
            () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }
}

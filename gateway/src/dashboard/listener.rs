//! The dashboard's connections: HTTP/1.1, in plain text or over TLS.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use boring::ssl::{Ssl, SslContext};
use qfaas_transport::socket::room::Seat;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_boring::SslStreamBuilder;

use super::{Dashboard, DashboardPlace};
use crate::public::{notice_lost_clients, side_port};
use crate::router::Router;
use crate::thread::Shared;

/// For a handshake, and for the head of each request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Door {
    pub listener: TcpListener,
    pub place: DashboardPlace,
    pub public_port: u16,
}

impl Door {
    pub fn open(self, router: Rc<Router>, shared: &Arc<Shared>) -> io::Result<()> {
        let Self { listener, place, public_port } = self;
        notice_lost_clients(&listener, shared.stall_timeout)?;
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
        let room = side_port::room("connections to the dashboard");
        loop {
            let (stream, peer, seat) = room.accept(&listener).await;
            let greeting =
                Rc::clone(&self).greet(stream, peer.ip().to_canonical(), Rc::new(seat), tls.clone());
            self.shared.public_work.spawn_local(greeting);
        }
    }

    async fn greet(
        self: Rc<Self>,
        stream: TcpStream,
        client: IpAddr,
        seat: Rc<Seat>,
        tls: Option<SslContext>,
    ) -> Option<()> {
        let closing = self.shared.closing.clone();
        let answer = async move |request| self.answer(request, client).await;
        let Some(tls) = tls else {
            return side_port::converse(stream, seat, GREETING_TIMEOUT, closing, answer).await;
        };
        let handshake =
            timeout(GREETING_TIMEOUT, SslStreamBuilder::new(Ssl::new(&tls).ok()?, stream).accept());
        let stream = seat.unless_evicted(closing.run_until_cancelled(handshake)).await??.ok()?.ok()?;
        side_port::converse(stream, seat, GREETING_TIMEOUT, closing, answer).await
    }
}

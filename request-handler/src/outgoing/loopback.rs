//! `QFAAS_GATEWAY_URL`, for clients that can't use a Unix socket. Anyone on the machine can connect to a
//! loopback port, so the URL holds a secret that only the function is told.

use std::cell::Cell;
use std::io;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use qfaas_transport::local::{self, Uplink};
use qfaas_transport::socket::room::{Room, Seat, descriptor_limit};
use qfaas_transport::{Body, Reply, platform_error, random_key, socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Gateway;

/// How long a connection may stay without showing the secret.
const STRANGER_WAIT: Duration = Duration::from_secs(10);

pub struct Loopback {
    listener: TcpListener,
    /// `/SECRET`
    prefix: Rc<str>,
    url: String,
}

impl Loopback {
    pub fn open() -> io::Result<Self> {
        let listener = TcpListener::from_std(socket::bind_tcp((Ipv4Addr::LOCALHOST, 0).into())?)?;
        let secret = u128::from_ne_bytes(random_key().0.first_chunk().copied().unwrap_or_default());
        let prefix = format!("/{secret:032x}");
        Ok(Self {
            url: format!("http://{}{prefix}", listener.local_addr()?),
            listener,
            prefix: prefix.into(),
        })
    }

    /// In a pod nobody else can reach loopback, so the URL needs no secret, and can be known in advance.
    pub fn open_to_all(port: u16) -> io::Result<Self> {
        let listener = TcpListener::from_std(socket::bind_tcp((Ipv4Addr::LOCALHOST, port).into())?)?;
        Ok(Self { url: format!("http://{}", listener.local_addr()?), listener, prefix: "".into() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(super) async fn serve(self, gateway: Rc<Gateway>) {
        let strangers =
            Room::new(descriptor_limit() / 8, "new connections to QFAAS_GATEWAY_URL", Room::MORE_DESCRIPTORS);
        loop {
            let (stream, _, seat) = strangers.accept(&self.listener).await;
            let client =
                Client { prefix: self.prefix.clone(), gateway: gateway.clone(), known: Cell::new(false) };
            spawn_local(Rc::new(client).serve(stream, seat));
        }
    }
}

/// One connection.
struct Client {
    prefix: Rc<str>,
    gateway: Rc<Gateway>,
    known: Cell<bool>,
}

impl Client {
    async fn serve(self: Rc<Self>, stream: TcpStream, seat: Seat) {
        let mut serving = pin!(local::serve(stream, self.clone()));
        let has_ended =
            matches!(timeout(STRANGER_WAIT, seat.unless_evicted(&mut serving)).await, Ok(Some(())));
        drop(seat);
        if !has_ended && self.known.get() {
            serving.await;
        }
    }

    fn without_secret(&self, uri: &Uri) -> Option<Uri> {
        let (shown, rest) = uri.path_and_query()?.as_str().split_at_checked(self.prefix.len())?;
        // In constant time, since a neighbour can measure each guess.
        let is_right = boring::memcmp::eq(shown.as_bytes(), self.prefix.as_bytes());
        (is_right && rest.starts_with('/')).then(|| rest.parse().ok())?
    }
}

impl Uplink for Client {
    async fn send(&self, mut request: Request<Body>) -> Result<Reply, Box<Response<Body>>> {
        let Some(target) = self.without_secret(request.uri()) else {
            let message = "This port serves one function. Inside it, call $QFAAS_GATEWAY_URL/function/NAME.";
            let mut refusal = platform_error(StatusCode::FORBIDDEN, "forbidden", message);
            refusal.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            return Err(refusal.into());
        };
        self.known.set(true);
        *request.uri_mut() = target;
        self.gateway.send(request).await
    }
}

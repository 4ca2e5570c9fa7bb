//! A gateway's link, a worker's listener and a function to call.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use qfaas_api::credentials::{Credentials, Identity, TicketGrant};
use qfaas_api::function::FunctionId;
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_transport::*;
use tokio::sync::Semaphore;

use crate::relay::Relay;

pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const ALL: [Transport; 3] = [Transport::Quic, Transport::Tls, Transport::Tcp];
pub const SECURED: [Transport; 2] = [Transport::Quic, Transport::Tls];

pub fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
    runtime.unwrap().block_on(async { tokio::time::timeout(Duration::from_secs(120), test).await.unwrap() });
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        pause(2).await;
    }
}

/// A worker that is younger than one handshake could be a restarted one, and runs no resend.
pub async fn outlast_a_handshake() {
    pause(2000).await;
}

pub async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

pub fn function(name: &str) -> Identity {
    Identity::Function { id: FunctionId::parse(name).unwrap(), revision: 1 }
}

pub fn settings(transport: Transport) -> LinkSettings {
    LinkSettings { transport, ..LinkSettings::default() }
}

pub fn credentials(authority: &Authority, identity: &Identity, lifetime: Duration) -> Credentials {
    let issued = authority.issue(identity, lifetime).unwrap();
    Credentials {
        authority_pem: authority.certificate_pem().to_owned(),
        certificate_pem: issued.certificate_pem,
        private_key_pem: issued.private_key_pem,
        ticket_key: Some(random_key()),
        reset_key: authority.reset_key(&identity.to_string()).unwrap(),
    }
}

pub fn grant(worker: &Credentials) -> TicketGrant {
    TicketGrant { key: worker.ticket_key.clone().unwrap(), expires: SystemTime::now() + HOUR }
}

pub fn request(method: &str, path: &str, body: impl Into<Body>) -> Call {
    Call::new(
        Request::builder().method(method).uri(path).header("host", "shop.test").body(body.into()).unwrap(),
    )
}

pub fn streamed(frames: impl IntoIterator<Item = Result<Frame<Bytes>, BoxError>, IntoIter: 'static>) -> Body {
    Body::boxed(StreamBody::new(stream::iter(frames)))
}

pub async fn post(link: &Link, path: &str, body: impl Into<Bytes>) -> Result<(Via, Bytes), CallError> {
    let reply = link.send(&mut request("POST", path, body.into())).await?;
    Ok((reply.via, reply.response.into_body().collect().await.unwrap().to_bytes()))
}

/// Echoes, unless the path says otherwise.
pub struct Function {
    pub runs: Cell<usize>,
    pub full: Cell<bool>,
    pub broken_bodies: Cell<usize>,
    pub callers: RefCell<Vec<Option<Identity>>>,
    pub attested_calls: Cell<usize>,
    /// Holds a call to `/wait` until it gets a permit.
    pub gate: Semaphore,
    /// Shared with each call that is still at work.
    pub at_work: Rc<()>,
    pub produced_bytes: Rc<Cell<usize>>,
}

impl Function {
    pub fn new() -> Rc<Self> {
        let (runs, full, broken_bodies, callers, attested_calls, at_work, produced_bytes) =
            Default::default();
        let gate = Semaphore::new(0);
        Rc::new(Self { runs, full, broken_bodies, callers, attested_calls, gate, at_work, produced_bytes })
    }

    pub fn open_calls(&self) -> usize {
        Rc::strong_count(&self.at_work) - 1
    }
}

impl Service for Function {
    async fn call(
        self: Rc<Self>,
        request: Request<Body>,
        caller: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        if self.full.get() {
            return Err(Rejected);
        }
        self.runs.set(self.runs.get() + 1);
        self.callers.borrow_mut().push(caller.as_deref().cloned());
        let attested = request.extensions().get::<AttestedCaller>().is_some();
        self.attested_calls.set(self.attested_calls.get() + usize::from(attested));
        let at_work = Rc::clone(&self.at_work);
        let (head, body) = request.into_parts();
        let mut response = Response::new(match head.uri.path() {
            "/wait" => {
                self.gate.acquire().await.unwrap().forget();
                body
            }
            "/endless" => {
                let (produced, chunk) = (Rc::clone(&self.produced_bytes), Bytes::from(vec![7; 32 << 10]));
                streamed(std::iter::repeat_with(move || {
                    produced.set(produced.get() + chunk.len());
                    Ok(Frame::data(chunk.clone()))
                }))
            }
            "/cut" => {
                let (function, start) = (Rc::clone(&self), stream::iter([Ok(Frame::data("start".into()))]));
                let failure = stream::once(async move {
                    Err(BoxError::from(format!("{:?}", function.gate.acquire().await)))
                });
                Body::boxed(StreamBody::new(futures_util::StreamExt::chain(start, failure)))
            }
            "/hasty" => Body::from("no need".to_owned()),
            "/length" => {
                // In a task of its own, which outlives a caller who leaves.
                let reading = tokio::task::spawn_local(async move {
                    let length = body.collect().await.map(|whole| whole.to_bytes().len());
                    self.broken_bodies.set(self.broken_bodies.get() + usize::from(length.is_err()));
                    length.unwrap_or(0)
                });
                Body::from(reading.await.unwrap().to_string())
            }
            "/pose" => {
                let response = Response::builder().status(503).header("x-qfaas-refused", "rejected");
                return Ok(response.body(Body::empty()).unwrap());
            }
            _ => body,
        });
        *response.headers_mut() = head.headers;
        response.headers_mut().remove("content-length");
        response.headers_mut().insert("x-target", head.uri.to_string().parse().unwrap());
        Ok(response.map(|body| body.holding(at_work)))
    }
}

pub struct Worker {
    pub address: SocketAddr,
    pub credentials: Credentials,
    pub keyring: Arc<Keyring>,
    pub function: Rc<Function>,
    pub server: Cell<Option<Server>>,
}

impl Worker {
    pub fn start(credentials: Credentials, settings: LinkSettings, listener: Listener) -> Self {
        let (address, keyring) = (listener.address(), Keyring::new(&credentials).unwrap());
        let function = Function::new();
        let server =
            listener.serve(Acceptor::new(Arc::clone(&keyring), settings), Rc::clone(&function)).unwrap();
        Self { address, credentials, keyring, function, server: Some(server).into() }
    }

    pub fn runs(&self) -> usize {
        self.function.runs.get()
    }
}

/// A gateway with a minted ticket for a worker behind a relay.
pub struct Rig {
    pub authority: Authority,
    pub settings: LinkSettings,
    pub keyring: Arc<Keyring>,
    pub worker: Worker,
    pub relay: Rc<Relay>,
    pub peer: Arc<Peer>,
    pub link: Link,
}

impl Rig {
    pub fn new(transport: Transport) -> Self {
        Self::with(settings(transport))
    }

    pub fn with(settings: LinkSettings) -> Self {
        let authority = Authority::generate().unwrap();
        let listener = Listener::bind(ANY_PORT, settings.transport).unwrap();
        let worker = Worker::start(credentials(&authority, &function("echo"), HOUR), settings, listener);
        let relay = Relay::start(worker.address);
        let keyring = Keyring::new(&credentials(&authority, &Identity::Gateway, HOUR)).unwrap();
        let peer = Peer::new(relay.address, function("echo"));
        peer.mint(&keyring, settings, &grant(&worker.credentials)).unwrap();
        let link = Dialer::new(Arc::clone(&keyring), settings).link(Arc::clone(&peer));
        Self { authority, settings, keyring, worker, relay, peer, link }
    }

    /// A link that goes around the relay, and has no ticket.
    pub fn direct_link(&self, keyring: Arc<Keyring>, expected: Identity) -> Link {
        Dialer::new(keyring, self.settings).link(Peer::new(self.worker.address, expected))
    }

    /// Replaces the worker as a crash would: unannounced, on the same port, with a new ticket key.
    pub async fn restart_worker(&mut self) {
        self.worker = self.crash_and_restart().await;
    }

    pub async fn crash_and_restart(&self) -> Worker {
        self.relay.pass_only(|_| false);
        self.relay.drop_tcp_replies.set(true);
        self.worker.server.take();
        let mut listener = None;
        until(|| {
            listener = Listener::bind(self.worker.address, self.settings.transport).ok();
            listener.is_some()
        })
        .await;
        // Lets the old worker's goodbye reach the relay, and die there.
        pause(20).await;
        let credentials = credentials(&self.authority, &function("echo"), HOUR);
        let worker = Worker::start(credentials, self.settings, listener.unwrap());
        self.relay.cut_tcp.notify_waiters();
        self.relay.drop_tcp_replies.set(false);
        self.relay.pass_only(|_| true);
        worker
    }
}

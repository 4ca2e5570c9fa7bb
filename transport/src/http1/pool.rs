//! Kept-alive HTTP/1.1 connections to one server.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::read_on::ReadOn;
use crate::error::with_causes;
use crate::socket::framing;
use crate::{Body, BoxError, CallError, SILENCE_LIMIT, headers, upgrade};

#[derive(Clone, Debug)]
pub enum Http1Target {
    Tcp(SocketAddr),
    /// The other end of a link, which a process in a sandbox finds outside.
    Peer(SocketAddr),
    Unix(PathBuf),
}

/// It never sends a request twice.
pub struct Http1Pool(Rc<Pool>);

struct Pool {
    target: Http1Target,
    keepalive: Duration,
    /// Oldest first. The newest is used, so that the rest can expire.
    idle: RefCell<VecDeque<(SendRequest<Body>, Instant)>>,
    expiring: Cell<bool>,
}

impl Http1Pool {
    pub fn new(target: Http1Target, keepalive: Duration) -> Self {
        Self(Rc::new(Pool { target, keepalive, idle: RefCell::default(), expiring: Cell::new(false) }))
    }

    /// Opens a connection for the next request, which then waits for neither end to set one up.
    pub async fn connect_ahead(&self) -> Result<(), BoxError> {
        let mut sender = self.0.connect().await?;
        sender.ready().await?;
        Rc::clone(&self.0).put_back(sender);
        Ok(())
    }

    /// The response comes without its hop-by-hop headers.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, CallError> {
        *request.version_mut() = Version::HTTP_11;
        if !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
        }
        let once_switched = upgrade::offer(&mut request);
        if request.body().is_end_stream()
            && let Some(length) = request.headers_mut().get_mut(CONTENT_LENGTH)
        {
            // hyper would send any other length as it is, and the server take the next request for the body.
            *length = HeaderValue::from_static("0");
        }
        if matches!(*request.method(), Method::GET | Method::HEAD)
            && request.body().size_hint().exact().is_none()
        {
            Box::pin(announce_body(&mut request)).await?;
        }
        loop {
            let (mut sender, reused) = match self.0.take_idle() {
                Some(sender) => (sender, true),
                None => (
                    Box::pin(self.0.connect())
                        .await
                        .map_err(|error| CallError::Unreachable(error.to_string()))?,
                    false,
                ),
            };
            match sender.try_send_request(request).await {
                Ok(response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                    let unasked = || CallError::Interrupted("it switched protocols unasked".into());
                    let joined = Box::pin(upgrade::join(response, once_switched.ok_or_else(unasked)?)).await;
                    return joined.map_err(|error| CallError::Interrupted(with_causes(&error)));
                }
                Ok(mut response) => {
                    framing::settle(response.headers_mut()).map_err(|cause| {
                        CallError::Interrupted(format!("its answer is malformed: {cause}"))
                    })?;
                    upgrade::unmark(response.headers_mut());
                    headers::strip_hop_by_hop(response.headers_mut());
                    let lease = Lease { pool: Rc::downgrade(&self.0), sender: Some(sender) };
                    let read_whole = lease.sender.as_ref().is_some_and(SendRequest::is_ready);
                    return Ok(response
                        .map(|body| if read_whole { body.into() } else { Body::from(body).holding(lease) }));
                }
                Err(mut failure) => match (failure.take_message(), failure.into_error()) {
                    (Some(unsent), _) if reused => request = unsent,
                    (Some(_), error) => return Err(CallError::Unreachable(with_causes(&error))),
                    (None, error) if error.is_user() => {
                        return Err(CallError::RequestBody(with_causes(&error)));
                    }
                    (None, error) => return Err(CallError::Interrupted(with_causes(&error))),
                },
            }
        }
    }
}

impl Pool {
    fn take_idle(&self) -> Option<SendRequest<Body>> {
        let mut idle = self.idle.borrow_mut();
        // One that is neither closed nor ready is still finishing its last call.
        for index in (0..idle.len()).rev() {
            if idle[index].0.is_closed() {
                idle.remove(index);
            } else if idle[index].0.is_ready() {
                return idle.remove(index).map(|(sender, _)| sender);
            }
        }
        None
    }

    async fn connect(&self) -> Result<SendRequest<Body>, BoxError> {
        let connecting = async {
            match &self.target {
                Http1Target::Tcp(address) | Http1Target::Peer(address) => {
                    let stream = match self.target {
                        Http1Target::Peer(_) => crate::outside::connect(*address).await?,
                        _ => TcpStream::connect(address).await?,
                    };
                    stream.set_nodelay(true)?;
                    start(stream).await
                }
                Http1Target::Unix(path) => loop {
                    match UnixStream::connect(path).await {
                        // Its queue is full. TCP would wait here too.
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                            tokio::time::sleep(Duration::from_millis(2)).await;
                        }
                        stream => break start(stream?).await,
                    }
                },
            }
        };
        tokio::time::timeout(SILENCE_LIMIT, connecting).await.map_err(|_| "it accepts no connection")?
    }

    fn put_back(self: Rc<Self>, sender: SendRequest<Body>) {
        self.idle.borrow_mut().push_back((sender, Instant::now()));
        if !self.expiring.replace(true) {
            let pool = Rc::downgrade(&self);
            tokio::task::spawn_local(async move {
                while let Some(deadline) = pool.upgrade().and_then(|pool| pool.close_expired()) {
                    tokio::time::sleep_until(deadline.into()).await;
                }
            });
        }
    }

    /// Returns when the next one expires.
    fn close_expired(&self) -> Option<Instant> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(_, since)| since.elapsed() < self.keepalive);
        self.expiring.set(!idle.is_empty());
        idle.front()?.1.checked_add(self.keepalive)
    }
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Body>, BoxError> {
    let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(ReadOn(stream))).await?;
    tokio::task::spawn_local(connection.with_upgrades());
    Ok(sender)
}

/// Gives its connection back to the pool when the response is done with.
struct Lease {
    pool: Weak<Pool>,
    sender: Option<SendRequest<Body>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(pool), Some(sender)) = (self.pool.upgrade(), self.sender.take())
            && !pool.keepalive.is_zero()
            && !sender.is_closed()
        {
            pool.put_back(sender);
        }
    }
}

/// hyper takes a GET or HEAD of unknown length to have no body, and would drop it. Whether there is
/// one shows only when its first piece or its end arrives.
async fn announce_body(request: &mut Request<Body>) -> Result<(), CallError> {
    let first = request.body_mut().frame().await.transpose();
    if let Some(first) = first.map_err(|error| CallError::RequestBody(with_causes(error.as_ref())))? {
        let rest = BodyStream::new(std::mem::take(request.body_mut()));
        *request.body_mut() = Body::boxed(StreamBody::new(stream::iter([Ok(first)]).chain(rest)));
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    } else {
        *request.body_mut() = Body::empty();
    }
    Ok(())
}

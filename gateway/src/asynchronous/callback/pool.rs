//! Connections to receivers, kept for the next callback.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

const MAX_IDLE: usize = 128;
/// Less than the 5 s after which Node and Apache close one.
const KEPT_FOR: Duration = Duration::from_secs(4);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Dropping it closes it, whatever it was doing.
pub(super) struct Connection {
    pub sender: hyper::client::conn::http1::SendRequest<Full<Bytes>>,
    address: SocketAddr,
    /// What the receiver's certificate was checked for.
    tls_name: Option<String>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub async fn start(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: SocketAddr,
        tls_name: Option<&str>,
    ) -> hyper::Result<Self> {
        let mut builder = hyper::client::conn::http1::Builder::new();
        builder.title_case_headers(true).max_buf_size(MAX_HEAD_BYTES);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Self { sender, address, tls_name: tls_name.map(str::to_owned), _driver })
    }
}

#[derive(Default)]
pub(super) struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// The oldest first, each with its end.
    connections: Vec<(Connection, Instant)>,
    is_swept: bool,
}

impl Pool {
    pub fn take(&self, addresses: &[SocketAddr], tls_name: Option<&str>) -> Option<Connection> {
        let connections = &mut self.0.lock().connections;
        let place = connections.iter().rposition(|(kept, _)| {
            addresses.contains(&kept.address)
                && kept.tls_name.as_deref() == tls_name
                && kept.sender.is_ready()
        })?;
        Some(connections.remove(place).0)
    }

    pub fn keep(&self, connection: Connection) {
        let mut idle = self.0.lock();
        if idle.connections.len() == MAX_IDLE {
            idle.connections.remove(0);
        }
        idle.connections.push((connection, Instant::now() + KEPT_FOR));
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

/// Ends with the last connection, so that an idle gateway has no timer for it.
async fn sweep(pool: Weak<Mutex<Idle>>) {
    let next_end = || {
        let (pool, now) = (pool.upgrade()?, Instant::now());
        let mut idle = pool.lock();
        idle.connections.retain(|(_, end)| *end > now);
        idle.is_swept = !idle.connections.is_empty();
        idle.connections.first().map(|(_, end)| *end)
    };
    while let Some(end) = next_end() {
        tokio::time::sleep_until(end.into()).await;
    }
}

//! HTTP/2 on TLS 1.3, with the identities of the QUIC links: their fallback, and their baseline.

mod client;
mod server;
mod stream;
mod upload;

use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::TcpStream;

pub(crate) use client::{Line, client_context, connect, handshake, mint, new_client};
pub(crate) use server::serve;
pub(crate) use stream::Handle;
pub(crate) use upload::Tether;

const ALPN: &[u8] = b"\x02h2";

/// The largest that HTTP/2 allows. Only streams have limits that bind, as on QUIC.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
const MAX_FRAME_BYTES: u32 = 256 << 10;

/// How long a connection may be quiet before it is pinged.
const CALLER_PING: Duration = Duration::from_secs(1);
const CALLEE_PING: Duration = Duration::from_secs(20);

/// Runs hyper's HTTP/2 tasks on the current thread.
#[derive(Clone, Copy, Debug)]
pub struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

/// BoringSSL reads each record's header and body separately, which would be two system calls.
pub fn buffered(stream: TcpStream) -> BufReader<TcpStream> {
    BufReader::with_capacity(64 << 10, stream)
}

//! A function in another container of the pod, which the kubelet starts and stops.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use qfaas_transport::{Http1Pool, Http1Target};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::http::Proxy;
use super::server::SERVER_KEEPALIVE;

/// The kubelet decides how long a start may take.
pub async fn listening(port: u16) -> Proxy {
    let (address, started) = (SocketAddr::from((Ipv4Addr::LOCALHOST, port)), Instant::now());
    while TcpStream::connect(address).await.is_err() {
        sleep((started.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(100))).await;
    }
    let pool = Http1Pool::new(Http1Target::Tcp(address), SERVER_KEEPALIVE);
    Proxy { pool, group: None, fronts_a_watchdog: true, path_prefix: String::new(), buffer_limit: None }
}

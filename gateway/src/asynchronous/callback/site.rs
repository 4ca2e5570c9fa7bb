//! The facts that the policy needs: this machine's addresses, the platform's, and those of a name.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_transport::socket::reachable;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::policy::Surroundings;
use super::url::{Host, split_port};
use crate::directory::Directory;

/// How long the addresses of this machine and of the platform's servers are believed.
const FRESH: Duration = Duration::from_secs(5);
/// A look-up can't be cancelled, and holds a thread for as long as the name's owner likes.
const MAX_LOOKUPS: usize = 64;

/// A server that belongs to the platform.
#[derive(Clone)]
pub(super) struct Reserved {
    what: &'static str,
    host: Host,
    port: u16,
}

impl Reserved {
    /// Takes a URL, or `HOST:PORT`.
    pub fn parse(what: &'static str, url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("", url.trim()));
        let (host, port) = split_port(rest.rsplit('@').next()?.split('/').next()?).ok()?;
        let usual = match scheme {
            "http" => 80,
            "https" => 443,
            _ => 4222,
        };
        Some(Self { what, host: Host::parse(host).ok()?, port: port.unwrap_or(usual) })
    }
}

pub(super) struct Site {
    directory: Arc<Directory>,
    interfaces: Mutex<Vec<IpAddr>>,
    /// Each with its last known addresses.
    reserved: Vec<(Reserved, Mutex<Vec<IpAddr>>)>,
    refreshed: tokio::sync::Mutex<Option<Instant>>,
    was_refreshed: AtomicBool,
    lookups: Arc<Semaphore>,
}

impl Site {
    pub fn new(directory: Arc<Directory>, reserved: Vec<Reserved>) -> Self {
        let with_addresses = |server: Reserved| {
            let addresses = without_dns(&server.host).unwrap_or_default();
            (server, Mutex::new(addresses))
        };
        Self {
            directory,
            interfaces: Mutex::new(interfaces().unwrap_or_default()),
            reserved: reserved.into_iter().map(with_addresses).collect(),
            refreshed: tokio::sync::Mutex::new(None),
            was_refreshed: AtomicBool::new(false),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }

    pub async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        look_up(name, Arc::clone(&self.lookups).acquire_owned().await.ok()).await
    }

    /// What can't be looked up again keeps the addresses that it had. Only the first look-up is waited
    /// for by all, so that a slow name server does not hold up callbacks that need none.
    pub async fn refresh(&self) {
        let mut refreshed = match self.refreshed.try_lock() {
            Ok(refreshed) => refreshed,
            Err(_) if self.was_refreshed.load(Ordering::Acquire) => return,
            Err(_) => self.refreshed.lock().await,
        };
        if refreshed.is_some_and(|then| then.elapsed() < FRESH) {
            return;
        }
        if let Ok(addresses) = interfaces() {
            *self.interfaces.lock() = addresses;
        }
        for (server, known) in &self.reserved {
            if let (Host::Name(name), None) = (&server.host, without_dns(&server.host))
                && let Ok(addresses) = look_up(name, None).await
            {
                *known.lock() = addresses;
            }
        }
        *refreshed = Some(Instant::now());
        self.was_refreshed.store(true, Ordering::Release);
    }
}

async fn look_up(name: &str, turn: Option<OwnedSemaphorePermit>) -> io::Result<Vec<IpAddr>> {
    let name = name.to_owned();
    let found = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        (name, 0).to_socket_addrs()
    });
    Ok(found.await??.map(|address| address.ip()).collect())
}

fn interfaces() -> io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}

pub(super) fn without_dns(host: &Host) -> Option<Vec<IpAddr>> {
    match host {
        Host::Address(address) => Some(vec![*address]),
        Host::Name(_) => {
            let is_loopback = host.name()?.rsplit('.').next() == Some("localhost");
            is_loopback.then(|| vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
        }
    }
}

impl Surroundings for Site {
    fn is_local(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.interfaces.lock().contains(&address)
    }

    fn is_private(&self, name: &str) -> bool {
        self.directory.find(name).is_some_and(|function| function.state.load().callers.is_some())
    }

    fn platform(&self) -> Vec<(SocketAddr, &'static str)> {
        let mut servers = Vec::new();
        for (Reserved { what, port, .. }, known) in &self.reserved {
            servers.extend(known.lock().iter().map(|host| (reachable(SocketAddr::new(*host, *port)), *what)));
        }
        let workers = self.directory.replica_addresses().into_iter();
        servers.extend(workers.map(|worker| (reachable(worker), "a function's worker")));
        servers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_read_from_any_form_of_its_address() {
        for (url, host, port) in [
            ("nats://me:a/b@Nats.openfaas", "nats.openfaas", 4222),
            (" [::1]:4223", "[::1]", 4223),
            ("http://provider/base", "provider", 80),
        ] {
            let server = Reserved::parse("", url).unwrap();
            assert_eq!((server.host, server.port), (Host::parse(host).unwrap(), port));
        }
    }
}

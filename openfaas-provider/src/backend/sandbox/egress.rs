//! A sandbox's way out. Its network has only loopback, where the provider listens for each destination
//! that is allowed, and carries the connections on. `/etc/hosts` leads there, so clients need no setup.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::function::FunctionId;
use qfaas_api::sandbox::Destination;
use qfaas_transport::socket::accept;
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Names get the addresses after this one.
const NAMES: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 0);
/// In one sandbox. Further ones wait.
const MOST_CONNECTIONS: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Clouds' metadata services that are not on a link-local address.
const METADATA: [&str; 3] = ["100.100.100.200", "168.63.129.16", "fd00:ec2::254"];

#[derive(Clone, Default)]
pub struct Egress {
    function: String,
    /// `true` for one that the operator named, which may be anywhere.
    destinations: BTreeMap<Destination, bool>,
    local_ports: Vec<u16>,
}

impl Egress {
    pub fn new(function: &FunctionId, asked: &[Destination], local_ports: &[u16]) -> Self {
        let destinations = asked.iter().map(|destination| (destination.clone(), false)).collect();
        Self { function: function.to_string(), destinations, local_ports: local_ports.to_vec() }
    }

    /// Adds the server of each URL in one of the operator's own settings.
    pub fn trust(&mut self, setting: &str) {
        self.destinations.extend(servers_in(setting).map(|destination| (destination, true)));
    }

    pub fn listeners(&self) -> usize {
        self.destinations.len()
    }

    /// Lines for `/etc/hosts`.
    pub fn hosts(&self) -> String {
        let names: BTreeMap<_, _> = self.destinations.keys().map(|it| (&it.host, self.inside(it))).collect();
        let is_named = |address: &Ipv4Addr| address.octets()[..2] == NAMES.octets()[..2];
        let named = names.into_iter().filter(|(_, address)| is_named(address));
        named.map(|(name, address)| format!("{address} {name}\n")).collect()
    }

    /// Where the sandbox finds a destination.
    fn inside(&self, Destination { host, .. }: &Destination) -> Ipv4Addr {
        if host == "localhost" {
            return Ipv4Addr::LOCALHOST;
        }
        let place = self.destinations.keys().take_while(|other| other.host != *host).count();
        host.parse().unwrap_or(Ipv4Addr::from_bits(NAMES.to_bits() + 1 + place as u32))
    }

    /// Takes a new socket of the sandbox's network for each destination. Whoever made that network has every
    /// right in it, so this needs no root even for a low port.
    pub fn serve(self, sockets: Vec<OwnedFd>, tasks: &mut JoinSet<()>) -> io::Result<()> {
        let (egress, room) = (Rc::new(self), Arc::new(Semaphore::new(MOST_CONNECTIONS)));
        let mut taken = Vec::new();
        for (socket, destination) in sockets.into_iter().zip(egress.destinations.keys()) {
            let address = SocketAddrV4::new(egress.inside(destination), destination.port);
            // As with localhost and 127.0.0.1.
            if taken.contains(&address) {
                continue;
            }
            let listener = listen(socket, address, taken.len()).map_err(|error| {
                io::Error::other(format!("cannot open the way to {destination}: {error}"))
            })?;
            taken.push(address);
            tasks.spawn_local(egress.clone().relay(listener, destination.clone(), room.clone()));
        }
        Ok(())
    }

    async fn relay(self: Rc<Self>, listener: TcpListener, destination: Destination, room: Arc<Semaphore>) {
        let mut connections = JoinSet::new();
        loop {
            let (mut inner, _) = accept(&listener).await;
            let place = room.clone().acquire_owned().await;
            while connections.try_join_next().is_some() {}
            let (egress, destination) = (self.clone(), destination.clone());
            connections.spawn_local(async move {
                let _place = place;
                let outer = timeout(CONNECT_TIMEOUT, egress.connect(&destination)).await;
                match outer.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                    Ok(mut outer) => {
                        if tokio::io::copy_bidirectional(&mut inner, &mut outer).await.is_ok() {
                            return;
                        }
                        reset(outer);
                    }
                    Err(error) => {
                        tracing::warn!("function {} cannot reach {destination}: {error}", egress.function)
                    }
                }
                reset(inner);
            });
        }
    }

    /// It checks the very addresses that it connects to, so a name that changes its meaning gains nothing.
    async fn connect(&self, destination: &Destination) -> io::Result<TcpStream> {
        let mut addresses: Vec<_> = lookup_host((&*destination.host, destination.port)).await?.collect();
        if self.destinations.get(destination) != Some(&true) {
            let refusal = |address: &SocketAddr| refusal(*address, &self.local_ports, is_own);
            let first = addresses.iter().find_map(refusal);
            addresses.retain(|address| refusal(address).is_none());
            if let Some(refusal) = first.filter(|_| addresses.is_empty()) {
                return Err(io::Error::other(refusal));
            }
        }
        let stream = TcpStream::connect(&addresses[..]).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// So that a cut is never taken for a clean end.
fn reset(stream: TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
}

fn refusal(address: SocketAddr, local_ports: &[u16], is_own: fn(IpAddr) -> bool) -> Option<String> {
    let (ip, port) = (address.ip().to_canonical(), address.port());
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    if is_link_local || METADATA.iter().any(|known| known.parse() == Ok(ip)) {
        return Some(format!(
            "{ip} is where clouds serve a machine's credentials, which no sandbox may reach"
        ));
    }
    let is_closed = !local_ports.contains(&port) && (ip.is_loopback() || ip.is_unspecified() || is_own(ip));
    is_closed.then(|| {
        format!("{ip} is this machine, whose ports only the operator opens: --sandbox-local-port {port}")
    })
}

/// In doubt, it is.
fn is_own(ip: IpAddr) -> bool {
    if_addrs::get_if_addrs().map_or(true, |interfaces| interfaces.iter().any(|it| it.ip() == ip))
}

fn listen(socket: OwnedFd, address: SocketAddrV4, number: usize) -> io::Result<TcpListener> {
    if !address.ip().is_loopback() {
        add_to_loopback(&socket, *address.ip(), number)?;
    }
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, 1024)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    TcpListener::from_std(socket.into())
}

/// Acts on the network that the socket is in.
fn add_to_loopback(socket: &OwnedFd, ip: Ipv4Addr, number: usize) -> io::Result<()> {
    // A `struct ifreq`: an alias's name in 16 bytes, then a `struct sockaddr_in`.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    let name = format!("lo:{number}");
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[16..18].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
    request[20..24].copy_from_slice(&ip.octets());
    // SAFETY: the kernel reads one `ifreq` from the buffer, which has that size.
    let failed = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, request.as_mut_ptr()) } < 0;
    match io::Error::last_os_error() {
        // Another port of the same host has added it.
        error if failed && error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn servers_in(text: &str) -> impl Iterator<Item = Destination> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    lines.flat_map(|line| line.split([' ', '\t', '=', ',', '"', '\''])).filter_map(|word| {
        let (scheme, rest) = word.split_once("://")?;
        let authority = rest.split(['/', '?']).next()?.rsplit('@').next()?;
        let usual_port = if scheme == "https" { 443 } else { 80 };
        authority.parse().or_else(|_| format!("{authority}:{usual_port}").parse()).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_machine_opens_by_the_port_and_a_metadata_service_never() {
        let is_refused = |address: &str| {
            refusal(address.parse().unwrap(), &[80], |ip| ip == Ipv4Addr::new(192, 0, 2, 1)).is_some()
        };
        for address in ["127.0.0.2:81", "[::ffff:127.0.0.1]:81", "[::]:81", "192.0.2.1:81", "169.254.0.1:80"]
        {
            assert!(is_refused(address), "{address}");
        }
        for address in ["127.0.0.1:80", "192.0.2.1:80", "192.0.2.2:81"] {
            assert!(!is_refused(address), "{address}");
        }
    }

    #[test]
    fn a_name_has_one_address_for_all_its_ports() {
        let mut egress = Egress::default();
        egress
            .trust("url = https://user:word@b.test/x http://b.test:81\n# http://c.test\nproxy=http://a.test");
        assert_eq!((egress.listeners(), &*egress.hosts()), (3, "127.77.0.1 a.test\n127.77.0.2 b.test\n"));
    }
}

//! Picks the TCP port for a function that is told one in `PORT`.
//!
//! The function binds it some time later, and nobody else may take it in between. The kernel won't,
//! because the port is below the range that it hands out. Other handlers won't, because each first
//! binds the UDP port of the same number, as a lock.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use rustix::net::{AddressFamily, SocketType};

const PORTS: Range<u16> = 20_000..30_000;

pub struct ReservedPort {
    pub address: SocketAddr,
    _lock: UdpSocket,
}

impl ReservedPort {
    /// Handlers that pass different numbers start their search in different places.
    pub fn find(start: usize) -> io::Result<Self> {
        let mut ports = PORTS.cycle().skip(start % PORTS.len()).take(PORTS.len());
        let outcome = ports.find_map(|port| match Self::reserve(port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => None,
            outcome => Some(outcome),
        });
        outcome.unwrap_or_else(|| Err(io::Error::other(format!("all of {PORTS:?} are in use"))))
    }

    fn reserve(port: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let lock = UdpSocket::bind(address)?;
        // The strictest bind that the function might make: every address, without SO_REUSEADDR.
        let probe = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        rustix::net::bind(&probe, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))?;
        Ok(Self { address, _lock: lock })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_port_is_given_out_once_though_nobody_listens_yet() {
        let start = std::process::id() as usize;
        let (first, second) = (ReservedPort::find(start).unwrap(), ReservedPort::find(start).unwrap());
        assert_ne!(first.address, second.address);

        let taken = first.address;
        let _function = TcpListener::bind(taken).unwrap();
        drop(first);
        assert_ne!(ReservedPort::find(start).unwrap().address, taken);
    }
}

//! Listening sockets, as every listener of qfaas wants them, and the guards on what they accept.

pub mod framing;
pub mod room;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::num::NonZeroUsize;
use std::sync::Once;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::outside;

pub const UDP_BUFFER_BYTES: usize = 4 << 20;
const TCP_BACKLOG: i32 = 4096;
const FREE_PORT_TRIES: usize = 64;

pub fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    listen(Socket::new(Domain::for_address(address), Type::STREAM, None)?, address)
}

/// For callers from outside, where the process is in a sandbox.
pub(crate) fn bind_outer_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    listen(outside::open(address, Type::STREAM)?, address)
}

fn listen(socket: Socket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(TCP_BACKLOG)?;
    Ok(socket.into())
}

/// Binds one port for TCP and UDP, with a UDP socket for each thread.
pub fn bind_both(address: SocketAddr, threads: NonZeroUsize) -> io::Result<(TcpListener, Vec<UdpSocket>)> {
    let mut tries = if address.port() == 0 { FREE_PORT_TRIES } else { 1 };
    loop {
        let udp = bind_udp_group(address, threads)?;
        tries -= 1;
        match bind_outer_tcp(udp[0].local_addr()?) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && tries > 0 => {}
            bound => return Ok((bound?, udp)),
        }
    }
}

/// Where this machine reaches a listener, also one that is bound to every address.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

/// Waits for a connection. Failures such as a lack of descriptors pass, so they only slow it down.
pub async fn accept(listener: &tokio::net::TcpListener) -> (tokio::net::TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // This fails only on a connection that is already gone, which the first read reports.
                let _ = stream.set_nodelay(true);
                return (stream, peer);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}. If files ran out, raise `ulimit -n`");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

pub(crate) fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = udp_socket(address)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// The first socket binds alone, so that a port which another process holds is still reported busy.
fn bind_udp_group(address: SocketAddr, threads: NonZeroUsize) -> io::Result<Vec<UdpSocket>> {
    let mut group = vec![bind_udp(address)?];
    // Only Linux spreads datagrams over the sockets that share a port.
    if cfg!(target_os = "linux") && threads.get() > 1 {
        let address = group[0].local_addr()?;
        SockRef::from(&group[0]).set_reuse_port(true)?;
        for _ in 1..threads.get() {
            let socket = udp_socket(address)?;
            socket.set_reuse_port(true)?;
            socket.bind(&address.into())?;
            group.push(socket.into());
        }
    }
    Ok(group)
}

fn udp_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = outside::open(address, Type::DGRAM)?;
    socket.set_nonblocking(true)?;
    // Some systems refuse a size that others only cap. Either way the default stays, and works.
    let _ = socket.set_recv_buffer_size(UDP_BUFFER_BYTES);
    let _ = socket.set_send_buffer_size(UDP_BUFFER_BYTES);
    Ok(socket)
}

/// Says once if the system caps UDP buffers below what large bodies need.
pub fn warn_of_small_buffers(socket: &UdpSocket) {
    static WARNED: Once = Once::new();
    if let Ok(bytes) = SockRef::from(socket).recv_buffer_size()
        && bytes < UDP_BUFFER_BYTES
    {
        WARNED.call_once(|| {
            tracing::warn!(
                "UDP buffers are small, which slows large bodies over QUIC. To raise them: \
                 sudo sysctl -w net.core.rmem_max={UDP_BUFFER_BYTES} net.core.wmem_max={UDP_BUFFER_BYTES}"
            );
        });
    }
}

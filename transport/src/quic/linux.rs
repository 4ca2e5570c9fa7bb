//! What Linux knows about a path: its MTU, and that nothing listens at its end.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use rustix::net::sockopt;
use socket2::SockAddr;

/// Connecting a UDP socket looks up the route and sends nothing.
pub(super) fn route_mtu(peer: SocketAddr) -> io::Result<usize> {
    // A sandbox has a loopback like its host's, which spares its first call a question to the provider.
    let socket = match peer.ip().is_loopback() {
        true => socket2::Socket::new(socket2::Domain::for_address(peer), socket2::Type::DGRAM, None)?,
        false => crate::outside::open(peer, socket2::Type::DGRAM)?,
    };
    socket.connect(&peer.into())?;
    Ok(if peer.is_ipv4() { sockopt::ip_mtu(&socket) } else { sockopt::ipv6_mtu(&socket) }? as usize)
}

/// A datagram that an ICMP message says was not delivered.
pub(super) struct Bounce {
    pub destination: Option<SocketAddr>,
    pub port_closed: bool,
    pub quoted_bytes: usize,
}

/// Takes one report from the socket's error queue, with the datagram's start in `quote`.
/// quinn-udp's reader of this queue drops the destination and the quote.
pub(super) fn next_bounce(socket: &UdpSocket, quote: &mut [u8]) -> io::Result<Bounce> {
    let mut control = [0_u64; 32];
    let mut buffer = libc::iovec { iov_base: quote.as_mut_ptr().cast(), iov_len: quote.len() };
    // SAFETY: all zeroes is a valid, empty `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = &raw mut buffer;
    message.msg_iovlen = 1;
    message.msg_control = control.as_mut_ptr().cast();
    message.msg_controllen = size_of_val(&control) as _;
    // SAFETY: each pointer in `message` is to a live buffer of the length given beside it, and the
    // address's length is set to what the kernel wrote.
    let (quoted_bytes, destination) = unsafe {
        SockAddr::try_init(|storage, length| {
            message.msg_name = storage.cast();
            message.msg_namelen = *length;
            let read = libc::recvmsg(socket.as_raw_fd(), &raw mut message, libc::MSG_ERRQUEUE);
            *length = message.msg_namelen;
            usize::try_from(read).map_err(|_| io::Error::last_os_error())
        })
    }?;
    let mut port_closed = false;
    // SAFETY: the kernel filled `control`, which is aligned for these headers and still alive, and
    // the two macros stay within it. A message of either type holds a `sock_extended_err`.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(&raw const message);
        while let Some(header) = next.as_ref() {
            if let (libc::SOL_IP, libc::IP_RECVERR) | (libc::SOL_IPV6, libc::IPV6_RECVERR) =
                (header.cmsg_level, header.cmsg_type)
            {
                let error = libc::CMSG_DATA(next).cast::<libc::sock_extended_err>().read_unaligned();
                port_closed = error.ee_errno == libc::ECONNREFUSED as u32;
            }
            next = libc::CMSG_NXTHDR(&raw const message, next);
        }
    }
    Ok(Bounce { destination: destination.as_socket(), port_closed, quoted_bytes })
}

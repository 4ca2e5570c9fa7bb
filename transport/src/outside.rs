//! Sockets for the links of a process whose own network leads nowhere.
//!
//! A socket stays in the network where it was made. So a handler in a sandbox asks its provider for each
//! one that faces a gateway, and then uses it like any other: no packet is relayed.

use std::io;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};

#[cfg(target_os = "linux")]
pub use self::linux::{borrow_from, lend, receive, send};

pub(crate) fn open(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    #[cfg(target_os = "linux")]
    if let Some(borrowed) = linux::borrow(address, kind) {
        return borrowed;
    }
    Socket::new(Domain::for_address(address), kind, None)
}

pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = open(address, Type::STREAM)?;
    socket.set_nonblocking(true)?;
    TcpSocket::from_std_stream(socket.into()).connect(address).await
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{IoSlice, IoSliceMut};
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
    use std::os::unix::net::UnixStream;
    use std::sync::{Mutex, OnceLock, PoisonError};
    use std::time::Duration;

    use rustix::net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    };

    use super::*;

    /// The thread waits, since an answer takes microseconds and a link needs few sockets.
    const ANSWER_WAIT: Duration = Duration::from_secs(10);
    /// The bits of a request, which its answer repeats.
    const IPV6: u8 = 1;
    const DATAGRAMS: u8 = 2;

    static LENDER: OnceLock<Mutex<UnixStream>> = OnceLock::new();

    /// From now on, this process's links use sockets from whoever calls [`lend`] on the other end.
    pub fn borrow_from(lender: UnixStream) -> io::Result<()> {
        lender.set_read_timeout(Some(ANSWER_WAIT))?;
        LENDER.set(Mutex::new(lender)).map_err(|_| io::ErrorKind::AlreadyExists.into())
    }

    pub(super) fn borrow(address: SocketAddr, kind: Type) -> Option<io::Result<Socket>> {
        let lender = LENDER.get()?.lock().unwrap_or_else(PoisonError::into_inner);
        let request =
            if address.is_ipv6() { IPV6 } else { 0 } | if kind == Type::DGRAM { DATAGRAMS } else { 0 };
        let ask = || {
            send(&*lender, request, None)?;
            loop {
                match receive(&*lender)? {
                    // The answer to a request that was given up.
                    (answer, _) if answer != request => {}
                    (_, Some(socket)) => return Ok(Socket::from(socket)),
                    (_, None) => return Err(io::Error::other("the provider could not open such a socket")),
                }
            }
        };
        Some(ask())
    }

    /// Answers one request.
    pub fn lend(borrower: impl AsFd) -> io::Result<()> {
        let (request, _) = receive(&borrower)?;
        let domain = if request & IPV6 == 0 { Domain::IPV4 } else { Domain::IPV6 };
        let kind = if request & DATAGRAMS == 0 { Type::STREAM } else { Type::DGRAM };
        send(&borrower, request, Socket::new(domain, kind, None).ok().as_ref().map(AsFd::as_fd))
    }

    /// Sends one byte on a Unix socket, which may carry a descriptor.
    pub fn send(channel: impl AsFd, byte: u8, descriptor: Option<BorrowedFd>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut carried = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            carried.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let byte = [byte];
        let attempt = || sendmsg(&channel, &[IoSlice::new(&byte)], &mut carried, SendFlags::NOSIGNAL);
        Ok(rustix::io::retry_on_intr(attempt).map(drop)?)
    }

    pub fn receive(channel: impl AsFd) -> io::Result<(u8, Option<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut byte, mut carried) = ([0], RecvAncillaryBuffer::new(&mut space));
        let attempt =
            || recvmsg(&channel, &mut [IoSliceMut::new(&mut byte)], &mut carried, RecvFlags::CMSG_CLOEXEC);
        if rustix::io::retry_on_intr(attempt)?.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let descriptor = carried.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((byte[0], descriptor))
    }
}

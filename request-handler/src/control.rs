//! The handler's end of the socket to its provider.

use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream as InheritedSocket;

use qfaas_api::control::{CONTROL_FD_FLAG, FromHandler, ToHandler};
use qfaas_api::protocol;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::failure::{Failure, while_trying};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const UNDERSTAND: &str = "understand its provider";

/// Takes over the descriptor, and keeps it from every process that the handler starts.
pub fn inherit(descriptor: RawFd) -> Result<InheritedSocket, Failure> {
    let take = || {
        // SAFETY: this sets a flag, and fails harmlessly on a number that is not an open descriptor.
        if unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: it is open, and inherited: this process has opened nothing yet, so nothing else owns it.
        let mut socket = unsafe { InheritedSocket::from_raw_fd(descriptor) };
        // In a container it comes as standard input, which not every runtime can add to.
        if descriptor == libc::STDIN_FILENO {
            let moved = socket.try_clone()?;
            let _ = std::mem::replace(&mut socket, moved).into_raw_fd();
            rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        }
        socket.local_addr()?;
        socket.set_nonblocking(true)?;
        Ok(socket)
    };
    take().map_err(while_trying(format!("use {CONTROL_FD_FLAG} {descriptor} as a Unix socket")))
}

pub struct Control {
    /// `None` in a guest, which no provider can reach.
    socket: Option<UnixStream>,
    unread: Vec<u8>,
}

impl Control {
    pub fn new(socket: InheritedSocket) -> Result<Self, Failure> {
        let socket = UnixStream::from_std(socket).map_err(while_trying("watch its control socket"))?;
        Ok(Self { socket: Some(socket), unread: Vec::with_capacity(4096) })
    }

    /// It hears nothing, and drops what it is told.
    pub fn absent() -> Self {
        Self { socket: None, unread: Vec::new() }
    }

    pub fn is_absent(&self) -> bool {
        self.socket.is_none()
    }

    /// Loses nothing when it is cancelled.
    pub async fn receive(&mut self) -> Result<ToHandler, Failure> {
        let Some(socket) = &mut self.socket else { return std::future::pending().await };
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let message = protocol::read(&self.unread[..end]);
                self.unread.drain(..=end);
                match message.map_err(while_trying(UNDERSTAND))? {
                    ToHandler::Unknown => continue,
                    known => return Ok(known),
                }
            }
            if self.unread.len() > MAX_MESSAGE_BYTES {
                return Err(misunderstood(&format!("a message passes {MAX_MESSAGE_BYTES} bytes")));
            }
            if !matches!(socket.read_buf(&mut self.unread).await, Ok(1..)) {
                return Err(Failure::ProviderGone);
            }
        }
    }

    pub async fn send(&mut self, message: &FromHandler) -> Result<(), Failure> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        let line = protocol::write(message).map_err(while_trying("write to its provider"))?;
        socket.write_all(&line).await.map_err(|_| Failure::ProviderGone)
    }
}

pub fn misunderstood(what: &str) -> Failure {
    while_trying(UNDERSTAND)(format!("{what}; install qfaas and qfaas-handler of one version"))
}

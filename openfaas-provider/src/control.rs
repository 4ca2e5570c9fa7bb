//! The provider's end of a handler's control socket.

use std::io;

use qfaas_api::control::{FromHandler, ToHandler};
use qfaas_api::protocol::{self, Unreadable};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

const MAX_MESSAGE_BYTES: usize = 64 * 1024;

pub struct Control {
    socket: BufReader<UnixStream>,
    partial: Vec<u8>,
}

impl Control {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: BufReader::with_capacity(512, socket), partial: Vec::new() }
    }

    /// Never waits long: at most two messages are unanswered, and they fit the socket's buffer.
    pub async fn send(&mut self, message: &ToHandler) -> io::Result<()> {
        self.socket.write_all(&protocol::write(message)?).await
    }

    /// `None` once the handler has gone. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Option<Result<FromHandler, Unreadable>> {
        let room = MAX_MESSAGE_BYTES.saturating_sub(self.partial.len()) as u64;
        (&mut self.socket).take(room).read_until(b'\n', &mut self.partial).await.ok()?;
        let line = std::mem::take(&mut self.partial);
        (!line.is_empty()).then(|| protocol::read(&line))
    }
}

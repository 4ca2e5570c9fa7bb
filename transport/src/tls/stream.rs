//! A TLS stream that can still be asked about, and cut, after hyper has taken it.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use boring::ssl::SslRef;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_boring::SslStream;
use tokio_util::sync::CancellationToken;

type Inner = SslStream<BufReader<TcpStream>>;

pub(crate) struct Stream {
    inner: Rc<RefCell<Inner>>,
    closed: Option<CancellationToken>,
}

/// It does not keep the stream open.
pub(crate) struct Handle {
    inner: Weak<RefCell<Inner>>,
    closed: CancellationToken,
}

impl Stream {
    pub fn new(inner: Inner) -> Self {
        Self { inner: Rc::new(RefCell::new(inner)), closed: None }
    }

    pub fn with_tls<T>(&self, read: impl FnOnce(&SslRef) -> T) -> T {
        read(self.inner.borrow().ssl())
    }

    pub fn handle(&mut self) -> Handle {
        Handle { inner: Rc::downgrade(&self.inner), closed: self.closed.get_or_insert_default().clone() }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.closed.as_ref().inspect(|closed| closed.cancel());
    }
}

impl Handle {
    pub fn with_tls<T>(&self, read: impl FnOnce(&SslRef) -> T) -> Option<T> {
        Some(read(self.inner.upgrade()?.borrow().ssl()))
    }

    /// Every call on the connection fails.
    pub fn cut(&self) {
        if let Some(inner) = self.inner.upgrade() {
            // It fails only if the connection has ended already.
            let _ = SockRef::from(inner.borrow().get_ref().get_ref()).shutdown(Shutdown::Both);
        }
    }

    /// Ends with the stream, if that comes first.
    pub async fn cut_after(self, event: impl Future<Output = ()>) {
        if self.closed.run_until_cancelled(event).await.is_some() {
            self.cut();
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.inner.borrow_mut()).poll_read(cx, into)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.inner.borrow_mut()).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.inner.borrow_mut()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.inner.borrow_mut()).poll_shutdown(cx)
    }
}

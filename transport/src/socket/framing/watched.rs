//! Puts the scanner between a connection and hyper, and turns what it finds into answers.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::scanner::{Fault, Scanner};
use super::{MAX_HEADER_LINES, settle_request};
use crate::{Body, MAX_HEADER_BYTES, platform_error};

/// How long a refused client may go on sending. Closing on unread bytes is a reset, and hides the answer.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Findings {
    fault: OnceLock<(u64, Fault)>,
    is_refused: AtomicBool,
    has_switched: AtomicBool,
}

/// hyper serves the first, and its service asks the second about each request.
pub fn watch<S>(stream: S) -> (Watched<S>, Heads) {
    let findings = Arc::<Findings>::default();
    let watched = Watched { stream, scanner: Scanner::new(), findings: Arc::clone(&findings), linger: None };
    (watched, Heads { findings, checked: Cell::new(0) })
}

pub struct Heads {
    findings: Arc<Findings>,
    checked: Cell<u64>,
}

impl Heads {
    /// For each request, in order. On HTTP/1.1 the answer ends the connection.
    pub fn refusal(&self, headers: &mut HeaderMap) -> Option<Response<Body>> {
        let number = self.checked.replace(self.checked.get() + 1);
        let seen = self.findings.fault.get().filter(|(first, _)| *first <= number).map(|(_, fault)| *fault);
        let too_large = |limit: usize, unit: &str| {
            let message = format_args!(
                "The request's headers pass the limit of {limit} {unit}. The call did not run. \
                 Move the data to the body."
            );
            platform_error(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "headers-too-large", message)
        };
        let mut response = match seen.or_else(|| settle_request(headers).err().map(Fault::Malformed))? {
            Fault::TooLarge => too_large(MAX_HEADER_BYTES, "bytes"),
            Fault::TooManyLines => too_large(MAX_HEADER_LINES, "lines"),
            Fault::Malformed(cause) => {
                let message = format_args!("The request is malformed: {cause}. The call did not run.");
                platform_error(StatusCode::BAD_REQUEST, "bad-request", message)
            }
        };
        self.findings.is_refused.store(true, Ordering::Relaxed);
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        Some(response)
    }

    /// For each answer of a server that allows upgrades. What follows a 101 is no longer HTTP.
    pub fn answered(&self, response: &Response<Body>) {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.findings.has_switched.store(true, Ordering::Relaxed);
        }
    }
}

pub struct Watched<S> {
    stream: S,
    scanner: Scanner,
    findings: Arc<Findings>,
    linger: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if !self.findings.has_switched.load(Ordering::Relaxed) {
            self.scanner.scan(&mut buffer.filled_mut()[start..]);
            if let Some(fault) = self.scanner.fault {
                self.findings.fault.get_or_init(|| fault);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, findings, linger, .. } = self.get_mut();
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
            if !findings.is_refused.load(Ordering::Relaxed) {
                return Poll::Ready(Ok(()));
            }
        }
        let (linger, mut waste) = (linger.get_or_insert_with(|| Box::pin(sleep(LINGER))), [0; 4096]);
        while linger.as_mut().poll(cx).is_pending() {
            let mut waste = ReadBuf::new(&mut waste);
            if ready!(Pin::new(&mut *stream).poll_read(cx, &mut waste)).is_err() || waste.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.get_mut().stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.get_mut().stream).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_flush(cx)
    }
}

//! One body type for every message, whichever protocol it came by.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::quic::Receiver;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A streaming body that stays on its thread. Dropping it early cancels its source.
#[derive(Default)]
pub struct Body {
    source: Source,
    held: Option<Box<dyn Any>>,
}

#[derive(Default)]
enum Source {
    #[default]
    Empty,
    Whole(Bytes),
    Hyper(Incoming),
    Quic(Receiver),
    Boxed(Pin<Box<dyn http_body::Body<Data = Bytes, Error = BoxError>>>),
}

impl Body {
    pub fn empty() -> Self {
        Self::default()
    }

    pub fn boxed<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes> + 'static,
        B::Error: Into<BoxError>,
    {
        Self::new(Source::Boxed(Box::pin(body.map_err(Into::into))))
    }

    /// Keeps `guard` alive for as long as the body is.
    pub fn holding(mut self, guard: impl Any) -> Self {
        self.held = Some(match self.held.take() {
            None => Box::new(guard),
            Some(earlier) => Box::new((earlier, guard)),
        });
        self
    }

    pub(crate) fn quic(receiver: Receiver) -> Self {
        Self::new(Source::Quic(receiver))
    }

    fn new(source: Source) -> Self {
        Self { source, held: None }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::new(if bytes.is_empty() { Source::Empty } else { Source::Whole(bytes) })
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<Incoming> for Body {
    fn from(incoming: Incoming) -> Self {
        Self::new(Source::Hyper(incoming))
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.source {
            Source::Empty => Poll::Ready(None),
            Source::Whole(bytes) => {
                let frame = Frame::data(std::mem::take(bytes));
                self.source = Source::Empty;
                Poll::Ready(Some(Ok(frame)))
            }
            Source::Hyper(incoming) => Pin::new(incoming).poll_frame(cx).map_err(Into::into),
            Source::Quic(receiver) => receiver.poll_frame(cx).map_err(Into::into),
            Source::Boxed(body) => body.as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Empty => true,
            Source::Whole(_) => false,
            Source::Hyper(incoming) => incoming.is_end_stream(),
            Source::Quic(receiver) => receiver.is_finished(),
            Source::Boxed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Empty => SizeHint::with_exact(0),
            Source::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Hyper(incoming) => incoming.size_hint(),
            Source::Quic(receiver) => receiver.remaining().map(SizeHint::with_exact).unwrap_or_default(),
            Source::Boxed(body) => body.size_hint(),
        }
    }
}

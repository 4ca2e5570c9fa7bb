//! A request that can be sent again, because the start of its body is kept until it is answered.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, request};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;

use crate::{Body, BoxError, CallError, STREAM_WINDOW_BYTES};

/// A peer that refuses a call reads none of it, so flow control stops the body short of this.
const MAX_RECORDED_BYTES: usize = STREAM_WINDOW_BYTES + (1 << 20);

/// Charged for each frame, so that a trickle of tiny ones can't pin many large read buffers.
const MIN_FRAME_COST: usize = 512;

pub struct Call {
    pub(crate) head: request::Parts,
    recording: Option<Rc<RefCell<Recording>>>,
    pub(crate) connected: Cell<Option<Instant>>,
}

struct Recording {
    source: Body,
    size: SizeHint,
    chunks: Vec<Bytes>,
    trailers: Option<HeaderMap>,
    cost: usize,
    /// Whether `chunks` holds all that was read from the source.
    complete: bool,
    keeping: bool,
    ended: bool,
    failure: Option<String>,
    /// How many chunks the source has given, kept or not.
    chunks_read: usize,
    /// Only the latest playback may read, unless some are `resumed` in its place.
    playbacks: u32,
    resumed: Vec<u32>,
}

impl Call {
    pub fn new(request: Request<Body>) -> Self {
        let (head, source) = request.into_parts();
        let recording = (!source.is_end_stream()).then(|| {
            Rc::new(RefCell::new(Recording {
                size: source.size_hint(),
                source,
                chunks: Vec::new(),
                trailers: None,
                cost: 0,
                complete: true,
                keeping: true,
                ended: false,
                failure: None,
                chunks_read: 0,
                playbacks: 0,
                resumed: Vec::new(),
            }))
        });
        Self { head, recording, connected: Cell::new(None) }
    }

    pub fn headers_mut(&mut self) -> &mut HeaderMap {
        &mut self.head.headers
    }

    /// When the handshake of its latest connection ended. The `tcp` transport has none.
    pub fn connected(&self) -> Option<Instant> {
        self.connected.get()
    }

    pub fn method(&self) -> &Method {
        &self.head.method
    }

    /// False once more of the body has gone out than is kept.
    pub fn can_be_sent_again(&self) -> bool {
        self.recording.as_ref().is_none_or(|recording| recording.borrow().complete)
    }

    /// Reads and keeps about `bytes` of the body, before it is sent. Resolves only if the body fails.
    pub async fn read_ahead(&self, bytes: usize) -> CallError {
        let (mut body, mut cost) = (self.body().unwrap_or_default(), 0);
        while cost < bytes.min(STREAM_WINDOW_BYTES) {
            match body.frame().await {
                Some(Ok(frame)) => cost += frame.data_ref().map_or(0, Bytes::len).max(MIN_FRAME_COST),
                Some(Err(error)) => return CallError::RequestBody(crate::error::with_causes(error.as_ref())),
                None => break,
            }
        }
        std::future::pending().await
    }

    /// The body from its start, or `None` if that is gone.
    pub(crate) fn body(&self) -> Option<Body> {
        let Some(shared) = &self.recording else { return Some(Body::empty()) };
        let mut recording = shared.borrow_mut();
        if !recording.complete {
            return None;
        }
        recording.playbacks += 1;
        recording.resumed.clear();
        let playback = Playback {
            recording: Rc::clone(shared),
            number: recording.playbacks,
            position: 0,
            played_bytes: 0,
            played_trailers: false,
        };
        Some(Body::boxed(playback))
    }

    /// The number of the body that `body` gave last.
    pub(crate) fn playback(&self) -> u32 {
        self.recording.as_ref().map_or(0, |recording| recording.borrow().playbacks)
    }

    /// Lets an earlier body read on from where it was. One task must poll all that are resumed, since the
    /// source wakes only one.
    pub(crate) fn resume(&self, playback: u32) {
        self.recording.iter().for_each(|recording| recording.borrow_mut().resumed.push(playback));
    }

    /// Why the caller's body failed, if it did.
    pub(crate) fn body_failure(&self) -> Option<String> {
        self.recording.as_ref()?.borrow().failure.clone()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(recording) = &self.recording {
            recording.borrow_mut().keeping = false;
        }
    }
}

struct Playback {
    recording: Rc<RefCell<Recording>>,
    number: u32,
    position: usize,
    played_bytes: u64,
    played_trailers: bool,
}

impl Playback {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut recording = self.recording.borrow_mut();
        if !recording.serves(self) {
            return Poll::Ready(Some(Err("the call was sent again".into())));
        }
        if let Some(chunk) = recording.chunks.get(self.position) {
            return Poll::Ready(Some(Ok(Frame::data(chunk.clone()))));
        }
        if recording.ended {
            let trailers = recording.trailers.clone().filter(|_| !self.played_trailers);
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        }
        let mut next = ready!(Pin::new(&mut recording.source).poll_frame(cx));
        // A server may merge trailers into the headers, where they would pass for the platform's.
        if let Some(trailers) = next.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) {
            crate::headers::strip_platform(trailers);
        }
        recording.note(next.as_ref());
        Poll::Ready(next)
    }
}

impl Recording {
    fn serves(&self, playback: &Playback) -> bool {
        if self.resumed.is_empty() {
            return playback.number == self.playbacks;
        }
        let has_missed_nothing = self.complete || playback.position >= self.chunks_read;
        self.resumed.contains(&playback.number) && has_missed_nothing && self.failure.is_none()
    }

    fn note(&mut self, next: Option<&Result<Frame<Bytes>, BoxError>>) {
        self.chunks_read += usize::from(next.is_some_and(|next| next.as_ref().is_ok_and(Frame::is_data)));
        match next.map(|result| result.as_ref().map(|frame| (frame.data_ref(), frame.trailers_ref()))) {
            Some(Ok((Some(chunk), _))) if self.keeping && self.complete && self.cost < MAX_RECORDED_BYTES => {
                self.cost += chunk.len().max(MIN_FRAME_COST);
                self.chunks.push(chunk.clone());
            }
            Some(Ok((Some(_), _))) => self.give_up(),
            Some(Ok((None, trailers))) => (self.trailers, self.ended) = (trailers.cloned(), true),
            Some(Err(error)) => {
                self.failure = Some(crate::error::with_causes(error.as_ref()));
                self.give_up();
            }
            None => self.ended = true,
        }
    }

    fn give_up(&mut self) {
        self.complete = false;
        self.chunks = Vec::new();
    }
}

impl http_body::Body for Playback {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let next = ready!(self.poll_next(cx));
        if let Some(Ok(frame)) = &next {
            self.position += 1;
            self.played_bytes += frame.data_ref().map_or(0, |chunk| chunk.len() as u64);
            self.played_trailers |= frame.is_trailers();
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        let recording = self.recording.borrow();
        recording.serves(self)
            && recording.failure.is_none()
            && self.position >= recording.chunks.len()
            && (recording.trailers.is_none() || self.played_trailers)
            && (recording.ended || recording.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let whole = self.recording.borrow().size.exact();
        whole.map(|bytes| SizeHint::with_exact(bytes.saturating_sub(self.played_bytes))).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http_body_util::StreamBody;

    use super::*;

    fn call_of(frames: Vec<Frame<Bytes>>) -> Call {
        let frames = futures_util::stream::iter(frames.into_iter().map(Ok::<_, BoxError>));
        Call::new(Request::new(Body::boxed(StreamBody::new(frames))))
    }

    #[test]
    fn each_send_gets_the_whole_body_and_ends_the_one_before() {
        let trailers = HeaderMap::from_iter([(http::header::ETAG, "x".parse().unwrap())]);
        let call = call_of(vec![
            Frame::data("ab".into()),
            Frame::data("cd".into()),
            Frame::trailers(trailers.clone()),
        ]);
        let mut first = call.body().unwrap();
        first.frame().now_or_never().unwrap();
        for _ in 0..2 {
            let whole = call.body().unwrap().collect().now_or_never().unwrap().unwrap();
            assert_eq!(whole.trailers(), Some(&trailers));
            assert_eq!(whole.to_bytes(), "abcd");
        }
        assert!(first.frame().now_or_never().unwrap().unwrap().is_err());
    }

    #[test]
    fn reading_ahead_loses_nothing_of_a_body_in_tiny_pieces() {
        let call = call_of((0..20_000).map(|_| Frame::data("a".into())).collect());
        assert!(call.read_ahead(usize::MAX).now_or_never().is_none());
        let whole = call.body().unwrap().collect().now_or_never().unwrap().unwrap();
        assert_eq!(whole.to_bytes().len(), 20_000);
    }

    #[test]
    fn a_long_body_streams_on_but_cannot_be_sent_again() {
        let call = call_of((0..8).map(|_| Frame::data(vec![0; 1 << 20].into())).collect());
        let whole = call.body().unwrap().collect().now_or_never().unwrap().unwrap();
        assert_eq!(whole.to_bytes().len(), 8 << 20);
        assert!(call.body().is_none());
    }
}

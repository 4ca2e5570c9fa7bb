//! hyper keeps an HTTP/2 stream open for as long as its request's body is, even if the answer has
//! been dropped half-way. Failing that body is the one way to have the callee told.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::sync::oneshot;

use crate::{Body, BoxError};

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// Ends its upload when it is dropped before the answer's end.
pub(crate) struct Tether(Option<oneshot::Sender<()>>);

impl Tether {
    pub fn tie(upload: Body) -> (Body, Self) {
        if upload.is_end_stream() {
            return (upload, Self(None));
        }
        let (tether, answered) = oneshot::channel();
        (Body::boxed(Upload { body: upload, answered: Some(answered) }), Self(Some(tether)))
    }

    pub fn follow(mut self, answer: Body) -> Body {
        if answer.is_end_stream() || self.0.as_ref().is_none_or(oneshot::Sender::is_closed) {
            self.release();
            return answer;
        }
        Body::boxed(Answer { body: answer, tether: self })
    }

    fn release(&mut self) {
        // It fails only if the upload is over.
        let _ = self.0.take().map(|tether| tether.send(()));
    }
}

struct Upload {
    body: Body,
    answered: Option<oneshot::Receiver<()>>,
}

impl HttpBody for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if let Some(Poll::Ready(answered)) = self.answered.as_mut().map(|it| Pin::new(it).poll(cx)) {
            self.answered = None;
            answered.map_err(|_| "the caller has left")?;
        }
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

struct Answer {
    body: Body,
    tether: Tether,
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.tether.release();
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

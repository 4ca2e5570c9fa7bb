//! Ends the HTTP/2 calls whose client takes none of the answer. Such a client still reads its socket, so
//! the kernel sees nothing wrong, and hyper would wait for the stream's window for ever.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use qfaas_transport::socket::room::OpenCall;
use qfaas_transport::{Body, BoxError};

/// Whom an answer waits for.
#[derive(Clone, Copy)]
enum Turn {
    Client,
    Function,
}

/// Runs the tasks of one connection's streams.
#[derive(Clone)]
pub(super) struct Impatient {
    limit: Duration,
    /// From the answer of the task that is being polled.
    news: Rc<Cell<Option<Turn>>>,
}

impl Impatient {
    pub fn new(limit: Duration) -> Self {
        Self { limit, news: Rc::default() }
    }

    pub fn follow(&self, body: Body, call: OpenCall) -> Answer {
        self.news.set(Some(Turn::Client));
        Answer { body, news: Rc::clone(&self.news), _call: call }
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Impatient {
    fn execute(&self, task: F) {
        let Self { limit, news } = self.clone();
        tokio::task::spawn_local(async move {
            let (mut task, mut timer) = (pin!(task), None);
            let follow = poll_fn(|cx| {
                match (task.as_mut().poll(cx), news.take()) {
                    (Poll::Ready(_), _) => return Poll::Ready(()),
                    (_, Some(Turn::Client)) => timer = Some(Box::pin(tokio::time::sleep(limit))),
                    (_, Some(Turn::Function)) => timer = None,
                    (_, None) => {}
                }
                timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(cx))
            });
            follow.await;
        });
    }
}

pub(super) struct Answer {
    body: Body,
    news: Rc<Cell<Option<Turn>>>,
    _call: OpenCall,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        self.news.set(Some(if frame.is_ready() { Turn::Client } else { Turn::Function }));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

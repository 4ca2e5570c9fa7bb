//! The calls in progress, and their two limits: `max_inflight` and each call's time.
//!
//! All calls share one timer, which steady traffic touches once per `exec_timeout`. The table also
//! holds each response body, so a call ends on time even when its caller has stopped reading.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body as HttpBody, Frame, SizeHint};
use qfaas_transport::{Body, BoxError, headers};
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::deadline::Limit;
use crate::errors::handler_error;

pub struct Calls {
    max_inflight: usize,
    table: RefCell<Slab<Entry>>,
    /// The entries that have not expired.
    running: Cell<usize>,
    /// No call is due sooner. The one that it was set for may be over.
    alarm: Cell<Option<Instant>>,
    alarm_moved: Notify,
    freed: Notify,
}

enum Entry {
    Running { due: Option<(Instant, Limit)>, waker: Waker, body: Option<Body> },
    Expired(Limit),
}

impl Calls {
    pub fn new(max_inflight: Option<NonZeroUsize>) -> Rc<Self> {
        Rc::new(Self {
            max_inflight: max_inflight.map_or(usize::MAX, NonZeroUsize::get),
            table: RefCell::default(),
            running: Cell::new(0),
            alarm: Cell::new(None),
            alarm_moved: Notify::new(),
            freed: Notify::new(),
        })
    }

    pub fn running(&self) -> usize {
        self.running.get()
    }

    pub fn is_full(&self) -> bool {
        self.running() >= self.max_inflight
    }

    /// Calls that wait get their places in order.
    pub async fn room(&self) {
        while self.is_full() {
            self.freed.notified().await;
        }
    }

    fn free_place(&self) {
        self.running.set(self.running() - 1);
        self.freed.notify_one();
    }

    /// The answer for a caller who can't be sent to another replica.
    pub fn refusal(&self) -> Response<Body> {
        let message = format_args!(
            "this replica has max_inflight={} calls open, so the call did not run: try again, or raise it",
            self.max_inflight
        );
        handler_error(StatusCode::TOO_MANY_REQUESTS, "max-inflight", message)
    }

    pub fn admit(self: &Rc<Self>, now: Instant, limit: Option<Limit>) -> Option<Permit> {
        if self.is_full() {
            return None;
        }
        let due = limit.map(|limit| (now + limit.duration(), limit));
        if let Some((due, _)) = due
            && self.alarm.get().is_none_or(|alarm| due < alarm)
        {
            self.alarm.set(Some(due));
            self.alarm_moved.notify_one();
        }
        self.running.set(self.running() + 1);
        let entry = Entry::Running { due, waker: Waker::noop().clone(), body: None };
        Some(Permit { calls: self.clone(), key: self.table.borrow_mut().insert(entry) })
    }

    /// Ends calls as their time runs out. It needs a task of its own.
    pub async fn enforce_limits(self: Rc<Self>) {
        loop {
            let moved = self.alarm_moved.notified();
            let Some(alarm) = self.alarm.get() else {
                moved.await;
                continue;
            };
            if timeout_at(alarm, moved).await.is_err() {
                self.alarm.set(self.expire(Instant::now()));
            }
        }
    }

    /// Returns when the next call is due.
    fn expire(&self, now: Instant) -> Option<Instant> {
        let mut next: Option<Instant> = None;
        for (_, entry) in self.table.borrow_mut().iter_mut() {
            let Entry::Running { due: Some((due, limit)), waker, .. } = entry else { continue };
            if *due <= now {
                waker.wake_by_ref();
                *entry = Entry::Expired(*limit);
                self.free_place();
            } else {
                next = Some(next.map_or(*due, |next| next.min(*due)));
            }
        }
        next
    }
}

/// One call's place in the table. Once the function has answered, it is the response body.
pub struct Permit {
    calls: Rc<Calls>,
    key: usize,
}

impl Permit {
    pub fn poll_timed_out(&self, cx: &mut Context<'_>) -> Poll<Limit> {
        match &mut self.calls.table.borrow_mut()[self.key] {
            Entry::Running { waker, .. } => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
            Entry::Expired(limit) => Poll::Ready(*limit),
        }
    }

    pub fn lift_time_limit(&self) {
        if let Entry::Running { due, .. } = &mut self.calls.table.borrow_mut()[self.key] {
            *due = None;
        }
    }

    /// Keeps the call open, and under its time limit, until `answer` ends.
    pub fn cover(self, answer: Body) -> Body {
        if answer.is_end_stream() {
            return answer;
        }
        if let Entry::Running { body, .. } = &mut self.calls.table.borrow_mut()[self.key] {
            *body = Some(answer);
        }
        Body::boxed(self)
    }

    fn inspect<T>(&self, look: impl FnOnce(&Body) -> T) -> Option<T> {
        match &self.calls.table.borrow()[self.key] {
            Entry::Running { body, .. } => body.as_ref().map(look),
            Entry::Expired(_) => None,
        }
    }
}

impl HttpBody for Permit {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut table = self.calls.table.borrow_mut();
        let (waker, body) = match &mut table[self.key] {
            Entry::Running { waker, body: Some(body), .. } => (waker, body),
            Entry::Running { body: None, .. } => return Poll::Ready(None),
            Entry::Expired(limit) => return Poll::Ready(Some(Err((*limit).into()))),
        };
        waker.clone_from(cx.waker());
        let mut frame = ready!(Pin::new(body).poll_frame(cx));
        if let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) {
            headers::strip_platform(trailers);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inspect(Body::is_end_stream).unwrap_or(false)
    }

    fn size_hint(&self) -> SizeHint {
        self.inspect(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let entry = self.calls.table.borrow_mut().remove(self.key);
        if matches!(entry, Entry::Running { .. }) {
            self.calls.free_place();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::header::{ETAG, HeaderMap, HeaderValue};
    use http_body_util::BodyExt;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);
    const ASKED: Option<Limit> = Some(Limit::Asked(LIMIT));

    #[test]
    fn a_place_is_held_until_the_answer_is_dropped() {
        let (calls, now) = (Calls::new(NonZeroUsize::new(1)), Instant::now());
        let answer = calls.admit(now, None).unwrap().cover(Body::from(String::from("text")));
        assert!(calls.admit(now, None).is_none());
        assert_eq!(answer.size_hint().exact(), Some(4));
        drop(answer);
        assert!(calls.admit(now, None).is_some());
    }

    #[tokio::test]
    async fn trailers_cannot_speak_for_the_platform() {
        let value = HeaderValue::from_static("1");
        let trailers = HeaderMap::from_iter([(headers::ERROR, value.clone()), (ETAG, value)]);
        let answer = Body::boxed(Body::from(String::from("a")).with_trailers(async { Some(Ok(trailers)) }));
        let answer =
            Calls::new(None).admit(Instant::now(), None).unwrap().cover(answer).collect().await.unwrap();
        assert_eq!(answer.trailers().unwrap().keys().collect::<Vec<_>>(), [ETAG]);
    }

    #[test]
    fn each_call_expires_at_its_own_time() {
        let (calls, start) = (Calls::new(None), Instant::now());
        let later = start + Duration::from_secs(3);
        let (first, second) = (calls.admit(start, ASKED).unwrap(), calls.admit(later, ASKED).unwrap());
        assert_eq!(calls.expire(later), Some(start + LIMIT));
        assert_eq!(calls.expire(start + LIMIT), Some(later + LIMIT));
        let mut cx = Context::from_waker(Waker::noop());
        assert!(first.poll_timed_out(&mut cx).is_ready());
        assert!(second.poll_timed_out(&mut cx).is_pending());
    }

    #[test]
    fn only_a_call_that_is_due_sooner_moves_the_timer() {
        let (calls, start) = (Calls::new(None), Instant::now());
        drop((calls.admit(start, ASKED), calls.admit(start + LIMIT / 2, ASKED)));
        assert_eq!(calls.alarm.get(), Some(start + LIMIT));
        drop(calls.admit(start, Some(Limit::Inherited(LIMIT / 4))));
        assert_eq!(calls.alarm.get(), Some(start + LIMIT / 4));
    }

    #[test]
    fn an_answer_that_nobody_reads_still_expires() {
        let (calls, start) = (Calls::new(NonZeroUsize::new(1)), Instant::now());
        let function = Rc::new(());
        let mut answer =
            calls.admit(start, ASKED).unwrap().cover(Body::from(String::from("a")).holding(function.clone()));
        assert_eq!(calls.expire(start + LIMIT), None);
        assert_eq!(Rc::strong_count(&function), 1);
        assert!(calls.admit(start, ASKED).is_some());

        let frame = Pin::new(&mut answer).poll_frame(&mut Context::from_waker(Waker::noop()));
        assert!(
            matches!(frame, Poll::Ready(Some(Err(error))) if error.to_string().contains("X-Timeout (10s)"))
        );
        drop(answer);
        assert_eq!(calls.running.get(), 0);
    }
}

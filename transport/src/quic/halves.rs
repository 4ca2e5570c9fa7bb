//! The two halves of a stream, as their tasks hold them. Dropping one early tells the peer.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use quiche::Shutdown;
use quiche::h3::{self, Header, HeaderRef};

use super::closed::Closed;
use super::connection::Connection;
use super::streams::{Cut, Streams};
use super::{Quic, code, message, seal};
use crate::Body;

pub(super) fn halves(connection: &Rc<Connection>, id: u64, sent_all: bool) -> (Sender, Receiver) {
    let sender =
        Sender { connection: Rc::clone(connection), id, finished: sent_all, reset_code: code::CANCELLED };
    (sender, Receiver { connection: Rc::clone(connection), id, remaining: None, finished: false })
}

pub(crate) struct Receiver {
    connection: Rc<Connection>,
    id: u64,
    remaining: Option<u64>,
    finished: bool,
}

impl Receiver {
    pub(super) fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Vec<Header>, Cut>> {
        let streams = &mut *self.connection.streams();
        let stream = streams.open.get_mut(&self.id).ok_or(Closed::Ended)?;
        if let Some(head) = stream.head.take() {
            return Poll::Ready(Ok(head));
        }
        match (&stream.end, &streams.closed) {
            (Some(end), _) => {
                Poll::Ready(end.clone().and(Err(message::Malformed("it has no headers").into())))
            }
            (None, Some(closed)) => Poll::Ready(Err(closed.clone().into())),
            (None, None) => {
                remember(&mut stream.reader, cx);
                Poll::Pending
            }
        }
    }

    /// `length` is what the headers promised.
    pub(super) fn into_body(mut self, length: Option<u64>) -> Body {
        self.remaining = length;
        let finished = self.has_nothing_left(&self.connection.streams());
        if finished { Body::empty() } else { Body::quic(self) }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.connection.status().abandoned
    }

    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    fn has_nothing_left(&self, streams: &Streams) -> bool {
        self.remaining.unwrap_or(0) == 0
            && streams.open.get(&self.id).is_some_and(|stream| {
                stream.chunk.is_none() && stream.trailers.is_none() && stream.end == Some(Ok(()))
            })
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        Rc::clone(&self.connection).with_streams(|streams| {
            let next = self.poll_next(streams, cx).map(Result::transpose);
            self.finished = self.has_nothing_left(streams);
            next
        })
    }

    fn poll_next(
        &mut self,
        streams: &mut Streams,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Cut>> {
        let stream = streams.open.get_mut(&self.id).ok_or(Closed::Ended)?;
        if let Some(chunk) = stream.chunk.take() {
            message::count_down(&mut self.remaining, chunk.len(), false)?;
            if stream.end.is_none() {
                streams.read_on(self.id);
            }
            return Poll::Ready(Ok(Some(Frame::data(chunk))));
        }
        let body_is_over = stream.trailers.is_some() || stream.end == Some(Ok(()));
        message::count_down(&mut self.remaining, 0, body_is_over)?;
        if let Some(trailers) = stream.trailers.take() {
            return Poll::Ready(Ok(Some(Frame::trailers(message::read_trailers(&trailers)?))));
        }
        match (&stream.end, &streams.closed) {
            (Some(end), _) => Poll::Ready(end.clone().map(|()| None)),
            (None, Some(closed)) => Poll::Ready(Err(closed.clone().into())),
            (None, None) => {
                remember(&mut stream.reader, cx);
                Poll::Pending
            }
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.connection.with_streams(|streams| {
            if streams.open.get(&self.id).is_some_and(|stream| stream.end.is_none()) {
                // A callee that needs no more of the request has not failed (RFC 9114, section 4.1).
                let code = if streams.quic.is_server() { code::NO_ERROR } else { code::CANCELLED };
                streams.shut(self.id, Shutdown::Read, code);
            }
            streams.release_half(self.id);
        });
    }
}

pub(super) struct Sender {
    connection: Rc<Connection>,
    id: u64,
    finished: bool,
    reset_code: u64,
}

impl Sender {
    pub fn reset(mut self, code: u64) {
        self.reset_code = code;
    }

    /// Resolves when the peer wants no more, or is gone.
    pub fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<Cut> {
        let mut streams = self.connection.streams();
        let Some(stream) = streams.open.get_mut(&self.id) else { return Poll::Ready(Closed::Ended.into()) };
        remember(&mut stream.writer, cx);
        stream.stopped.clone().map_or(Poll::Pending, Poll::Ready)
    }

    pub fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        fields: &[HeaderRef],
        last: bool,
    ) -> Poll<Result<(), Cut>> {
        // Incremental: bodies take turns, so that a large one holds up no other.
        let priority = h3::Priority::new(3, true);
        ready!(self.poll_write(cx, |http3, quic, id| {
            http3.send_response_with_priority(quic, id, fields, &priority, last)
        }))?;
        self.finished = last;
        Poll::Ready(Ok(()))
    }

    fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        frame: &mut Frame<Bytes>,
        last: bool,
    ) -> Poll<Result<(), Cut>> {
        if let Some(trailers) = frame.trailers_ref() {
            let fields = message::trailer_fields(trailers)?;
            ready!(self.poll_write(cx, |http3, quic, id| {
                http3.send_additional_headers(quic, id, &fields, true, true)
            }))?;
            self.finished = true;
        }
        while let Some(data) = frame.data_mut().filter(|data| last || !data.is_empty()) {
            let offered = data.len();
            let taken =
                ready!(self.poll_write(cx, |http3, quic, id| http3.send_body_zc(quic, id, data, last)))?;
            self.connection.streams().unsent_bytes += taken;
            if taken == offered {
                self.finished = last;
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&mut h3::Connection, &mut Quic, u64) -> h3::Result<T>,
    ) -> Poll<Result<T, Cut>> {
        if let Poll::Ready(cut) = self.poll_stopped(cx) {
            return Poll::Ready(Err(cut));
        }
        self.connection.with_streams(|streams| {
            match write(streams.http3.as_mut().ok_or(Closed::Ended)?, &mut streams.quic, self.id) {
                Err(h3::Error::Done | h3::Error::StreamBlocked) => {
                    streams.wait_for_room(self.id);
                    Poll::Pending
                }
                written => {
                    streams.wrote = true;
                    Poll::Ready(Ok(written?))
                }
            }
        })
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.connection.with_streams(|streams| {
            if !self.finished {
                streams.shut(self.id, Shutdown::Write, self.reset_code);
            }
            streams.release_half(self.id);
        });
    }
}

/// Copies a body to a stream, as fast as the peer takes it. If the body fails, the stream is reset.
pub(super) struct Upload {
    sender: Sender,
    body: Body,
    is_sealed: bool,
    unsent: Option<(Frame<Bytes>, bool)>,
}

pub(super) enum Uploaded {
    Whole,
    Stopped,
    BodyFailed,
}

impl Upload {
    pub fn new(sender: Sender, body: Body, is_sealed: bool) -> Self {
        Self { sender, body, is_sealed, unsent: None }
    }
}

impl Future for Upload {
    type Output = Uploaded;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Uploaded> {
        let Self { sender, body, is_sealed, unsent } = &mut *self;
        while !sender.finished {
            let (frame, last) = match unsent {
                Some(unsent) => unsent,
                None => unsent.insert(match Pin::new(&mut *body).poll_frame(cx) {
                    // quiche can't write an empty section, and the platform's own trailers are removed.
                    Poll::Ready(Some(Ok(frame))) if frame.trailers_ref().is_some_and(HeaderMap::is_empty) => {
                        continue;
                    }
                    Poll::Ready(Some(Ok(frame))) => (frame, !*is_sealed && body.is_end_stream()),
                    Poll::Ready(None) if *is_sealed => (Frame::trailers(seal::trailers()), true),
                    Poll::Ready(None) => (Frame::data(Bytes::new()), true),
                    Poll::Ready(Some(Err(_))) => return Poll::Ready(Uploaded::BodyFailed),
                    Poll::Pending => return sender.poll_stopped(cx).map(|_| Uploaded::Stopped),
                }),
            };
            match ready!(sender.poll_frame(cx, frame, *last)) {
                Ok(()) => *unsent = None,
                Err(Cut::Malformed(_)) => return Poll::Ready(Uploaded::BodyFailed),
                Err(_) => return Poll::Ready(Uploaded::Stopped),
            }
        }
        Poll::Ready(Uploaded::Whole)
    }
}

fn remember(slot: &mut Option<Waker>, cx: &Context<'_>) {
    if !slot.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
        *slot = Some(cx.waker().clone());
    }
}

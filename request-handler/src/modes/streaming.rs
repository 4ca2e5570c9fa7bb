//! `mode: streaming`. Each call gets a process: the body is its input, and its output the answer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body::{Body as HttpBody, Frame};
use qfaas_transport::{Body, BoxError};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::cgi;
use super::child::{Child, RunError, Stderr};
use crate::errors::bad_request;
use crate::process::Launcher;

/// What a pipe holds on Linux.
const READ_BYTES: usize = 64 * 1024;

pub struct Streaming {
    pub launcher: Launcher,
    pub content_type: HeaderValue,
}

enum Event {
    Output(Bytes),
    End(Result<(), RunError>),
}

impl Streaming {
    /// The status waits for the first output or the exit, so that an early failure can be a 500.
    pub async fn run(&self, request: Request<Body>) -> Result<Response<Body>, Response<Body>> {
        let (head, input) = request.into_parts();
        let variables = cgi::variables(&head, !input.is_end_stream()).map_err(bad_request)?;
        let child =
            Child::spawn(&self.launcher, variables, Stderr::ToLog).map_err(RunError::into_response)?;
        // A task of its own keeps the input flowing while the caller is not reading the answer.
        let (sender, mut events) = mpsc::channel(1);
        tokio::task::spawn_local(async move {
            tokio::select! {
                end = child.run(input, |stdout| forward(stdout, &sender)) => {
                    let _ = sender.send(Event::End(end)).await;
                }
                () = sender.closed() => {}
            }
        });
        let body = match events.recv().await.unwrap_or(Event::End(Err(RunError::Stopped))) {
            Event::Output(first) => Body::boxed(Output {
                first: Some(first),
                events: Some(events),
                call_id: qfaas_transport::headers::call_id(&head.headers),
            }),
            Event::End(end) => end.map(|()| Body::empty()).map_err(RunError::into_response)?,
        };
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, self.content_type.clone());
        Ok(response)
    }
}

async fn forward(mut stdout: pipe::Receiver, events: &mpsc::Sender<Event>) -> Result<(), RunError> {
    let mut buffer = BytesMut::new();
    loop {
        if buffer.capacity() < READ_BYTES / 4 {
            buffer.reserve(READ_BYTES);
        }
        if stdout.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
        events.send(Event::Output(buffer.split().freeze())).await.map_err(|_| RunError::Stopped)?;
    }
}

struct Output {
    first: Option<Bytes>,
    /// `None` after the end.
    events: Option<mpsc::Receiver<Event>>,
    call_id: String,
}

impl HttpBody for Output {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(first) = self.first.take() {
            return Poll::Ready(Some(Ok(Frame::data(first))));
        }
        let Some(events) = &mut self.events else { return Poll::Ready(None) };
        let end = match ready!(events.poll_recv(cx)) {
            Some(Event::Output(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(Event::End(end)) => end,
            None => Err(RunError::Stopped),
        };
        self.events = None;
        Poll::Ready(end.err().map(|error| {
            // The caller sees only that the stream was cut.
            if let RunError::Exited { exit, .. } = &error {
                tracing::warn!(call_id = self.call_id, "an answer was cut short: the function {exit}");
            }
            Err(error.into())
        }))
    }
}

//! Reading on after an early answer. Many clients look at the answer only once their upload is
//! through, and report an upload that is cut short as the error instead.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::header::EXPECT;
use http::{Request, Response, Version};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};
use qfaas_transport::socket::room::{AwaitedUpload, Seat};
use qfaas_transport::{Body, BoxError, upgrade};
use tokio::sync::watch;
use tokio::time::timeout;

const LINGER: Duration = Duration::from_secs(10);
/// A client that has sent nothing for this long is taken to wait for the answer's end.
const STALL: Duration = Duration::from_secs(1);
/// HTTP/2's first window. A smaller upload is sent without waiting for anything.
const SMALL_UPLOAD: u64 = 65_535;

/// If the request's body is dropped before its end, the rest is read and thrown away for a while.
pub(super) fn lingering(request: Request<Body>, seat: &Rc<Seat>) -> (Request<Body>, Upload) {
    if request.body().is_end_stream() {
        return (request, Upload(None));
    }
    // A client that waits for `100 Continue` sends nothing until the body is first read.
    let flowing = !request.headers().contains_key(EXPECT);
    let is_followed = request.version() == Version::HTTP_2
        && request.body().size_hint().exact().is_some_and(|length| length > SMALL_UPLOAD);
    let (progress, upload) = is_followed.then(|| watch::channel(())).unzip();
    // A WebSocket's client may be silent for as long as it likes.
    let seat = (!upgrade::is_marked(request.headers())).then(|| Rc::clone(seat));
    (
        request.map(|body| Body::boxed(Lingering { body, flowing, progress, seat, awaited: None })),
        Upload(upload),
    )
}

/// Changes with each piece of a large HTTP/2 upload, and closes at its end.
pub(super) struct Upload(Option<watch::Receiver<()>>);

impl Upload {
    /// Passes a success on at once, but its end only after the upload's. curl 7.88 misses the end of a
    /// stream that its own last frame closes, and hangs. After an error it stops sending by itself.
    pub fn outlasted_by(self, response: Response<Body>) -> Response<Body> {
        let open = self.0.filter(|upload| upload.has_changed().is_ok() && response.status().is_success());
        let Some(upload) = open else { return response };
        let frames = |body: Body| {
            stream::unfold(Some((body, upload)), async |state| {
                let (mut body, mut upload) = state?;
                let last = match body.frame().await {
                    Some(Ok(frame)) if frame.is_data() => return Some((Ok(frame), Some((body, upload)))),
                    Some(Err(error)) => return Some((Err(error), None)),
                    last => last,
                };
                drop(body);
                let sent = async { while let Ok(Ok(())) = timeout(STALL, upload.changed()).await {} };
                let _ = timeout(LINGER, sent).await;
                Some((last?, None))
            })
        };
        response.map(|body| Body::boxed(StreamBody::new(frames(body))))
    }
}

struct Lingering {
    body: Body,
    flowing: bool,
    progress: Option<watch::Sender<()>>,
    seat: Option<Rc<Seat>>,
    /// While the client owes more, so that slow senders can't fill the room.
    awaited: Option<AwaitedUpload>,
}

impl http_body::Body for Lingering {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.flowing = true;
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            if self.awaited.is_none() {
                self.awaited = self.seat.as_ref().map(Seat::await_upload);
            }
            return Poll::Pending;
        };
        self.awaited = None;
        self.flowing = matches!(frame, Some(Ok(_)));
        if !self.flowing || self.body.is_end_stream() {
            self.progress = None;
        }
        report(self.progress.as_ref());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if self.flowing && !self.body.is_end_stream() && tokio::runtime::Handle::try_current().is_ok() {
            let (mut rest, progress) = (std::mem::take(&mut self.body), self.progress.take());
            let discard = async move {
                while let Some(Ok(_)) = rest.frame().await {
                    report(progress.as_ref());
                }
            };
            tokio::task::spawn_local(timeout(LINGER, discard));
        }
    }
}

fn report(progress: Option<&watch::Sender<()>>) {
    if let Some(progress) = progress {
        progress.send_replace(());
    }
}

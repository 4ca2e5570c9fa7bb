//! The bodies on their way from one step to the next. They have one owner, who knows which broke off
//! first, and who ends them all when the caller leaves.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use qfaas_transport::{Body, BoxError};

/// An answer that says it is no longer than this is read whole before the next step starts. That frees
/// its replica first, and a cut in it keeps the next step from running at all.
const SMALL_BYTES: u64 = 64 << 10;

/// A step whose answer broke off.
#[derive(Clone, Debug)]
pub(super) struct Break {
    pub index: usize,
    pub cause: String,
}

/// Dropping it cancels each step whose answer is still flowing.
#[derive(Default)]
pub(super) struct Pipes {
    flows: Vec<Rc<RefCell<Flow>>>,
}

struct Flow {
    index: usize,
    /// `None` once cancelled or broken.
    answer: Option<Body>,
    reader: Waker,
    broke: Option<String>,
}

impl Pipes {
    /// Makes the answer of the step at `index` the input of the next.
    pub async fn connect(&mut self, index: usize, answer: Body) -> Result<Body, Break> {
        if answer.size_hint().exact().is_some_and(|length| length <= SMALL_BYTES) {
            let whole = answer.collect().await.map_err(|cause| Break { index, cause: cause.to_string() })?;
            return Ok(whole.to_bytes().into());
        }
        let flow = Flow { index, answer: Some(answer), reader: Waker::noop().clone(), broke: None };
        let flow = Rc::new(RefCell::new(flow));
        self.flows.push(Rc::clone(&flow));
        Ok(Body::boxed(Input(flow)))
    }

    /// A break travels downstream, so the earliest step is the one at fault.
    pub fn first_break(&self) -> Option<Break> {
        self.flows.iter().find_map(|flow| {
            let flow = flow.borrow();
            Some(Break { index: flow.index, cause: flow.broke.clone()? })
        })
    }

    /// Ties the steps to the answer of the one at `index`, which goes to the caller. `report` is told of a
    /// break, and words the error.
    pub fn end_in(self, index: usize, answer: Body, report: impl Fn(Break) -> BoxError + 'static) -> Body {
        Body::boxed(Output { pipes: self, index, answer, ended: false, report: Box::new(report) })
    }
}

impl Drop for Pipes {
    fn drop(&mut self) {
        for flow in &self.flows {
            let answer = flow.borrow_mut().answer.take();
            if answer.is_some() {
                flow.borrow().reader.wake_by_ref();
            }
        }
    }
}

/// A step's request body: the data of the answer before it, without its trailers.
struct Input(Rc<RefCell<Flow>>);

impl HttpBody for Input {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let flow = &mut *self.0.borrow_mut();
        flow.reader.clone_from(cx.waker());
        let Some(answer) = &mut flow.answer else {
            return Poll::Ready(Some(Err("the pipeline has stopped".into())));
        };
        let frame = ready!(Pin::new(answer).poll_frame(cx));
        if let Some(Err(cause)) = &frame {
            (flow.broke, flow.answer) = (Some(cause.to_string()), None);
        } else if frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers)) {
            flow.answer = Some(Body::empty());
            return Poll::Ready(None);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.borrow().answer.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.borrow().answer.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        let _answer = self.0.borrow_mut().answer.take();
    }
}

struct Output {
    pipes: Pipes,
    index: usize,
    answer: Body,
    ended: bool,
    report: Box<dyn Fn(Break) -> BoxError>,
}

impl HttpBody for Output {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.answer).poll_frame(cx));
        // A step may take a cut input for a whole one, and end in good order. The caller must not.
        let broken = self.pipes.first_break().or_else(|| {
            Some(Break { index: self.index, cause: frame.as_ref()?.as_ref().err()?.to_string() })
        });
        if let Some(broken) = broken {
            return Poll::Ready(Some(Err((self.report)(broken))));
        }
        self.ended = frame.is_none();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.answer.is_end_stream() && self.pipes.first_break().is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.answer.size_hint()
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // As in a single call, a step that has answered in full may still be reading.
        if self.ended || self.is_end_stream() {
            self.pipes.flows.clear();
        }
    }
}

//! One attempt of a queued call: from the queue to the function, and its outcome back.

use std::fmt::Display;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri, request, response};
use http_body_util::BodyExt;
use jiff::Timestamp;
use qfaas_queue::{Error, Lease, NewCallback, Outcome};
use qfaas_telemetry::Span;
use qfaas_transport::headers::{self, ASYNC_ID, ATTEMPT};
use qfaas_transport::{Body, BoxError, CallError, platform_error};

use super::dispatch::{Dispatcher, PAUSE, given_up};
use super::gather::Failure;
use super::intake::text;
use super::lane::{LaneState, Pressure};
use super::may_store;
use super::memory::in_pieces;
use super::notify::Addressee;
use super::refusal::Refusal;
use super::retry::{Attempt, Retries, Verdict};
use super::stored::{Head, Note, noted};
use crate::context::Context;
use crate::{invoke, target};

/// An attempt that a crash cut short is made again even if it was the last, but not for ever: the call
/// may be what crashes the gateway.
const MAX_CRASHES: u32 = 4;

struct Tried {
    verdict: Verdict,
    status: StatusCode,
    error: Option<String>,
    callback: Option<NewCallback>,
}

impl Dispatcher {
    pub async fn run(&self, lane: &LaneState, lease: &Lease) -> Pressure {
        let (call, metrics) = (lease.call(), &self.calls.metrics);
        // Dropping the attempt cancels the call at every hop.
        let tried = tokio::select! {
            biased;
            tried = self.attempt(lane, lease) => tried,
            error = lease.keep() => {
                metrics.attempted(&call.queue, if matches!(error, Error::Cancelled) { "cancelled" } else { "lost" });
                given_up(lease, &error);
                return Pressure::Unknown;
            }
        };
        let Some(Tried { verdict, status, error, callback }) = tried else {
            self.settle(lease, async || lease.retry(PAUSE, false, None).await).await;
            return Pressure::Unknown;
        };
        let ended = match verdict {
            Verdict::Retry(_) => lease.attempt(),
            Verdict::NoRoom(_) => lease.attempt().saturating_sub(1),
            // A replay counts from the start.
            Verdict::Succeeded | Verdict::Dead => 0,
        };
        let note = Note { status: Some(status.as_u16()), error, ended, ..Note::read(&call.note) };
        let record = async || match verdict {
            Verdict::Succeeded => {
                lease.finish(Outcome::Succeeded, callback.clone(), Some(note.write())).await
            }
            Verdict::Dead => lease.finish(Outcome::Dead, callback.clone(), Some(note.write())).await,
            Verdict::Retry(wait) => lease.retry(wait, true, Some(note.write())).await,
            Verdict::NoRoom(wait) => lease.retry(wait, false, Some(note.write())).await,
        };
        if self.settle(lease, record).await {
            self.account_for(lease, verdict, &note);
        }
        match verdict {
            Verdict::Succeeded => Pressure::Eased,
            _ if status == StatusCode::TOO_MANY_REQUESTS => Pressure::Overloaded,
            Verdict::NoRoom(_) => Pressure::Absent,
            // A dead worker fails each call at once, and would cost the whole backlog an attempt.
            _ if note.error.as_deref() == Some("may-have-run") => Pressure::Overloaded,
            _ => Pressure::Unknown,
        }
    }

    fn account_for(&self, lease: &Lease, verdict: Verdict, note: &Note) {
        let (call, metrics) = (lease.call(), &self.calls.metrics);
        let outcome = match verdict {
            Verdict::Succeeded => "succeeded",
            Verdict::NoRoom(_) => "no-room",
            Verdict::Retry(_) => "retried",
            Verdict::Dead => "dead",
        };
        metrics.attempted(&call.queue, outcome);
        if matches!(verdict, Verdict::Succeeded | Verdict::Dead) {
            metrics.processed(&call.queue);
        }
        if verdict == Verdict::Dead {
            let (id, function, status) = (call.id, &call.function, note.status.unwrap_or_default());
            let code = note.error.as_ref().map(|code| format!(" {code:?}")).unwrap_or_default();
            let attempt = lease.attempt();
            tracing::warn!(
                call_id = note.call_id,
                "async call {id} of {function} is a dead letter: attempt {attempt} got {status}{code}"
            );
        }
    }

    /// `None` if the call was not begun.
    async fn attempt(&self, lane: &LaneState, lease: &Lease) -> Option<Tried> {
        let (head, body) = match self.load(lane, lease).await? {
            Ok(message) => message,
            Err(damage) => {
                let (answer, _) = Refusal::from(damage).answer().into_parts();
                return Some(Tried::new(Verdict::Dead, &answer, None));
            }
        };
        let (addressee, begun) = (Addressee::of(&head), Instant::now());
        let span = Span::serve(&Method::POST, &head.headers);
        span.rename(format_args!("run async {}", lease.call().function));
        let response = self.call(lane, lease, head, body, &span).await;
        let (answer, body) =
            self.hear_out(span.cover(response), addressee.is_some(), &lease.call().function).await;

        let (retries, number) = (self.retries(lane), lease.attempt());
        let age = super::backlog::age(Some(lease.call().accepted_at), Timestamp::now());
        let attempt = Attempt { number, age, now: SystemTime::now(), chance: fastrand::f64() };
        let verdict = retries.judge(answer.status, &answer.headers, &attempt);
        let callback = addressee.filter(|_| matches!(verdict, Verdict::Succeeded | Verdict::Dead));
        let callback =
            callback.map(|to| to.callback(lease, retries.attempts, begun.elapsed(), &answer, body));
        Some(Tried::new(verdict, &answer, callback))
    }

    fn retries(&self, lane: &LaneState) -> Retries {
        self.calls.settings.retries.under(&lane.policy.borrow())
    }

    /// By the way of a synchronous call, with its checks and time limits.
    async fn call(
        &self,
        lane: &LaneState,
        lease: &Lease,
        head: Head,
        body: Bytes,
        span: &Span,
    ) -> Response<Body> {
        let name = &lease.call().function;
        let (mut request, ()) = Request::new(()).into_parts();
        request.method = Method::POST;
        request.uri = Uri::try_from(format!("/function/{name}")).unwrap_or_default();
        request.headers = head.headers;
        request.headers.extend([(ASYNC_ID, text(lease.call().id)), (ATTEMPT, lease.attempt().into())]);
        let deliver = async |mut request: request::Parts, body| {
            let Some((function, (_, target))) =
                self.calls.directory.find(name).zip(target::split_name(&head.target))
            else {
                return invoke::not_found(name);
            };
            lane.follow_policy(&function);
            if let Err(refusal) = may_store(&function) {
                return refusal.answer();
            }
            let crashes =
                lease.attempt().saturating_sub(1).saturating_sub(Note::read(&lease.call().note).ended);
            if crashes >= MAX_CRASHES && lease.attempt() > self.retries(lane).attempts.get() {
                return cut_short(crashes);
            }
            request.uri = target;
            let context = Context::resume(&request.headers, span);
            self.invoker
                .invoke_queued(&function, Request::from_parts(request, body), &context, &self.closing)
                .await
        };
        self.calls.screen.around(&self.calls.directory, request, in_pieces(body), deliver).await
    }

    /// A call is over only when its answer is. The body is kept if a callback may carry it.
    async fn hear_out(
        &self,
        response: Response<Body>,
        keep: bool,
        function: &str,
    ) -> (response::Parts, Bytes) {
        let (mut answer, mut body) = response.into_parts();
        let kept = match keep {
            true => self.answers.gather(&mut body, self.calls.settings.max_body, Duration::MAX).await,
            false => Ok(Bytes::new()),
        };
        let heard = match kept {
            Ok(bytes) => discard(body).await.map(|()| bytes),
            Err(Failure::Broken(cause)) => Err(cause),
            Err(Failure::TooLarge | Failure::Stalled) => {
                left_out(&mut answer.headers);
                discard(body).await.map(|()| Bytes::new())
            }
        };
        match heard {
            Ok(bytes) => (answer, bytes),
            Err(cause) => {
                let (answer, body) = broke_off(function, cause).into_parts();
                (answer, body.collect().await.map(|body| body.to_bytes()).unwrap_or_default())
            }
        }
    }
}

impl Tried {
    fn new(verdict: Verdict, answer: &response::Parts, callback: Option<NewCallback>) -> Self {
        Self {
            verdict,
            status: answer.status,
            error: answer.headers.get(headers::ERROR).map(noted),
            callback,
        }
    }
}

async fn discard(mut body: Body) -> Result<(), BoxError> {
    while body.frame().await.transpose()?.is_some() {}
    Ok(())
}

fn left_out(fields: &mut HeaderMap) {
    fields.remove(http::header::CONTENT_ENCODING);
    fields.insert(headers::ERROR, text("answer-too-large"));
}

fn broke_off(function: impl Display, cause: BoxError) -> Response<Body> {
    CallError::Interrupted(format!("its answer broke off: {cause}"))
        .into_response(format_args!("function {function}"))
}

fn cut_short(crashes: u32) -> Response<Body> {
    let message = format_args!(
        "The call's last {crashes} attempts all ended with their gateway, so it gets no more. The call may \
         have run. See the gateway's log, and replay the call if that is safe."
    );
    platform_error(StatusCode::BAD_GATEWAY, "may-have-run", message)
}

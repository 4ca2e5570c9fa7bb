//! A call's callback: what it carries, and one attempt to deliver it.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Uri, response};
use qfaas_api::asynchronous::RetryCodes;
use qfaas_queue::{Error, Lease, NewCallback};
use qfaas_transport::headers::{ASYNC_ID, ATTEMPT, CALL_ID, DURATION, START_TIME};

use super::callback::redacted;
use super::dispatch::{Dispatcher, PAUSE, given_up};
use super::intake::{callback_url, text};
use super::lane::{LaneState, Pressure};
use super::retry::{Attempt, Backoff, Retries};
use super::stored::{Head, Note, noted};
use crate::target;

const FUNCTION_NAME: HeaderName = HeaderName::from_static("x-function-name");
const FUNCTION_STATUS: HeaderName = HeaderName::from_static("x-function-status");
const RETRY: HeaderName = HeaderName::from_static("x-retry");
const RETRY_MAX: HeaderName = HeaderName::from_static("x-retry-max");
const TRACE: [&str; 2] = ["traceparent", "tracestate"];

const MIN_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(600);

/// The part of a call that its callback needs. None of the caller's credentials are in it.
pub(super) struct Addressee(Head);

impl Addressee {
    pub fn of(call: &Head) -> Option<Self> {
        let target = callback_url(&call.headers)?.to_str().ok()?.to_owned();
        let names = [CALL_ID, START_TIME].into_iter().chain(TRACE.map(HeaderName::from_static));
        let headers =
            names.filter_map(|name| Some((name.clone(), call.headers.get(name)?.clone()))).collect();
        Some(Self(Head { name: call.name.clone(), target, headers }))
    }

    pub fn callback(
        self,
        lease: &Lease,
        attempts: NonZeroU32,
        took: Duration,
        answer: &response::Parts,
        body: Bytes,
    ) -> NewCallback {
        let Head { name, target, headers: own } = self.0;
        let mut headers: HeaderMap = answer.headers.clone();
        headers.extend(own);
        headers.extend([
            (ASYNC_ID, text(lease.call().id)),
            (ATTEMPT, lease.attempt().into()),
            (FUNCTION_NAME, text(&name)),
            (FUNCTION_STATUS, answer.status.as_u16().into()),
            (DURATION, text(format_args!("{:.6}", took.as_secs_f64()))),
            (RETRY, lease.attempt().min(attempts.get()).saturating_sub(1).into()),
            (RETRY_MAX, (attempts.get() - 1).into()),
        ]);
        NewCallback { receiver: receiver(&target), answer: Head { name, target, headers }.with_body(body) }
    }
}

/// Callbacks that are likely to hang together: those to one port, or to one function behind it.
fn receiver(url: &str) -> String {
    let Ok(url) = Uri::try_from(url) else { return "unknown".to_owned() };
    let (host, port) =
        (url.host().unwrap_or_default().to_ascii_lowercase(), url.port_u16().unwrap_or_default());
    let whole = format!("{host}:{port}/{}", target::name(&url).unwrap_or_default());
    noted(whole.replace(|c: char| !c.is_ascii(), ""))
}

enum Sent {
    Delivered,
    NotBegun,
    Again(Duration),
    Failed,
}

impl Dispatcher {
    pub async fn notify(&self, lane: &LaneState, lease: &Lease) -> Pressure {
        let sent = tokio::select! {
            biased;
            sent = self.send(lane, lease) => sent,
            error = lease.keep() => {
                given_up(lease, &error);
                return Pressure::Unknown;
            }
        };
        let record = async || -> Result<(), Error> {
            match sent {
                Sent::Delivered => lease.end_callback(true, None).await,
                Sent::Failed => lease.end_callback(false, None).await,
                Sent::Again(wait) => lease.retry(wait, true, None).await,
                Sent::NotBegun => lease.retry(PAUSE, false, None).await,
            }
        };
        self.settle(lease, record).await;
        let (outcome, pressure) = match sent {
            Sent::NotBegun => return Pressure::Unknown,
            Sent::Delivered => ("delivered", Pressure::Eased),
            Sent::Again(_) => ("retried", Pressure::Overloaded),
            Sent::Failed => ("failed", Pressure::Unknown),
        };
        self.calls.metrics.called_back(outcome);
        pressure
    }

    async fn send(&self, lane: &LaneState, lease: &Lease) -> Sent {
        let (id, number) = (lease.call().id, lease.attempt());
        let (head, body) = match self.load(lane, lease).await {
            Some(Ok(message)) => message,
            Some(Err(damage)) => {
                tracing::warn!(
                    call_id = Note::call_id(lease),
                    "the callback of async call {id} is given up: {damage}"
                );
                return Sent::Failed;
            }
            None => return Sent::NotBegun,
        };
        let Err(failure) = self.calls.callbacks.post(&head.target, head.headers, body).await else {
            return Sent::Delivered;
        };
        let attempts = self.calls.settings.callback_attempts;
        if !failure.retry || number >= attempts.get() {
            let url = redacted(&head.target);
            tracing::warn!(
                call_id = Note::call_id(lease),
                "the callback of async call {id} to {url} is given up at attempt {number}: {failure}"
            );
            return Sent::Failed;
        }
        let codes = RetryCodes::default();
        let retries =
            Retries { attempts, codes, min_wait: MIN_WAIT, max_wait: MAX_WAIT, backoff: Backoff::Equal };
        let attempt =
            Attempt { number, age: Duration::ZERO, now: SystemTime::now(), chance: fastrand::f64() };
        Sent::Again(retries.wait(failure.retry_after.as_ref(), &attempt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_is_a_port_or_a_function_behind_one() {
        assert_eq!(receiver("https://u:p@Example.com/done/1?key=2"), receiver("https://example.com/done/3"));
        assert_ne!(receiver("http://example.com:81/"), receiver("http://example.com:82/"));
        assert_ne!(receiver("http://gateway:8080/function/a"), receiver("http://gateway:8080/function/b"));
    }
}

//! Follows a call to the end of its answer, for the metrics and the access log.
//! A handler that has neither, as most workers do, pays one branch for each call.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::{Body as HttpBody, Frame, SizeHint};
use qfaas_transport::headers::CALL_ID;
use qfaas_transport::stats::CALLER_LEFT;
use qfaas_transport::{Body, BoxError, Rejected};
use serde_json::json;

use crate::log;
use crate::metrics::Metrics;
use crate::settings::{LogSettings, Settings};

pub struct Observer {
    pub metrics: Option<Metrics>,
    logs: LogSettings,
}

impl Observer {
    pub fn new(settings: &Settings) -> Rc<Self> {
        let wanted = settings.ports.metrics.is_some();
        Rc::new(Self { metrics: wanted.then(Metrics::new).and_then(Result::ok), logs: settings.logs })
    }

    pub fn begin(self: &Rc<Self>, request: &Request<Body>) -> Observation {
        if self.metrics.is_none() && !self.logs.access {
            return Observation(None);
        }
        self.metrics.iter().for_each(Metrics::begin);
        let headers = request.headers();
        let is_probe =
            headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"kube-probe"));
        Observation(Some(Record {
            observer: self.clone(),
            started: Instant::now(),
            method: request.method().clone(),
            target: (self.logs.access && !is_probe).then(|| request.uri().clone()),
            call_id: (self.logs.call_id || log::json::is_on())
                .then(|| headers.get(CALL_ID).cloned())
                .flatten(),
            status: None,
            body: Body::empty(),
            bytes: 0,
        }))
    }
}

pub struct Observation(Option<Record>);

impl Observation {
    pub fn answered(self, response: Response<Body>) -> Response<Body> {
        let Some(mut record) = self.0 else { return response };
        record.status = Some(response.status());
        response.map(|body| {
            record.body = body;
            Body::boxed(record)
        })
    }

    pub fn end(mut self, outcome: Result<Response<Body>, Rejected>) -> Result<Response<Body>, Rejected> {
        if let (Err(Rejected), Some(record)) = (&outcome, &mut self.0) {
            record.status = Some(StatusCode::TOO_MANY_REQUESTS);
        }
        outcome.map(|response| self.answered(response))
    }
}

/// Stands in for the answer's body, and reports when it is dropped.
struct Record {
    observer: Rc<Observer>,
    started: Instant,
    method: Method,
    /// Set if the call is to be logged.
    target: Option<Uri>,
    call_id: Option<HeaderValue>,
    status: Option<StatusCode>,
    body: Body,
    bytes: u64,
}

impl Drop for Record {
    fn drop(&mut self) {
        let Self { observer, method, target, call_id, bytes, .. } = &*self;
        let seconds = self.started.elapsed().as_secs_f64();
        let status = self.status.or(StatusCode::from_u16(CALLER_LEFT).ok()).unwrap_or_default();
        if let Some(metrics) = &observer.metrics {
            metrics.end(status, method, seconds);
        }
        let Some(target) = target else { return };
        if log::json::is_on() {
            return log::STDERR.offer(&log::json::line(json!({
                "level": "INFO",
                "message": "request",
                "method": method.as_str(),
                "path": target.path(),
                "status": status.as_u16(),
                "duration_ms": (seconds * 1e6).round() / 1e3,
                "bytes": bytes,
                "call_id": call_id.as_ref().map(|id| String::from_utf8_lossy(id.as_bytes())),
            })));
        }
        let line = format_args!(
            "{method} {target} - {status} - ContentLength: {bytes}B ({seconds:.4}s)",
            status = status.as_str()
        );
        match call_id {
            _ if !observer.logs.call_id => log::note(line),
            Some(id) => log::note(format_args!("{line} [{}]", id.as_bytes().escape_ascii())),
            None => log::note(format_args!("{line} [none]")),
        }
    }
}

impl HttpBody for Record {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.bytes += data.len() as u64;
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

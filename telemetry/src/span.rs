//! The spans of a call. Each method is one branch while tracing is off.

use std::cell::RefCell;
use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body::{Body as HttpBody, Frame, SizeHint};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt};
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::Span as SdkSpan;
use qfaas_transport::{Body, BoxError, Via, headers};

use crate::{TRACER, traceparent};

/// Callers choose some of the values, and a queue of spans must stay small.
const MAX_VALUE_BYTES: usize = 1024;

/// It ends when it is dropped, or with the answer that it covers.
pub struct Span(Option<Box<Live>>);

struct Live {
    span: RefCell<SdkSpan>,
    kind: SpanKind,
    /// An exchange that ends before its answer has was cancelled.
    answered: bool,
}

impl Span {
    /// The gateway takes a call.
    #[inline]
    pub fn serve(method: &Method, fields: &HeaderMap) -> Self {
        Self(TRACER.get().and_then(|_| Live::exchange(SpanKind::Server, method, method, fields)))
    }

    /// The handler gives a call to its function, whose own spans then continue from this one.
    #[inline]
    pub fn function(request: &mut Request<Body>) -> Self {
        Self(TRACER.get().and_then(|_| Live::relay(SpanKind::Server, "function", request)))
    }

    /// The handler takes its function's call to the gateway.
    #[inline]
    pub fn outgoing(request: &mut Request<Body>) -> Self {
        Self(TRACER.get().and_then(|_| Live::relay(SpanKind::Client, "call gateway", request)))
    }

    /// The gateway calls a function.
    #[inline]
    pub fn call(&self, function: &dyn Display) -> Self {
        Self(self.0.as_ref().and_then(|live| live.call(function)))
    }

    /// A part of this span's time.
    pub fn stage(&self, name: &'static str) -> Self {
        Self(self.recording().and_then(|live| live.child(SpanKind::Internal, SpanBuilder::from_name(name))))
    }

    #[inline]
    pub fn rename(&self, name: impl Display) {
        if let Some(live) = self.recording() {
            live.span.borrow_mut().update_name(name.to_string());
        }
    }

    #[inline]
    pub fn set_header(&self, key: &'static str, value: &HeaderValue) {
        if let Some(live) = self.recording() {
            live.set_text(key, value.as_bytes());
        }
    }

    /// Makes this span the parent of what the receiver of these headers records.
    #[inline]
    pub fn pass_on(&self, fields: &mut HeaderMap) {
        if let Some(live) = &self.0 {
            traceparent::write(live.span.borrow().span_context(), fields);
        }
    }

    /// Notes how the call went out. A handshake that ended after it was `sent` gets a span.
    #[inline]
    pub fn travelled(&self, via: Via, sent: Instant, connected: Option<Instant>) {
        if let Some(live) = self.recording() {
            live.travelled(via, sent, connected);
        }
    }

    /// Notes the outcome, and lasts until the body ends.
    #[inline]
    pub fn cover(self, response: Response<Body>) -> Response<Body> {
        match self.0 {
            Some(live) => live.cover(response),
            None => response,
        }
    }

    #[inline]
    fn recording(&self) -> Option<&Live> {
        self.0.as_deref().filter(|live| live.span.borrow().is_recording())
    }
}

/// Kept out of line, so that none of it weighs on the calls, or the memory, of a process that does not trace.
impl Live {
    fn start(kind: SpanKind, builder: SpanBuilder, parent: Option<SpanContext>) -> Option<Box<Self>> {
        let context = opentelemetry::Context::new();
        let context = parent.map(|parent| context.with_remote_span_context(parent)).unwrap_or(context);
        let span = builder.with_kind(kind.clone()).start_with_context(TRACER.get()?, &context);
        Some(Box::new(Self { span: RefCell::new(span), answered: kind == SpanKind::Internal, kind }))
    }

    #[inline(never)]
    fn child(&self, kind: SpanKind, builder: SpanBuilder) -> Option<Box<Self>> {
        Self::start(kind, builder, Some(self.span.borrow().span_context().clone()))
    }

    #[inline(never)]
    fn exchange(
        kind: SpanKind,
        name: &dyn Display,
        method: &Method,
        fields: &HeaderMap,
    ) -> Option<Box<Self>> {
        let live = Self::start(kind, SpanBuilder::from_name(name.to_string()), traceparent::read(fields))?;
        live.set_text("http.request.method", method.as_str().as_bytes());
        Some(live)
    }

    #[inline(never)]
    fn relay(kind: SpanKind, name: &str, request: &mut Request<Body>) -> Option<Box<Self>> {
        let live = Self::exchange(kind, &name, request.method(), request.headers())?;
        // The steps in a pipeline's path may hold queries, and no span shows a query.
        let path = request.uri().path();
        let is_pipeline = live.kind == SpanKind::Client && path.starts_with("/chain/");
        live.set_text("url.path", if is_pipeline { "/chain" } else { path }.as_bytes());
        traceparent::write(live.span.borrow().span_context(), request.headers_mut());
        Some(live)
    }

    #[inline(never)]
    fn call(&self, function: &dyn Display) -> Option<Box<Self>> {
        let live = self.child(SpanKind::Client, SpanBuilder::from_name(format!("call {function}")))?;
        live.set("faas.invoked_name", function.to_string());
        Some(live)
    }

    #[inline(never)]
    fn travelled(&self, via: Via, sent: Instant, connected: Option<Instant>) {
        self.set("qfaas.transport", via.as_str());
        let Some(connected) = connected.filter(|connected| *connected > sent) else { return };
        let (now, clock) = (Instant::now(), SystemTime::now());
        let builder = SpanBuilder::from_name("connect").with_start_time(clock - (now - sent));
        if let Some(connect) = self.child(SpanKind::Internal, builder) {
            connect.set("qfaas.transport", via.as_str());
            connect.set("qfaas.zero_rtt", via == Via::QuicZeroRtt);
            connect.span.borrow_mut().end_with_timestamp(clock - (now - connected));
        }
    }

    #[inline(never)]
    fn cover(mut self: Box<Self>, response: Response<Body>) -> Response<Body> {
        if !self.span.get_mut().is_recording() {
            return response;
        }
        let (status, fields) = (response.status(), response.headers());
        self.set("http.response.status_code", i64::from(status.as_u16()));
        if let Some(id) = fields.get(headers::CALL_ID) {
            self.set_text("qfaas.call_id", id.as_bytes());
        }
        // As OpenTelemetry has it, a 4xx is the caller's error and not the server's.
        if status.is_server_error() || (status.is_client_error() && self.kind == SpanKind::Client) {
            let code = fields.get(headers::ERROR).and_then(|code| code.to_str().ok());
            self.fail(code.unwrap_or(status.as_str()), String::new());
        }
        self.answered = response.body().size_hint().exact() == Some(0);
        if self.answered { response } else { response.map(|body| Body::boxed(Covered { body, live: self })) }
    }

    fn fail(&self, code: &str, description: String) {
        self.set_text("error.type", code.as_bytes());
        self.span.borrow_mut().set_status(Status::error(description));
    }

    #[inline(never)]
    fn set_text(&self, key: &'static str, text: &[u8]) {
        self.set(key, String::from_utf8_lossy(&text[..text.len().min(MAX_VALUE_BYTES)]).into_owned());
    }

    fn set(&self, key: &'static str, value: impl Into<Value>) {
        self.span.borrow_mut().set_attribute(KeyValue::new(key, value));
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if !self.answered {
            self.set("qfaas.cancelled", true);
        }
    }
}

struct Covered {
    body: Body,
    live: Box<Live>,
}

impl HttpBody for Covered {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Err(cause)) = &frame {
            self.live.fail("broke-off", cause.to_string());
        }
        let was_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        self.live.answered = !was_data || self.is_end_stream() || self.size_hint().exact() == Some(0);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

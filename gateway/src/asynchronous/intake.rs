//! `/async-function/`: storing a call, and showing or cancelling it for whoever knows its id.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, TRAILER};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri, request};
use qfaas_queue::{CallId, NewCall};
use qfaas_telemetry::Span;
use qfaas_transport::headers::{self, ASYNC_ID, CALL_ID};
use qfaas_transport::{Body, CallError, MAX_HEADER_BYTES, upgrade};
use tokio::time::timeout;

use super::gather::Failure;
use super::refusal::Refusal;
use super::stored::{Head, Note, noted};
use super::{AsyncCalls, callback, may_store, status};
use crate::context::Context;
use crate::directory::Function;
use crate::stamp::{Origin, Stamp};
use crate::{api, invoke, target};

pub(super) const CALLBACK_URL: HeaderName = HeaderName::from_static("x-callback-url");
const PREFIX: &str = "/async-function/";

/// An upload holds memory that others may be waiting for.
const UPLOAD_STALL: Duration = Duration::from_secs(10);
const UPLOAD_TIME: Duration = Duration::from_secs(300);
/// For the headers that a call gains on its way from the queue.
const HEADER_MARGIN_BYTES: usize = 1024;

pub(crate) fn is_async(uri: &Uri) -> bool {
    uri.path().starts_with(PREFIX)
}

impl AsyncCalls {
    pub async fn serve(
        &self,
        head: request::Parts,
        body: Body,
        origin: Origin,
        max_depth: NonZeroUsize,
    ) -> Response<Body> {
        let named = head.uri.path_and_query().and_then(|whole| whole.as_str().strip_prefix(PREFIX));
        let Some((name, target)) = named.and_then(target::split_name) else { return api::no_such_route() };
        if head.method != Method::POST {
            return self.manage(&head.method, name).await.unwrap_or_else(Refusal::answer);
        }
        let span = Span::serve(&head.method, &head.headers);
        let function = match self.find(name).await {
            Ok(function) => function,
            Err(response) => return span.cover(*response),
        };
        span.rename(format_args!("POST {PREFIX}{}", function.id));
        let mut head = Head { name: name.to_owned(), target: target.to_string(), headers: head.headers };
        let (id, fields) = (new_id(), &mut head.headers);
        let context = Context::take(fields, &origin, &function, max_depth, &span);
        // OpenFaaS's clients cancel by X-Call-Id. `Connection` could name it, so that goes first.
        headers::strip_hop_by_hop(fields);
        fields.entry(CALL_ID).or_insert_with(|| text(id));
        let stamp = Stamp::on_request(fields, origin);
        let mut response = match context {
            Err(refusal) => refusal.into_response(),
            Ok(context) => {
                context.write(fields);
                span.pass_on(fields);
                match self.objection(&function, &head, &context) {
                    Some(response) => response,
                    None => self.store(id, &function, head, body).await.unwrap_or_else(Refusal::answer),
                }
            }
        };
        stamp.on_response(response.headers_mut());
        span.cover(response)
    }

    async fn find(&self, name: &str) -> Result<Arc<Function>, Box<Response<Body>>> {
        // A call may be queued for a function that has no replicas, whether or not it wakes one.
        let is_final = |refusal: &Response<Body>| {
            refusal.headers().get(headers::ERROR).is_none_or(|code| code != "not-ready")
        };
        if let Some(refusal) = self.screen.objection(&self.directory, name).await.filter(is_final) {
            return Err(refusal.into());
        }
        let function = self.directory.find(name).filter(|function| !function.state.load().deleted);
        function.ok_or_else(|| invoke::not_found(format_args!("{name:?}")).into())
    }

    /// What would stop the call later is said now, while someone listens.
    fn objection(&self, function: &Function, head: &Head, context: &Context<'_>) -> Option<Response<Body>> {
        if !context.is_among(function.state.load().callers.as_deref()) {
            return Some(context.not_allowed(function));
        }
        if headers::section_size(&head.headers) + head.target.len() + HEADER_MARGIN_BYTES > MAX_HEADER_BYTES {
            return Some(CallError::HeadersTooLarge.into_response(format_args!("function {}", function.id)));
        }
        let refusal = self.callbacks.accept(callback_url(&head.headers)?).err();
        refusal.map(callback::Refusal::into_response)
    }

    async fn store(
        &self,
        id: CallId,
        function: &Function,
        mut head: Head,
        body: Body,
    ) -> Result<Response<Body>, Refusal> {
        let queue = self.queue()?;
        may_store(function)?;
        let body = self.receive(body).await?;
        // An update may have come during the upload.
        may_store(function)?;
        head.headers.insert(CONTENT_LENGTH, body.len().into());
        for streaming in [TRAILER, upgrade::MARK] {
            head.headers.remove(streaming);
        }
        let note =
            Note { call_id: head.headers.get(CALL_ID).map(noted).unwrap_or_default(), ..Note::default() };
        let call = NewCall {
            id,
            function: function.id.to_string(),
            queue: function.state.load().policy.asynchronous.queue().to_owned(),
            request: head.with_body(body),
            note: note.write(),
        };
        self.metrics.submitted(&queue.push(call).await?.queue);

        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::ACCEPTED;
        response.headers_mut().extend([(ASYNC_ID, text(id)), (LOCATION, text(format_args!("{PREFIX}{id}")))]);
        Ok(response)
    }

    async fn receive(&self, mut body: Body) -> Result<Bytes, Refusal> {
        let (limit, time) = (self.settings.max_body, self.screen.timeouts.read.unwrap_or(UPLOAD_TIME));
        let gathered = timeout(time, self.uploads.gather(&mut body, limit, UPLOAD_STALL)).await;
        gathered.map_err(|_| Refusal::Slow(time))?.map_err(|failure| match failure {
            Failure::TooLarge => Refusal::TooLarge(limit),
            Failure::Stalled => Refusal::Stalled(UPLOAD_STALL),
            Failure::Broken(cause) => Refusal::Broken(cause),
        })
    }

    async fn manage(&self, method: &Method, name: &str) -> Result<Response<Body>, Refusal> {
        let id = || {
            status::id(name).map_err(|unknown| self.directory.find(name).map_or(unknown, |_| Refusal::Method))
        };
        let (code, call) = match *method {
            Method::GET => (StatusCode::OK, self.queue()?.get(id()?).await?),
            Method::DELETE => (StatusCode::ACCEPTED, self.queue()?.cancel(id()?).await?),
            _ => return Err(Refusal::Method),
        };
        let json = serde_json::to_string(&status::describe(call)?).unwrap_or_default();
        let mut response = Response::new(Body::from(json));
        *response.status_mut() = code;
        let fields = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
        response.headers_mut().extend(fields.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(response)
    }
}

pub(super) fn callback_url(fields: &HeaderMap) -> Option<&HeaderValue> {
    fields.get(CALLBACK_URL).filter(|url| !url.is_empty())
}

/// Knowing it is the right to see and cancel the call, so it comes from the secure generator.
fn new_id() -> CallId {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&qfaas_transport::random_key().0[..16]);
    CallId(uuid::Builder::from_random_bytes(bytes).into_uuid().into_bytes())
}

pub(super) fn text(printable: impl ToString) -> HeaderValue {
    HeaderValue::try_from(printable.to_string()).unwrap_or(HeaderValue::from_static(""))
}

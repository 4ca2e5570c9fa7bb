//! One line for each request, once its answer has ended. Off, it costs a request one comparison.

use std::time::Instant;

use http::{HeaderName, HeaderValue, Method, Response, request};
use qfaas_transport::stats::CALLER_LEFT;
use qfaas_transport::{Body, headers, upgrade};
use tracing::Level;

use crate::stamp::{self, Origin};
use crate::{pipeline, target};

/// The target of its events. Whoever sets up the log turns the access log on by letting them through.
pub const ACCESS_LOG: &str = "access";

const MAX_PATH_BYTES: usize = 512;

pub(crate) struct Entry {
    begun: Instant,
    method: Method,
    /// Without the query, which often holds secrets.
    path: String,
    client: Option<String>,
    caller: Option<String>,
    call_id: Option<String>,
    status: u16,
    transport: Option<String>,
    error: Option<String>,
}

impl Entry {
    pub fn begin(head: &mut request::Parts, origin: &Origin) -> Option<Box<Self>> {
        tracing::enabled!(target: ACCESS_LOG, Level::INFO).then(|| Self::new(head, origin))
    }

    #[cold]
    fn new(head: &mut request::Parts, origin: &Origin) -> Box<Self> {
        if target::is_function(&head.uri) || pipeline::is_pipeline(&head.uri) {
            // Now, so that the line has it even if the caller leaves.
            head.headers.entry(headers::CALL_ID).or_insert_with(stamp::new_call_id);
        }
        let path = head.uri.path().as_bytes();
        let (client, caller) = match origin {
            Origin::Outside { address } => (text(address), None),
            Origin::Worker { name } => (None, name.as_ref().and_then(text)),
        };
        Box::new(Self {
            begun: Instant::now(),
            method: head.method.clone(),
            path: String::from_utf8_lossy(&path[..path.len().min(MAX_PATH_BYTES)]).into_owned(),
            client,
            caller,
            call_id: Some(headers::call_id(&head.headers)).filter(|id| !id.is_empty()),
            status: CALLER_LEFT,
            transport: None,
            error: None,
        })
    }

    pub fn answered(mut self: Box<Self>, response: Response<Body>) -> Response<Body> {
        let fields = response.headers();
        let header = |name: HeaderName| fields.get(name).and_then(text);
        self.status = if upgrade::is_marked(fields) { 101 } else { response.status().as_u16() };
        (self.transport, self.error) = (header(headers::TRANSPORT), header(headers::ERROR));
        if fields.contains_key(headers::CALL_ID) {
            self.call_id = Some(headers::call_id(fields));
        }
        response.map(|body| body.holding(self))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        tracing::info!(
            target: ACCESS_LOG,
            method = self.method.as_str(),
            path = self.path,
            status = self.status,
            duration_ms = self.begun.elapsed().as_micros() as f64 / 1000.0,
            call_id = self.call_id,
            client = self.client,
            caller = self.caller,
            transport = self.transport,
            error = self.error,
            "request"
        );
    }
}

fn text(value: &HeaderValue) -> Option<String> {
    value.to_str().ok().map(str::to_owned)
}

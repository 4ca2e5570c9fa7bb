//! Calling a function for the page. The call and its answer each travel inside a body, as one line of
//! JSON and then their own bytes. So the function gets none of the browser's headers, and the browser acts
//! on none of the function's: no cookie, redirect, content type or `Alt-Svc`.

use std::net::IpAddr;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, HOST};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, request};
use http_body::Frame;
use http_body_util::{BodyDataStream, StreamBody};
use qfaas_api::json::MAX_BODY_BYTES;
use qfaas_transport::socket::framing::MAX_HEADER_LINES;
use qfaas_transport::{Body, headers, platform_error};
use serde::Deserialize;
use serde_json::json;

use super::{Dashboard, shield};
use crate::public::client_address;
use crate::{api, asynchronous, pipeline, target};

#[derive(Deserialize)]
struct Call {
    method: String,
    target: String,
    headers: Vec<(String, String)>,
}

impl Dashboard {
    /// The call takes the way of any caller from outside, so a login opens no private function.
    pub(super) async fn invoke(&self, head: &request::Parts, body: Body, client: IpAddr) -> Response<Body> {
        let mut request = match api::read(body, MAX_BODY_BYTES).await.map(unwrap) {
            Ok(Ok(request)) => request,
            Ok(Err(cause)) => return platform_error(StatusCode::BAD_REQUEST, "bad-request", cause),
            Err(response) => return (*response).map(Body::from),
        };
        let asked = head.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = asked.as_ref().map_or("localhost", Authority::host);
        if let Ok(public) = HeaderValue::try_from(format!("{host}:{}", self.public_port)) {
            request.headers_mut().entry(HOST).or_insert(public);
        }
        if let Ok(id) = HeaderValue::try_from(self.shared.directory.live.operator_calls.new_id()) {
            request.headers_mut().entry(headers::CALL_ID).or_insert(id);
        }
        wrap(self.router.route_public(request, client_address((client, 0).into())).await)
    }
}

fn unwrap(envelope: Bytes) -> Result<Request<Body>, String> {
    let end = envelope.iter().position(|byte| *byte == b'\n').ok_or("The call's first line has no end.")?;
    let call: Call = serde_json::from_slice(&envelope[..end])
        .map_err(|error| format!("The call's first line is not usable: {error}."))?;
    let body = envelope.slice(end + 1..);
    let length = body.len();
    let mut request = Request::new(Body::from(body));
    *request.method_mut() =
        Method::try_from(call.method.as_str()).map_err(|_| format!("{:?} is not a method.", call.method))?;
    *request.uri_mut() = PathAndQuery::try_from(call.target.as_str())
        .map_err(|_| format!("{:?} is not a path: percent-encode its spaces and marks.", call.target))?
        .into();
    let uri = request.uri();
    if !(target::is_function(uri) || pipeline::is_pipeline(uri) || asynchronous::is_async(uri)) {
        return Err("A call goes to /function/, /async-function/ or /chain/.".to_owned());
    }
    if call.headers.len() > MAX_HEADER_LINES {
        return Err(format!("A call has at most {MAX_HEADER_LINES} headers."));
    }
    for (name, value) in &call.headers {
        let field = HeaderName::try_from(name.as_str()).ok().zip(HeaderValue::try_from(value.as_str()).ok());
        let (name, value) = field.ok_or_else(|| format!("The header {name:?} has a bad name or value."))?;
        request.headers_mut().append(name, value);
    }
    request.headers_mut().remove(CONTENT_LENGTH);
    if length > 0 || !request.method().is_safe() {
        request.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    Ok(request)
}

/// An answer that breaks off makes this one break off.
fn wrap(answer: Response<Body>) -> Response<Body> {
    let (head, body) = answer.into_parts();
    let fields: Vec<_> = head
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
        .collect();
    let reason = head.status.canonical_reason().unwrap_or_default();
    let line = format!("{}\n", json!({"status": head.status.as_u16(), "reason": reason, "headers": fields}));
    let pieces = stream::iter([Ok(Bytes::from(line))]).chain(BodyDataStream::new(body));
    shield::as_data(StatusCode::OK, Body::boxed(StreamBody::new(pieces.map(|piece| piece.map(Frame::data)))))
}

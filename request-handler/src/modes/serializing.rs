//! `mode: serializing`. Each call gets a process, which starts when the whole body is there and is
//! answered when it has exited. So its status can tell of any failure.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use qfaas_transport::Body;

use super::buffer::{self, BufferError};
use super::cgi;
use super::child::{Child, RunError, Stderr};
use crate::errors::bad_request;
use crate::process::Launcher;

pub struct Serializing {
    pub launcher: Launcher,
    pub content_type: HeaderValue,
    pub buffer_limit: usize,
}

impl Serializing {
    pub async fn run(&self, request: Request<Body>) -> Result<Response<Body>, Response<Body>> {
        let (head, body) = request.into_parts();
        let input = buffer::read(body, self.buffer_limit).await.map_err(BufferError::into_response)?;
        let variables = cgi::variables(&head, !input.is_empty()).map_err(bad_request)?;
        let child =
            Child::spawn(&self.launcher, variables, Stderr::ToLog).map_err(RunError::into_response)?;
        let mut output = Vec::new();
        child.run_buffered(input, &mut output, self.buffer_limit).await.map_err(RunError::into_response)?;
        let mut response = with_body(Response::default(), output);
        response.headers_mut().insert(CONTENT_TYPE, self.content_type.clone());
        Ok(response)
    }
}

pub fn with_body(mut response: Response<Body>, body: Vec<u8>) -> Response<Body> {
    response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    response.map(|_| Bytes::from(body).into())
}

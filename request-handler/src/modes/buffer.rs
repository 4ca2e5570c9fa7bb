//! Reads a request's whole body into memory, within a bound.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRAILER};
use http::{Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use qfaas_transport::{Body, BoxError, upgrade};

use crate::errors::handler_error;
use crate::settings::BUFFER_LIMIT_VARIABLE;

#[derive(Debug, thiserror::Error)]
pub enum BufferError {
    #[error(
        "the request's body passes {BUFFER_LIMIT_VARIABLE} ({0} bytes), so the call did not run: \
         send less, or raise that in the function's environment"
    )]
    TooLarge(usize),
    #[error("the request's body was cut short, so the call did not run: {0}")]
    Cut(BoxError),
}

impl BufferError {
    pub fn into_response(self) -> Response<Body> {
        match self {
            Self::TooLarge(_) => handler_error(StatusCode::PAYLOAD_TOO_LARGE, "body-too-large", self),
            Self::Cut(_) => handler_error(StatusCode::BAD_REQUEST, "request-body", self),
        }
    }
}

/// Memory follows the bytes that have come, not the length that the caller claims.
pub async fn read(mut body: Body, limit: usize) -> Result<Vec<u8>, BufferError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BufferError::TooLarge(limit));
    }
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(BufferError::Cut)?.into_data() else { continue };
        if data.len() > limit - whole.len() {
            return Err(BufferError::TooLarge(limit));
        }
        whole.extend_from_slice(&data);
    }
    Ok(whole)
}

/// Gives a body of unknown length a `Content-Length`. One that has it streams on, whatever its size.
pub async fn give_length(request: &mut Request<Body>, limit: usize) -> Result<(), BufferError> {
    if request.headers().contains_key(CONTENT_LENGTH) || upgrade::is_marked(request.headers()) {
        return Ok(());
    }
    let whole = read(std::mem::take(request.body_mut()), limit).await?;
    if !whole.is_empty() || !request.method().is_safe() {
        request.headers_mut().insert(CONTENT_LENGTH, whole.len().into());
    }
    request.headers_mut().remove(TRAILER);
    *request.body_mut() = Bytes::from(whole).into();
    Ok(())
}

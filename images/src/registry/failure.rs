//! What went wrong with a registry, in words that say what to do.

use std::error::Error as _;

use oci_client::errors::OciEnvelope;
use reqwest::{Response, StatusCode};

use super::read_body;
use crate::error::{Error, ErrorKind};

const MAX_REFUSAL_BYTES: u64 = 64 << 10;

pub fn of_transport(error: reqwest::Error) -> Error {
    // The rest of the URL may hold a signature.
    let host = error.url().map_or("the registry", |url| url.authority()).to_owned();
    let error = error.without_url();
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = deepest.map_or_else(|| error.to_string(), ToString::to_string);
    if error.is_builder() || error.is_redirect() {
        Error::new(format_args!("cannot follow the registry to {host}: {cause}"))
    } else if cause.contains("certificate") {
        Error::new(format_args!("cannot trust {host}: {cause}. Give its authority with --registry-ca"))
    } else if cause.contains("corrupt message") {
        Error::new(format_args!(
            "{host} does not speak TLS. To use plain HTTP, give --insecure-registry {host}"
        ))
    } else {
        let message = format!("the connection to {host} failed: {cause}. Check the name and the network");
        Error::of(ErrorKind::Unreachable, message)
    }
}

/// `login_advice` is for a refusal.
pub async fn of_answer(response: Response, login_advice: &str) -> Error {
    let status = response.status();
    let body = read_body(response, MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let first =
        serde_json::from_slice::<OciEnvelope>(&body).ok().and_then(|all| all.errors.into_iter().next());
    let detail = first.map(|error| format!(" ({:.300})", error.message)).unwrap_or_default();
    let (kind, advice) = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (ErrorKind::Denied, login_advice),
        StatusCode::NOT_FOUND => {
            (ErrorKind::Other, "Check the name and the tag, and that the image was pushed")
        }
        StatusCode::TOO_MANY_REQUESTS => (ErrorKind::Unreachable, "Wait, or log in for a higher limit"),
        _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
            (ErrorKind::Unreachable, "Try again later")
        }
        _ => (ErrorKind::Other, "Check that the name is that of a registry"),
    };
    Error::of(kind, format_args!("the registry answered {status}{detail}. {advice}"))
}

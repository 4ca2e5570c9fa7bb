//! Single requests to the services that attestation consults: AMD's key service and Trustee.

use std::time::Duration;

use axum::body::Body;
use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use qfaas_attestation::{Answer, Http};
use qfaas_transport::{BoxError, Trust};

use crate::upstream::{ANSWER_TIMEOUT, Client};

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct WebClient;

impl Http for WebClient {
    async fn send(
        &self,
        url: &str,
        json: Option<Vec<u8>>,
        authority_pem: Option<&str>,
    ) -> Result<Answer, String> {
        let trust = authority_pem.map_or(Trust::System, |pem| Trust::Authority(pem.to_owned()));
        match tokio::time::timeout(ANSWER_TIMEOUT, exchange(url, json, &trust)).await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer within {ANSWER_TIMEOUT:?}")),
        }
    }
}

async fn exchange(url: &str, json: Option<Vec<u8>>, trust: &Trust) -> Result<Answer, BoxError> {
    let parts = url.parse::<Uri>()?.into_parts();
    let ((scheme, host), target) =
        parts.scheme.zip(parts.authority).zip(parts.path_and_query).ok_or("the URL is not whole")?;
    let client = Client::trusting(format!("{scheme}://{host}").parse()?, None, trust)?;
    let request =
        Request::builder().uri(target).header(USER_AGENT, concat!("qfaas/", env!("CARGO_PKG_VERSION")));
    let request = match json {
        Some(json) => request.method("POST").header(CONTENT_TYPE, "application/json").body(json.into())?,
        None => request.body(Body::empty())?,
    };
    let (head, body) = client.send_as_is(request).await?.into_parts();
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
    Ok(Answer {
        status: head.status.as_u16(),
        retry_after: seconds.map(Duration::from_secs),
        body: body.into(),
    })
}

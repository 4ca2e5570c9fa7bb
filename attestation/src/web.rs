//! The HTTP client that the caller lends, so that this crate brings none into the handler.

use std::time::Duration;

pub struct Answer {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

pub trait Http {
    /// A GET, or with `json` a POST. It bounds its time and the answer's size, and follows no redirect.
    /// For HTTPS it trusts `authority_pem`, or without it the system's authorities.
    fn send(
        &self,
        url: &str,
        json: Option<Vec<u8>>,
        authority_pem: Option<&str>,
    ) -> impl Future<Output = Result<Answer, String>> + Send;
}

/// Fails every request.
pub struct Offline;

impl Http for Offline {
    async fn send(&self, _: &str, _: Option<Vec<u8>>, _: Option<&str>) -> Result<Answer, String> {
        Err("the network is not in use".to_owned())
    }
}

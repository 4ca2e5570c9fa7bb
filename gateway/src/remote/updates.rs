//! Reading the updates of one connection to the provider.

use std::net::IpAddr;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use qfaas_api::watch::{Hello, SILENCE_LIMIT, Update, WATCH_PATH};
use tokio::time::timeout;

use crate::upstream::{Client, Failure, MAX_ANSWER_BYTES, broken};

pub(super) struct Watch {
    body: Incoming,
    unread: Vec<u8>,
    pub provider: Option<IpAddr>,
    /// It has every function. Taken when it is applied.
    pub first: Option<Update>,
}

impl Watch {
    pub async fn open(client: &Client, hello: &Hello) -> Result<Self, Failure> {
        let body = client.post(WATCH_PATH, hello).await?;
        let provider = client.reached_at().map(|address| address.ip());
        let mut watch = Self { body, unread: Vec::new(), provider, first: None };
        watch.first = Some(watch.next().await?);
        Ok(watch)
    }

    pub async fn next(&mut self) -> Result<Update, Failure> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.unread.split_off(searched + end + 1);
                // The parser's own message may quote the input, which holds keys.
                return serde_json::from_slice(&std::mem::replace(&mut self.unread, rest)).map_err(|error| {
                    broken(format!(
                        "its update is unreadable at byte {}: run one version of qfaas",
                        error.column()
                    ))
                });
            }
            searched = self.unread.len();
            if searched > MAX_ANSWER_BYTES {
                return Err(broken(format!("its update passes the limit of {MAX_ANSWER_BYTES} bytes")));
            }
            let silent = |_| broken(format!("it was silent for {SILENCE_LIMIT:?}"));
            let frame = timeout(SILENCE_LIMIT, self.body.frame()).await.map_err(silent)?;
            let frame = frame.ok_or_else(|| broken("it ended the watch"))?;
            let frame = frame.map_err(|_| broken("the connection broke"))?;
            self.unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}

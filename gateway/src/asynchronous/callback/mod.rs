//! Posting one callback. Its URL comes from an anonymous caller, so the policy is asked at acceptance
//! and again at each attempt, and the connection goes to the very address that it passed.

mod allow;
mod dial;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod holder;
mod message;
mod policy;
mod pool;
mod ranges;
mod site;
mod url;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use qfaas_transport::Trust;
use qfaas_transport::socket::reachable;
use tokio::time::timeout;

pub use self::allow::AllowedReceiver;
use self::dial::Dialer;
pub(crate) use self::message::{Undelivered, turn_away};
pub(crate) use self::policy::Refusal;
use self::policy::{Policy, Surroundings, Way};
use self::pool::{Connection, Pool};
use self::site::{Reserved, Site};
pub(crate) use self::url::redacted;
use self::url::{CallbackUrl, Host};
use crate::Addresses;
use crate::directory::Directory;

/// An answer's body is read only so that the connection can be kept, or a function's call can end.
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct CallbackSettings {
    allowed: Vec<AllowedReceiver>,
    trust: Trust,
    timeout: Duration,
    reserved: Vec<Reserved>,
}

impl CallbackSettings {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// An empty list allows all that is not closed. `timeout` is for one attempt.
    pub fn new(allowed: Vec<AllowedReceiver>, trust: Trust, timeout: Duration) -> Self {
        Self { allowed, trust, timeout, reserved: Vec::new() }
    }

    /// Keeps callbacks from servers of the platform, given as URLs with commas between them.
    pub fn reserve(&mut self, what: &'static str, urls: &str) {
        self.reserved.extend(urls.split(',').filter_map(|url| Reserved::parse(what, url)));
    }
}

impl Default for CallbackSettings {
    fn default() -> Self {
        Self::new(Vec::new(), Trust::System, Self::DEFAULT_TIMEOUT)
    }
}

pub(crate) struct Callbacks {
    policy: Policy,
    site: Site,
    dialer: Dialer,
    pool: Pool,
    timeout: Duration,
}

impl Callbacks {
    pub fn new(settings: CallbackSettings, own: Addresses, directory: Arc<Directory>) -> Self {
        let CallbackSettings { allowed, trust, timeout, reserved } = settings;
        let (policy, site) = (Policy { allowed, own }, Site::new(directory, reserved));
        Self { policy, site, dialer: Dialer::new(trust), pool: Pool::default(), timeout }
    }

    /// Refuses what can be refused without DNS.
    pub fn accept(&self, url: &HeaderValue) -> Result<(), Refusal> {
        self.way_without_dns(&CallbackUrl::parse(url.as_bytes()).map_err(Refusal::Malformed)?).map(drop)
    }

    /// One attempt. `Ok` is a 2xx.
    pub async fn post(&self, url: &str, headers: HeaderMap, body: Bytes) -> Result<StatusCode, Undelivered> {
        let url = CallbackUrl::parse(url.as_bytes()).map_err(Refusal::Malformed)?;
        let started = tokio::time::Instant::now();
        let (connection, answer) = timeout(self.timeout, self.send(&url, headers, body)).await.map_err(|_| {
            Undelivered::for_now(format_args!(
                "the receiver did not answer within {:?}. Have it answer sooner, or raise QFAAS_CALLBACK_TIMEOUT",
                self.timeout
            ))
        })??;
        let (head, body) = answer.into_parts();
        let _ = timeout(self.timeout.saturating_sub(started.elapsed()), self.finish(connection, body)).await;
        message::outcome(&head)
    }

    fn way_without_dns(&self, url: &CallbackUrl) -> Result<Option<Way>, Refusal> {
        if let Some(way) = self.policy.by_name(url, &self.site)? {
            return Ok(Some(way));
        }
        match site::without_dns(&url.host) {
            Some(addresses) => self.policy.by_address(url, &addresses, &self.site).map(Some),
            None if self.policy.could_list(url) => Ok(None),
            None => Err(Refusal::NotListed),
        }
    }

    async fn way(&self, url: &CallbackUrl) -> Result<Way, Undelivered> {
        self.site.refresh().await;
        if let Some(way) = self.way_without_dns(url)? {
            return Ok(way);
        }
        let Host::Name(name) = &url.host else { return Err(Refusal::NotListed.into()) };
        let addresses = self.site.resolve(name).await.map_err(|error| {
            Undelivered::for_now(format_args!("cannot find the receiver's host: {error}. Check its name"))
        })?;
        Ok(self.policy.by_address(url, &addresses, &self.site)?)
    }

    async fn send(
        &self,
        url: &CallbackUrl,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Connection, Response<Incoming>), Undelivered> {
        let way = self.way(url).await?;
        let (addresses, tls_name) = match &way {
            // It never leaves the machine, so it needs no TLS.
            Way::Gateway => (&[reachable(self.policy.own.http)][..], None),
            Way::Out(addresses) => (&addresses[..], url.tls_name()),
        };
        let request = message::request(url, headers, body);
        if let Some(mut kept) = self.pool.take(addresses, tls_name.as_deref()) {
            match kept.sender.try_send_request(request.clone()).await {
                Ok(answer) => return Ok((kept, answer)),
                Err(failure) if failure.message().is_none() => {
                    return Err(Undelivered::broken(failure.into_error()));
                }
                // The receiver had closed the connection, and nothing was sent.
                Err(_) => {}
            }
        }
        let may_be_function = |address| {
            way != Way::Gateway && !self.policy.excepts(address) && self.site.is_local(address.ip())
        };
        let mut connection = self.dialer.dial(addresses, tls_name.as_deref(), may_be_function).await?;
        let answer = connection.sender.send_request(request).await.map_err(Undelivered::broken)?;
        Ok((connection, answer))
    }

    async fn finish(&self, mut connection: Connection, body: Incoming) {
        let mut body = Limited::new(body, MAX_ANSWER_BYTES);
        while let Some(frame) = body.frame().await {
            if frame.is_err() {
                return;
            }
        }
        if connection.sender.ready().await.is_ok() {
            self.pool.keep(connection);
        }
    }
}

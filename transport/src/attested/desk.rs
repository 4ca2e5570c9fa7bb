//! The guest's side: it gives a report for the connection that asks, and takes secrets on that one alone.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use qfaas_api::confidential::{Claims, MAX_PROVISION_BYTES, Provision};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::binding::{self, Exported, Nonce};
use super::{ATTEST_PATH, PROVISION_PATH};
use crate::tls::Handle;
use crate::{Body, CredentialsError, Keyring, quic};

/// Early data has no forward secrecy against the ticket key.
const TICKET_KEY_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_REPORTS_PER_SECOND: u32 = 20;
const BODY_WAIT: Duration = Duration::from_secs(30);

/// What a confidential worker's listener needs of its handler.
pub trait Guest: 'static {
    fn claims(&self) -> Claims;

    /// A report over `report_data`, or why there is none. One is asked for at a time.
    fn evidence(&self, report_data: [u8; 64]) -> LocalBoxFuture<'_, Result<Vec<u8>, String>>;

    /// Comes only from a gateway, on a connection that it has attested, and never as early data.
    fn provision(&self, provision: Provision) -> LocalBoxFuture<'_, Result<(), String>>;
}

pub(crate) struct Desk {
    guest: Rc<dyn Guest>,
    /// The SPKI of the guest's certificate.
    key: Vec<u8>,
    reporting: Mutex<()>,
    reports: Cell<(Instant, u32)>,
}

/// A gateway's connection that began with a full handshake, and so has carried no early data.
pub(crate) struct Visit {
    export: Box<Exporter>,
    asked: Cell<bool>,
    reported: Cell<bool>,
}

type Exporter = dyn Fn(&Nonce) -> Option<Exported>;
type Refused = (StatusCode, String);

impl Visit {
    pub fn by_quic(connection: &Rc<quic::Connection>) -> Option<Self> {
        let fresh = connection.status().established.is_some() && !connection.is_resumed();
        let connection = Rc::clone(connection);
        fresh.then(|| Self::new(move |nonce| connection.with_tls(|ssl| binding::export(ssl, nonce))))
    }

    pub fn by_tls(stream: Handle) -> Option<Self> {
        let fresh = !stream.with_tls(|ssl| ssl.session_reused())?;
        fresh.then(|| Self::new(move |nonce| stream.with_tls(|ssl| binding::export(ssl, nonce))?))
    }

    fn new(export: impl Fn(&Nonce) -> Option<Exported> + 'static) -> Self {
        Self { export: Box::new(export), asked: Cell::new(false), reported: Cell::new(false) }
    }
}

impl Desk {
    pub fn new(guest: Rc<dyn Guest>, keyring: &Keyring) -> Result<Self, CredentialsError> {
        let key = keyring.keys().guest_key()?;
        Ok(Self { guest, key, reporting: Mutex::new(()), reports: Cell::new((Instant::now(), 0)) })
    }

    pub async fn rotate_ticket_key(keyring: Arc<Keyring>) {
        loop {
            sleep(TICKET_KEY_LIFETIME).await;
            if let Err(error) = keyring.rotate_ticket_key() {
                tracing::error!("cannot replace the ticket key: {error}");
            }
        }
    }

    /// For a request that has no attempt id. Every call has one, so no user of the function gets here.
    pub async fn answer(&self, request: Request<Body>, visit: Option<&Visit>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let outcome = match (visit, head.uri.path()) {
            (None, _) => refuse(StatusCode::TOO_EARLY, "attestation needs a full handshake"),
            (Some(visit), ATTEST_PATH) if head.method == Method::POST => self.attest(body, visit).await,
            (Some(visit), PROVISION_PATH) if head.method == Method::POST => self.provision(body, visit).await,
            _ => refuse(StatusCode::NOT_FOUND, "it speaks another version of the attestation protocol"),
        };
        let (status, body) = match outcome {
            Ok(reply) => (StatusCode::OK, Bytes::from(reply)),
            Err((status, cause)) => (status, cause.into()),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response
    }

    async fn attest(&self, body: Body, visit: &Visit) -> Result<Vec<u8>, Refused> {
        let Ok(nonce) = Nonce::try_from(&*read(body, size_of::<Nonce>()).await?) else {
            return refuse(StatusCode::BAD_REQUEST, "the nonce must have 32 bytes");
        };
        if visit.asked.replace(true) || !self.may_report(Instant::now()) {
            return refuse(StatusCode::TOO_MANY_REQUESTS, "it is asked for too many reports");
        }
        let failed = |cause: String| (StatusCode::SERVICE_UNAVAILABLE, cause);
        let exported = (visit.export)(&nonce).ok_or_else(|| failed("the TLS exporter failed".to_owned()))?;
        let claims = serde_json::to_vec(&self.guest.claims()).map_err(|error| failed(error.to_string()))?;
        let _alone = self.reporting.lock().await;
        let evidence = self.guest.evidence(binding::report_data(&exported, &self.key, &claims)).await;
        visit.reported.set(evidence.is_ok());
        Ok(binding::join_reply(&claims, &evidence.map_err(failed)?))
    }

    async fn provision(&self, body: Body, visit: &Visit) -> Result<Vec<u8>, Refused> {
        if !visit.reported.get() {
            return refuse(StatusCode::FORBIDDEN, "secrets are taken only on an attested connection");
        }
        // The parser's message could quote a secret.
        let Ok(provision) = serde_json::from_slice(&read(body, MAX_PROVISION_BYTES).await?) else {
            return refuse(StatusCode::BAD_REQUEST, "the secrets are in a form that it does not know");
        };
        let taken = self.guest.provision(provision).await;
        taken.map(|()| Vec::new()).map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause))
    }

    pub(super) fn may_report(&self, now: Instant) -> bool {
        let (since, count) = self.reports.get();
        let (since, count) = if now < since + Duration::from_secs(1) { (since, count) } else { (now, 0) };
        self.reports.set((since, count + 1));
        count < MAX_REPORTS_PER_SECOND
    }
}

async fn read(body: Body, limit: usize) -> Result<Bytes, Refused> {
    match timeout(BODY_WAIT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        _ => refuse(StatusCode::BAD_REQUEST, &format!("the body broke off, or passed {limit} bytes")),
    }
}

fn refuse<T>(status: StatusCode, cause: &str) -> Result<T, Refused> {
    Err((status, cause.to_owned()))
}

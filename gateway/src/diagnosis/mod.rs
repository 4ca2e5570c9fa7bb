//! `/system/diagnosis`: what only a gateway can find out about itself, for `qfaas doctor`.
//!
//! These are measurements, and the doctor judges them. Nothing is measured until someone asks.

mod host;
mod path;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use futures_util::future::join_all;
use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use qfaas_api::link::Transport;
use qfaas_transport::{Keyring, Validity, socket};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;

pub use self::host::{Buffers, Host, Offload, SevSnp};
pub use self::path::{Reach, probe};
use crate::Addresses;
use crate::api::ProviderApi;
use crate::asynchronous::AsyncCalls;
use crate::directory::Directory;
use crate::screen::Role;

const MAX_PROBED_WORKERS: usize = 32;
const TCP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub host: Host,
    pub http_listener: SocketAddr,
    /// Towards workers.
    pub transport: Transport,
    /// Calls go to a provider that is not qfaas, in plain text.
    pub stock_provider: bool,
    /// The queue's server, if calls go to it in plain text.
    pub plain_queue: Option<String>,
    /// Those with a replica that has a stock watchdog.
    #[serde(default)]
    pub plain_functions: Vec<FunctionId>,
    /// Its listener, if other machines can log in there in plain text.
    pub plain_dashboard: Option<SocketAddr>,
    /// How far the clock of a provider that runs apart is ahead of the gateway's.
    pub provider_ahead_seconds: Option<f64>,
    pub authority: Option<Certificate>,
    /// What the gateway shows to workers.
    pub identity: Option<Certificate>,
    /// A sample of the replicas that should take QUIC.
    pub workers: Vec<WorkerPath>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Certificate {
    pub name: String,
    pub starts: Timestamp,
    pub expires: Timestamp,
    /// Set if qfaas renews it: by this time, it should have.
    pub overdue: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct WorkerPath {
    pub function: FunctionId,
    pub address: SocketAddr,
    pub reach: Reach,
    /// TCP fails as well, so UDP is not the matter.
    #[serde(default)]
    pub cut_off: bool,
}

impl WorkerPath {
    async fn measure(function: FunctionId, address: SocketAddr) -> Self {
        let reach = probe(address).await;
        let cut_off = !matches!(reach, Reach::Reached { .. })
            && !matches!(timeout(TCP_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)));
        Self { function, address, reach, cut_off }
    }
}

impl From<Validity> for Certificate {
    fn from(Validity { name, starts, expires, overdue }: Validity) -> Self {
        let time = |time| Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
        Self { name, starts: time(starts), expires: time(expires), overdue: overdue.map(time) }
    }
}

/// A gateway's public ports, as they were bound.
#[derive(Clone, Copy)]
pub(crate) struct Ports {
    pub addresses: Addresses,
    /// A socket keeps what it got, also after the system's limit is raised.
    pub buffers: Option<Buffers>,
}

pub(crate) struct Examiner {
    pub ports: Ports,
    pub directory: Arc<Directory>,
    pub keyring: Arc<Keyring>,
    pub provider: ProviderApi,
    pub transport: Transport,
    pub role: Role,
    pub async_calls: Option<Arc<AsyncCalls>>,
    pub plain_dashboard: Option<SocketAddr>,
}

impl Examiner {
    pub fn into_routes(self) -> axum::Router {
        let answer = async |State(examiner): State<Arc<Self>>| Json(examiner.examine().await);
        axum::Router::new().route("/system/diagnosis", get(answer)).with_state(Arc::new(self))
    }

    async fn examine(&self) -> Diagnosis {
        let paths =
            self.sample().into_iter().map(|(function, address)| WorkerPath::measure(function, address));
        let (host, workers, provider_ahead_seconds) =
            tokio::join!(Host::measure(), join_all(paths), self.provider_ahead_seconds());
        let stock_provider = matches!(self.role, Role::Stock(_));
        let in_use = |validity: Option<Validity>| validity.filter(|_| !stock_provider).map(Certificate::from);
        Diagnosis {
            host: Host { buffers: self.ports.buffers, ..host },
            http_listener: self.ports.addresses.http,
            transport: self.transport,
            stock_provider,
            plain_queue: self.async_calls.as_ref().and_then(|calls| calls.plain_queue_server()),
            plain_functions: self.plain_functions(),
            plain_dashboard: self.plain_dashboard,
            provider_ahead_seconds,
            authority: in_use(self.keyring.authority_validity()),
            identity: in_use(self.keyring.validity()),
            workers,
        }
    }

    fn plain_functions(&self) -> Vec<FunctionId> {
        let mut functions = Vec::new();
        self.directory.for_each(|function| {
            if function.state.load().replicas.iter().any(|replica| replica.plain) {
                functions.push(function.id.clone());
            }
        });
        functions
    }

    /// Chosen by chance, so that asking again covers more. Hosts that differ come first.
    fn sample(&self) -> Vec<(FunctionId, SocketAddr)> {
        if self.transport != Transport::Quic {
            return Vec::new();
        }
        let mut workers = Vec::new();
        self.directory.for_each(|function| {
            let state = function.state.load();
            let secured = state.replicas.iter().filter(|replica| !replica.plain);
            let addresses = secured.map(|replica| socket::reachable(replica.address));
            workers.extend(addresses.map(|address| (function.id.clone(), address)));
        });
        fastrand::shuffle(&mut workers);
        let mut hosts = HashSet::new();
        workers.sort_by_cached_key(|(_, address)| !hosts.insert(address.ip()));
        workers.truncate(MAX_PROBED_WORKERS);
        workers
    }

    async fn provider_ahead_seconds(&self) -> Option<f64> {
        let asked = Timestamp::now();
        let headers = self.provider.headers_of("/system/info").await?;
        seconds_ahead(&headers, asked, Timestamp::now())
    }
}

/// The least by which the clock behind an answer's `Date` differs from this one. `Date` is cut to
/// whole seconds, may be a second old, and was written at some time between the two that are given.
pub fn seconds_ahead(headers: &http::HeaderMap, asked: Timestamp, answered: Timestamp) -> Option<f64> {
    let date = httpdate::parse_http_date(headers.get(http::header::DATE)?.to_str().ok()?).ok()?;
    let date = Timestamp::try_from(date).ok()?;
    let least = date.duration_since(answered).as_secs_f64();
    let most = date.duration_since(asked).as_secs_f64() + 2.0;
    Some(0_f64.max(least).min(most))
}

//! Starting the gateway's threads, and stopping them.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use qfaas_api::credentials::Credentials;
use qfaas_api::function::DEFAULT_NAMESPACE;
use qfaas_api::link::LinkSettings;
use qfaas_api::provider::Provider;
use qfaas_api::traffic::Awaited;
use qfaas_transport::{Acceptor, CredentialsError, Keyring, Listener};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Api, Known, ProviderApi};
use crate::asynchronous::{self, AsyncCalls, AsyncSetup};
use crate::confidential::{Attesting, Attestor};
use crate::dashboard::{self, DashboardPlace};
use crate::diagnosis::{Buffers, Examiner, Ports};
use crate::directory::{Directory, Function, UNLIMITED_CALL};
use crate::invoke::TIMEOUT_MARGIN;
use crate::public::{Accepted, Certificates, Doors};
use crate::screen::{Role, Screen};
use crate::thread::{Assignment, Shared};
use crate::{BindError, Bound, CertificateError, Config, Guard, PublicCertificate, StockProvider, Timeouts};

/// Accepted connections that one thread has yet to pick up.
const HANDOFF_QUEUE: usize = 256;

pub struct Setup {
    pub provider: Arc<dyn Provider>,
    /// Answers `/system/*` and `/healthz` as a provider does, for requests that `guard` has let in.
    pub provider_api: axum::Router,
    /// The gateway's identity towards workers.
    pub credentials: Credentials,
    pub certificate: PublicCertificate,
    pub guard: Guard,
    pub rules: Rules,
    /// `None` for a provider's port, which queues nothing.
    pub asynchronous: Option<AsyncSetup>,
}

/// What OpenFaaS's variables say of calls.
pub struct Rules {
    pub timeouts: Timeouts,
    pub scale_from_zero: bool,
    /// That of a function which is called without one.
    pub namespace: String,
    pub attesting: Attesting,
    /// Where qlog recordings go. It is made when the first one starts.
    pub qlog_dir: Option<PathBuf>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            timeouts: Timeouts::default(),
            scale_from_zero: true,
            namespace: DEFAULT_NAMESPACE.to_owned(),
            attesting: Attesting::default(),
            qlog_dir: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the gateway's credentials are not usable: {0}")]
    Credentials(#[from] CredentialsError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error("cannot start the gateway's threads: {0}")]
    Threads(#[from] io::Error),
}

/// A running gateway. Dropping it ends every connection.
pub struct Gateway {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

/// How the threads are laid out, whichever ports they serve.
pub(crate) struct Layout {
    pub role: Role,
    pub link: LinkSettings,
    pub threads: NonZeroUsize,
    pub max_chain_depth: NonZeroUsize,
    pub dashboard: Option<DashboardPlace>,
    /// `None` for a provider's port.
    pub ports: Option<Ports>,
    /// One for each thread, or none.
    pub workers: Vec<Listener>,
}

/// The threads before they start, while they can still be given ports.
pub(crate) struct Plan {
    pub shared: Arc<Shared>,
    pub assignments: Vec<Assignment>,
    pub handoffs: Vec<mpsc::Sender<Accepted>>,
}

impl Plan {
    pub fn new(setup: Setup, layout: Layout) -> Result<Self, StartError> {
        let Layout { role, link, threads, max_chain_depth, ports, dashboard, mut workers } = layout;
        let Rules { timeouts, scale_from_zero, namespace, attesting, qlog_dir } = setup.rules;
        let keyring = Keyring::new(&setup.credentials)?;
        let directory = Arc::new(Directory::new(Arc::clone(&keyring), link, namespace, timeouts));
        let closing = CancellationToken::new();
        let screen = Screen { role, timeouts, scale_from_zero };
        let async_calls = setup.asynchronous.map(|setup| AsyncCalls::new(setup, &directory, screen.clone()));
        let async_calls = async_calls.transpose()?.map(Arc::new);
        let examiner = ports.map(|ports| Examiner {
            ports,
            directory: Arc::clone(&directory),
            keyring: Arc::clone(&keyring),
            provider: ProviderApi::new(setup.provider_api.clone()),
            transport: link.transport,
            role: screen.role.clone(),
            async_calls: async_calls.clone(),
            plain_dashboard: dashboard.as_ref().filter(|place| place.is_exposed()).map(|place| place.listen),
        });
        let api = match screen.role {
            Role::Provider { .. } => Api::of_provider(setup.provider_api, setup.guard, closing.clone()),
            _ => {
                let known =
                    Known { metrics: Arc::clone(&directory.metrics), provider: Arc::clone(&setup.provider) };
                Api::new(setup.provider_api, setup.guard, known, closing.clone())
                    .with(dashboard::entrance(dashboard))
                    .with(crate::live::routes(Arc::clone(&directory)))
                    .with(crate::qlog::routes(Arc::clone(&directory), qlog_dir))
            }
        };
        let api = api.with(examiner.map(Examiner::into_routes).unwrap_or_default());
        let shared = Arc::new(Shared {
            acceptor: Acceptor::new(Arc::clone(&keyring), link),
            keyring,
            link,
            directory: Arc::clone(&directory),
            provider: Arc::clone(&setup.provider),
            api: api.with(async_calls.clone().map(asynchronous::routes).unwrap_or_default()),
            async_calls,
            screen,
            certificates: Certificates::new(&setup.certificate)?,
            max_chain_depth,
            room: timeouts.clients.room(),
            stall_timeout: timeouts.clients.stall,
            https_port: ports.map_or(0, |ports| ports.addresses.https.port()),
            is_parting: Arc::default(),
            closing,
            ending: CancellationToken::new(),
            public_work: TaskTracker::new(),
            leaving: CancellationToken::new(),
            worker_work: TaskTracker::new(),
        });
        if matches!(shared.screen.role, Role::Direct) {
            Attestor::start(&shared, attesting)?;
        }
        let reporting = crate::scale::report_loads(Arc::clone(&directory), Arc::clone(&setup.provider));
        tokio::spawn(shared.ending.clone().run_until_cancelled_owned(reporting));
        setup.provider.watch(directory);
        let thread = |index| {
            // The first thread has the listeners to look after.
            let runs_queue = index + 1 == threads.get();
            let (handoff, inbox) = mpsc::channel(HANDOFF_QUEUE);
            (
                handoff,
                Assignment {
                    doors: None,
                    inbox,
                    http3: None,
                    workers: workers.pop(),
                    metrics: None,
                    dashboard: None,
                    runs_queue,
                },
            )
        };
        let (handoffs, assignments) = (0..threads.get()).map(thread).unzip();
        Ok(Self { shared, assignments, handoffs })
    }

    pub fn spawn(self) -> Result<Gateway, StartError> {
        let mut gateway = Gateway { shared: self.shared, threads: Vec::new() };
        for assignment in self.assignments {
            gateway.threads.push(assignment.spawn(Arc::clone(&gateway.shared))?);
        }
        Ok(gateway)
    }
}

impl Bound {
    /// Calls go straight to the provider's replicas.
    pub fn start(self, setup: Setup) -> Result<Gateway, StartError> {
        self.start_as(Role::Direct, setup)
    }

    /// Calls go to the provider itself.
    pub fn start_before(self, provider: Arc<StockProvider>, setup: Setup) -> Result<Gateway, StartError> {
        self.start_as(Role::Stock(provider), setup)
    }

    fn start_as(mut self, role: Role, setup: Setup) -> Result<Gateway, StartError> {
        let Config { link, threads, max_chain_depth, .. } = self.config;
        let buffers = self.http3.first().and_then(Buffers::of);
        let (ports, workers) = (Some(Ports { addresses: self.addresses, buffers }), self.workers);
        let dashboard = self.dashboard.as_ref().map(|door| door.place.clone());
        let mut plan =
            Plan::new(setup, Layout { role, link, threads, max_chain_depth, ports, dashboard, workers })?;
        let mut doors = Some(Doors { http: self.http, https: self.https, handoffs: plan.handoffs.clone() });
        let mut metrics = Some(self.metrics);
        for thread in &mut plan.assignments {
            (thread.doors, thread.http3, thread.metrics) = (doors.take(), self.http3.pop(), metrics.take());
            thread.dashboard = self.dashboard.take();
        }
        plan.spawn()
    }
}

impl Gateway {
    pub fn bind(config: Config) -> Result<Bound, BindError> {
        Bound::new(config)
    }

    /// New connections get it at once.
    pub fn replace_certificate(&self, certificate: &PublicCertificate) -> Result<(), CertificateError> {
        self.shared.certificates.replace(certificate)
    }

    /// Time enough for the open calls, those that still wait for a replica included.
    pub fn drain_grace(&self) -> Duration {
        let needed = |function: &Arc<Function>| {
            let state = function.state.load();
            let call = state.longest_call.or(function.gate.has_line().then_some(UNLIMITED_CALL))?;
            Some(state.policy.traffic.wait_timeout(Awaited::Start) + call)
        };
        let longest = self.shared.directory.functions().iter().filter_map(needed).max();
        longest.unwrap_or(UNLIMITED_CALL) + TIMEOUT_MARGIN
    }

    /// How much longer the calls that wait for a replica now may do so.
    pub fn longest_wait(&self) -> Duration {
        let crowded =
            self.shared.directory.functions().into_iter().filter(|function| function.gate.has_line());
        let limits =
            crowded.map(|function| function.state.load().policy.traffic.wait_timeout(Awaited::Start));
        limits.max().unwrap_or_default()
    }

    /// Some time before `stop`, behind a load balancer: each HTTP/1.1 connection now ends with its next
    /// answer. Closing one between two calls would fail a call that is already on its way.
    pub fn see_clients_off(&self) {
        self.shared.is_parting.store(true, Ordering::Relaxed);
    }

    /// Takes no more calls from outside, and waits up to `grace` for the open ones. Those may need to
    /// call other functions, so workers are served until the gateway is dropped.
    pub async fn stop(&self, grace: Duration) {
        self.shared.closing.cancel();
        self.shared.public_work.close();
        if tokio::time::timeout(grace, self.shared.public_work.wait()).await.is_err() {
            tracing::warn!("some calls were still open after {grace:?}, and are cut off");
        }
    }

    /// After `stop`, where workers outlive the gateway: has them take their new calls to another, and
    /// waits up to `grace` for their open ones.
    pub async fn release_workers(&self, grace: Duration) {
        self.shared.leaving.cancel();
        self.shared.worker_work.close();
        if tokio::time::timeout(grace, self.shared.worker_work.wait()).await.is_err() {
            tracing::warn!("some calls from functions were still open after {grace:?}, and are cut off");
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared.ending.cancel();
        // A thread that panicked has already said so.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

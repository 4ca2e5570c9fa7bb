//! The provider as other threads see it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use qfaas_api::confidential::{Outcome, Provision};
use qfaas_api::credentials::Credentials;
use qfaas_api::definition::Definition;
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_api::openfaas::FunctionStatus;
use qfaas_api::provider::{Provider, ProviderError, Watcher};
use qfaas_api::scaling::{Report, Usage};
use qfaas_transport::Authority;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::backend::attached::Attaching;
use crate::backend::dispatch::Dispatch;
use crate::backend::host::{Host, HostOptions};
use crate::board::Board;
use crate::data_folder::DataFolder;
use crate::error::{Attempt, SetupError};
use crate::issuer::Issuer;
use crate::logs::Echo;
use crate::secret_files::SecretFiles;
use crate::store::Store;
use crate::supervisor::{Request, Supervisor, Witness};
use crate::worker::Commons;

/// Further requests wait for room.
const QUEUED_REQUESTS: usize = 64;

pub struct Config {
    pub data: DataFolder,
    pub authority: Arc<Authority>,
    pub certificate_lifetime: Duration,
    pub link: LinkSettings,
    /// The gateway's worker listener, as workers reach it. `None` leaves that to `direct_workers`.
    pub gateway: Option<SocketAddr>,
    /// Replaces the stored functions that came from a stack file. `None` leaves them.
    pub stack: Option<Vec<Definition>>,
    /// Where the command of a function from the API runs. Absolute.
    pub folder: PathBuf,
    pub host: HostOptions,
    pub echo: Echo,
}

/// Runs functions on this machine. Dropping it kills them.
pub struct LocalProvider {
    requests: mpsc::Sender<Request>,
    board: Arc<Mutex<Board>>,
    folder: PathBuf,
    gateway: watch::Sender<Option<SocketAddr>>,
    stop: CancellationToken,
    hurry: CancellationToken,
    stopped: CancellationToken,
}

impl LocalProvider {
    /// Starts every stored function, and returns their definitions without waiting for them.
    pub async fn start(config: Config) -> Result<(Self, Vec<Definition>), SetupError> {
        let Config { data, authority, certificate_lifetime, link, gateway, stack, folder, host, echo } =
            config;
        let database = data.database_file();
        let store = Store::open(&database).to("open the database", &database)?;
        let host = Host::set_up(host, &data, stack.as_ref().map(|_| folder.clone()))?;
        let secrets = SecretFiles::clear(data.secrets()).to("clear", &data.secrets())?;
        let issuer = Issuer { authority, lifetime: certificate_lifetime };
        let credentials = issuer
            .for_gateway()
            .map_err(|error| SetupError(format!("cannot issue the gateway's certificate: {error}")))?;
        if let Some(stack) = stack {
            store.apply_stack(stack, Timestamp::now()).to("store the stack's functions in", &database)?;
        }
        let records = store.load().to("read the database", &database)?;
        let definitions = records.iter().map(|record| record.definition.clone()).collect();

        let (requests, request_queue) = mpsc::channel(QUEUED_REQUESTS);
        let board = Arc::new(Mutex::new(Board::new(credentials)));
        let [stop, hurry, stopped] = std::array::from_fn(|_| CancellationToken::new());
        let (direct_workers, gateway) = watch::channel(gateway);
        let provider = Self {
            gateway: direct_workers,
            requests,
            board: board.clone(),
            folder,
            stop: stop.clone(),
            hurry: hurry.clone(),
            stopped,
        };
        let supervise = async move || {
            let (events, event_queue) = mpsc::unbounded_channel();
            let commons = Commons { issuer, link, gateway, events, hurry };
            let backend = Box::new(Attaching(Dispatch::new(host)));
            Supervisor::new(store, SecretFiles::new(secrets), backend, board, commons, echo)
                .run(request_queue, event_queue, stop)
                .await;
        };
        let when_stopped = provider.stopped.clone().drop_guard();
        // Every child is started from this thread, since Linux ties a parent-death signal to the thread.
        let thread = std::thread::Builder::new().name("provider".to_owned()).spawn(move || {
            let _held = (data, when_stopped);
            match tokio::runtime::LocalRuntime::new() {
                Ok(runtime) => runtime.block_on(supervise()),
                Err(error) => tracing::error!("cannot start the provider's runtime: {error}"),
            }
        });
        thread.map_err(|error| SetupError(format!("cannot start the provider's thread: {error}")))?;
        let adopted =
            provider.ask(|supervisor| records.into_iter().for_each(|record| supervisor.adopt(record)));
        adopted.await.map_err(|_| SetupError("the provider has failed".to_owned()))?;
        Ok((provider, definitions))
    }

    /// Sends the outgoing calls of every worker to this gateway.
    pub(crate) fn direct_workers(&self, gateway: SocketAddr) {
        self.gateway.send_replace(Some(gateway));
    }

    pub fn gateway_credentials(&self) -> Credentials {
        self.board.lock().gateway_credentials()
    }

    /// Every function's status, once each is ready or has failed.
    pub async fn settled(&self) -> Result<Vec<FunctionStatus>, ProviderError> {
        let (waiter, settled) = oneshot::channel();
        self.ask(|supervisor| supervisor.when_settled(waiter)).await?;
        settled.await.map_err(stopping)?;
        self.ask(|supervisor| supervisor.statuses(None)).await
    }

    /// Like `settled`, but without waiting for a gateway to attest the confidential ones.
    pub async fn settled_alone(&self) -> Result<Vec<FunctionStatus>, ProviderError> {
        self.ask(|supervisor| supervisor.settles_unattested = true).await?;
        self.settled().await
    }

    /// Time enough for any function to finish the calls that it has.
    pub async fn drain_grace(&self) -> Duration {
        self.ask(|supervisor| supervisor.drain_grace()).await.unwrap_or_default()
    }

    /// Drains every worker. The functions stay stored.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Stops without draining.
    pub fn kill(&self) {
        self.stop.cancel();
        self.hurry.cancel();
    }

    /// Resolves when no worker is left and the data folder is free.
    pub async fn stopped(&self) {
        self.stopped.cancelled().await;
    }

    /// Once queued, the work is done whole, even if the future is dropped.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Supervisor) -> T + Send + 'static,
    ) -> Result<T, ProviderError> {
        let (reply, answer) = oneshot::channel();
        self.requests
            .send(Box::new(|supervisor| drop(reply.send(work(supervisor)))))
            .await
            .map_err(stopping)?;
        answer.await.map_err(stopping)
    }

    /// Where the command of a function from the API runs.
    pub(crate) fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    /// Cancelled once it takes no more requests.
    pub(crate) fn stopping(&self) -> &CancellationToken {
        &self.stop
    }
}

impl Provider for LocalProvider {
    fn wake(&self, id: FunctionId) -> BoxFuture<'_, Result<(), ProviderError>> {
        self.ask(move |supervisor| supervisor.wake(&id)).boxed()
    }

    fn watch(&self, watcher: Arc<dyn Watcher>) {
        self.board.lock().watch(watcher);
    }

    fn report(&self, report: Report) -> BoxFuture<'_, Result<(), ProviderError>> {
        self.ask(|supervisor| supervisor.report(report)).boxed()
    }

    fn usage(&self) -> BoxFuture<'_, Result<Vec<(FunctionId, Usage)>, ProviderError>> {
        Box::pin(async {
            let accounts = self.ask(|supervisor| supervisor.accounts()).await?;
            let read = || accounts.into_iter().map(|(id, accounts)| (id, accounts.total())).collect();
            tokio::task::spawn_blocking(read).await.map_err(stopping)
        })
    }

    fn provision(&self, id: FunctionId, serial: u64) -> BoxFuture<'_, Result<Provision, ProviderError>> {
        self.ask(move |supervisor| supervisor.provision(&id, serial)).map(Result::flatten).boxed()
    }

    fn attested(
        &self,
        id: FunctionId,
        serial: u64,
        outcome: Outcome,
    ) -> BoxFuture<'_, Result<(), ProviderError>> {
        let asked = self.ask(move |supervisor| supervisor.attested(&id, serial, Witness::default(), outcome));
        asked.map(Result::flatten).boxed()
    }
}

impl Drop for LocalProvider {
    fn drop(&mut self) {
        self.kill();
    }
}

fn stopping<E>(_: E) -> ProviderError {
    ProviderError::Unavailable(qfaas_api::provider::STOPPING.to_owned())
}

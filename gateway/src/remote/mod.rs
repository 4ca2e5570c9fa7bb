//! In front of `qfaas provider`: one long request follows its replicas, and calls go straight to them.
//! While that watch is broken, the gateway serves on with what it knows.

mod mirror;
mod updates;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use qfaas_api::confidential::{Outcome, Provision};
use qfaas_api::credentials::Credentials;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{Provider, ProviderError, Watcher};
use qfaas_api::scaling::{Report, Usage};
use qfaas_api::watch::{
    ALIVE_PATH, ATTESTED_PATH, GatewayKeys, GuestName, HEARTBEAT, Hello, LOADS_PATH, POSITION_HEADER,
    PROVISION_PATH, Position, USAGE_PATH, Verdict, WAKE_PATH,
};
use qfaas_transport::CredentialsError;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::mirror::{Mirror, Run};
use self::updates::Watch;
use crate::upstream::{Client, Failure, ProviderUrl};
use crate::{BasicAuth, PublicCertificate};

/// The pause between two tries doubles from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// How long the answer to a change waits for the watch to show it.
const CATCH_UP: Duration = Duration::from_secs(3);

/// Trying again would not help.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("the provider's authority is not usable: {0}")]
    Authority(#[from] CredentialsError),
    #[error("cannot watch the provider at {0}: {1}")]
    Refused(ProviderUrl, String),
}

/// A provider that has proved who it is, and has given the gateway its keys.
pub struct RemoteProvider {
    pub(crate) client: Arc<Client>,
    credentials: Credentials,
    worker_listener: SocketAddr,
    run: watch::Receiver<Run>,
    seen: watch::Receiver<Position>,
    https: watch::Receiver<Option<PublicCertificate>>,
    /// Until there is a watcher.
    waiting: Mutex<Option<(Hello, Watch, News)>>,
}

/// What the watch tells to others than the watcher.
struct News {
    run: watch::Sender<Run>,
    seen: watch::Sender<Position>,
    https: watch::Sender<Option<PublicCertificate>>,
}

impl RemoteProvider {
    /// Waits for as long as the provider can't be reached.
    pub async fn join(
        url: ProviderUrl,
        login: Option<&BasicAuth>,
        authority_pem: String,
        hello: Hello,
    ) -> Result<Arc<Self>, JoinError> {
        let client = Arc::new(Client::pinned(url.clone(), login, authority_pem)?);
        let refused = |cause| JoinError::Refused(url.clone(), cause);
        let is_final = |failure: &Failure| advice(failure).is_some();
        let mut watch = open_watch(&client, &hello, is_final).await.map_err(refused)?;
        let keys = watch.first.as_mut().and_then(|first| first.keys.take());
        let keys = keys.ok_or_else(|| refused("it sent no keys".to_owned()))?;
        let news = News {
            run: watch::Sender::default(),
            seen: watch::Sender::default(),
            https: watch::Sender::new(https_certificate(&keys)),
        };
        let (seen, https) = (news.seen.subscribe(), news.https.subscribe());
        let (run, worker_listener) = (news.run.subscribe(), hello.worker_listener);
        let waiting = Mutex::new(Some((hello, watch, news)));
        Ok(Arc::new(Self {
            client,
            credentials: keys.credentials,
            worker_listener,
            run,
            seen,
            https,
            waiting,
        }))
    }

    /// The first ones. The watcher gets those that follow.
    pub fn credentials(&self) -> Credentials {
        self.credentials.clone()
    }

    /// For the hosts of the `Hello`, if it named any. It changes at each renewal.
    pub fn https_certificate(&self) -> watch::Receiver<Option<PublicCertificate>> {
        self.https.clone()
    }

    fn guest(&self, id: FunctionId, serial: u64) -> GuestName {
        let run = *self.run.borrow();
        GuestName { run: run.id, id, serial: run.translate(serial) }
    }

    /// After a request that changed something, so that the next call finds it as it is now.
    pub(crate) async fn follow_change(&self, answer: &HeaderMap) {
        let position = answer.get(POSITION_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(position) = position {
            let _ = timeout(CATCH_UP, self.seen.clone().wait_for(|seen| seen.includes(position))).await;
        }
    }
}

impl Provider for RemoteProvider {
    fn wake(&self, id: FunctionId) -> BoxFuture<'_, Result<(), ProviderError>> {
        async move { self.client.post(WAKE_PATH, &id).await.map(drop).map_err(unavailable) }.boxed()
    }

    fn provision(&self, id: FunctionId, serial: u64) -> BoxFuture<'_, Result<Provision, ProviderError>> {
        let guest = self.guest(id, serial);
        async move { self.client.exchange(PROVISION_PATH, &guest).await.map_err(unavailable) }.boxed()
    }

    fn attested(
        &self,
        id: FunctionId,
        serial: u64,
        outcome: Outcome,
    ) -> BoxFuture<'_, Result<(), ProviderError>> {
        let verdict =
            Verdict { guest: self.guest(id, serial), worker_listener: self.worker_listener, outcome };
        async move { self.client.post(ATTESTED_PATH, &verdict).await.map(drop).map_err(unavailable) }.boxed()
    }

    fn report(&self, mut report: Report) -> BoxFuture<'_, Result<(), ProviderError>> {
        let run = *self.run.borrow();
        let serials = report.loads.iter_mut().flat_map(|(_, load)| &mut load.busy);
        serials.for_each(|serial| *serial = run.translate(*serial));
        async move { self.client.post(LOADS_PATH, &report).await.map(drop).map_err(unavailable) }.boxed()
    }

    fn usage(&self) -> BoxFuture<'_, Result<Vec<(FunctionId, Usage)>, ProviderError>> {
        Box::pin(async {
            serde_json::from_slice(&self.client.get(USAGE_PATH).await.map_err(unavailable)?)
                .map_err(unavailable)
        })
    }

    /// It takes one watcher, and needs a runtime.
    fn watch(&self, watcher: Arc<dyn Watcher>) {
        let Some((hello, mut watch, news)) = self.waiting.lock().take() else { return };
        let mut mirror = Mirror::new(watcher, news);
        mirror.start(&mut watch);
        let client = Arc::clone(&self.client);
        tokio::spawn(show_life(Arc::clone(&client), self.worker_listener));
        tokio::spawn(async move {
            let url = &client.url;
            loop {
                match watch.next().await {
                    Ok(update) => mirror.apply(update, watch.provider),
                    Err(failure) => {
                        tracing::warn!(
                            "lost the provider at {url}: {failure}. Calls go on to the known replicas"
                        );
                        drop(watch);
                        sleep(PAUSES.0).await;
                        let Ok(reopened) = open_watch(&client, &hello, |_| false).await else { return };
                        watch = reopened;
                        mirror.start(&mut watch);
                        tracing::info!("the provider at {url} is watched again");
                    }
                }
            }
        });
    }
}

async fn show_life(client: Arc<Client>, worker_listener: SocketAddr) {
    loop {
        sleep(HEARTBEAT).await;
        // The watch reports a provider that can't be reached.
        let _ = client.post(ALIVE_PATH, &worker_listener).await;
    }
}

fn unavailable(cause: impl ToString) -> ProviderError {
    ProviderError::Unavailable(cause.to_string())
}

async fn open_watch(
    client: &Client,
    hello: &Hello,
    is_final: impl Fn(&Failure) -> bool,
) -> Result<Watch, String> {
    let (mut pause, mut last_cause) = (PAUSES.0, String::new());
    loop {
        let failure = match Watch::open(client, hello).await {
            Ok(watch) => return Ok(watch),
            Err(failure) => failure,
        };
        let cause = advice(&failure).unwrap_or_else(|| failure.to_string());
        if is_final(&failure) {
            return Err(cause);
        }
        if cause != last_cause {
            tracing::warn!("waiting for the qfaas provider at {}: {cause}", client.url);
            last_cause = cause;
        }
        sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        pause = PAUSES.1.min(pause * 2);
    }
}

/// For the failures that only the operator can mend.
fn advice(failure: &Failure) -> Option<String> {
    Some(match failure {
        Failure::Unproven(_) => {
            format!(
                "{failure}. Give --provider-ca the ca.pem of the provider's data folder, and check both clocks"
            )
        }
        Failure::Refused(StatusCode::UNAUTHORIZED, _) => "it refuses the gateway's credentials. Give \
             secret_mount_path a folder with the provider's basic-auth-user and basic-auth-password"
            .to_owned(),
        Failure::Refused(StatusCode::NOT_FOUND, _) => {
            "it has no watch that this gateway knows. Check the URL's path, and run one version of qfaas"
                .to_owned()
        }
        Failure::Refused(status, reason) if status.is_client_error() => reason.clone(),
        _ => return None,
    })
}

fn https_certificate(keys: &GatewayKeys) -> Option<PublicCertificate> {
    let (chain_pem, key_pem) = keys.https.clone()?;
    Some(PublicCertificate { chain_pem, key_pem })
}

//! The back end's start, and what calls ask of it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use qfaas_api::confidential::{Outcome, Provision};
use qfaas_api::credentials::Credentials;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{Provider, ProviderError, Watcher};
use qfaas_api::scaling::Report;
use qfaas_provider::{Board, Issuer};
use qfaas_transport::Authority;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, ClusterError, Kind};
use crate::json::Json;
use crate::members::Members;
use crate::model::Model;
use crate::pace::Count;
use crate::{Namespaces, Options, authority, duties};

const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How long the answer to a change waits for the watch to show it.
const CATCH_UP: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("{0}")]
    Setup(String),
}

pub struct Kubernetes {
    pub(crate) itself: Weak<Self>,
    pub(crate) cluster: Cluster,
    pub(crate) options: Options,
    pub(crate) issuer: Issuer,
    /// The address of the Service in front of the worker listeners.
    pub(crate) gateways: SocketAddr,
    pub(crate) model: Mutex<Model>,
    /// Follows each change of the model.
    pub(crate) changed: watch::Sender<()>,
    /// This gateway has loads to tell.
    pub(crate) has_loads: Notify,
    pub(crate) leaving: CancellationToken,
}

impl Kubernetes {
    /// Returns once the cluster's functions are known, and waits for as long as its API server is away.
    pub async fn start(options: Options) -> Result<Arc<Self>, StartError> {
        let cluster = Cluster::connect().await?;
        let mut listed = BTreeSet::from([options.default_namespace.to_string()]);
        if let Namespaces::Listed(more) = &options.namespaces {
            listed.extend(more.iter().map(ToString::to_string));
        }
        let own = cluster.own_namespace().to_owned();
        if listed.contains(&own) {
            return Err(StartError::Setup(format!(
                "functions in {own}, the gateways' own namespace, could mount the authority's key: give them another"
            )));
        }
        let (authority, gateways) = loop {
            match find_surroundings(&cluster, &options).await {
                Err(StartError::Cluster(error)) if error.code().is_none_or(|code| code >= 500) => {
                    tracing::warn!("waiting for Kubernetes: {error}");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                found => break found?,
            }
        };
        let issuer = Issuer { authority, lifetime: options.certificate_lifetime };
        let credentials = issuer.for_gateway().map_err(|error| StartError::Setup(error.to_string()))?;
        let members = Members::new(duties::lease_name(&options));
        let model = Mutex::new(Model::new(listed.clone(), members, Board::new(credentials)));
        let (changed, has_loads, leaving) = Default::default();
        let this = Arc::new_cyclic(|itself| {
            let itself = itself.clone();
            Self { itself, cluster, options, issuer, gateways, model, changed, has_loads, leaving }
        });

        let mut watches = vec![(Kind::Lease, own.as_str())];
        let scopes = match this.options.namespaces {
            Namespaces::Listed(_) => listed.iter().map(String::as_str).collect(),
            Namespaces::Marked => {
                watches.push((Kind::Namespace, ""));
                vec![""]
            }
        };
        watches.extend(
            scopes
                .into_iter()
                .flat_map(|it| [Kind::Secret, Kind::Deployment, Kind::Pod].map(|kind| (kind, it))),
        );
        let lists: Vec<_> =
            watches.into_iter().map(|(kind, at)| crate::watch::start(&this, kind, at)).collect();
        futures_util::future::join_all(lists).await;
        duties::start(&this);
        Ok(this)
    }

    pub fn authority(&self) -> Arc<Authority> {
        Arc::clone(&self.issuer.authority)
    }

    pub fn gateway_credentials(&self) -> Credentials {
        self.model.lock().board.gateway_credentials()
    }

    /// Gives up the Lease, so that the next gateway leads at once.
    pub async fn leave(&self) {
        self.leaving.cancel();
        let (namespace, name) = (self.cluster.own_namespace(), duties::lease_name(&self.options));
        // Failing that, the others notice its silence.
        let _ = tokio::time::timeout(CATCH_UP, self.cluster.delete(Kind::Lease, namespace, &name)).await;
    }

    /// `namespace` is `None` if there is no such object.
    pub(crate) fn holds_functions(&self, name: &str, namespace: Option<&Value>) -> bool {
        let is_marked = namespace.is_some_and(crate::migrate::is_marked);
        name == self.options.default_namespace.as_str() || is_marked && !self.is_off_limits(name)
    }

    pub(crate) fn is_off_limits(&self, namespace: &str) -> bool {
        namespace == self.cluster.own_namespace() || namespace.starts_with("kube-")
    }

    /// After a change through this gateway, so that the next call finds it.
    pub(crate) async fn catch_up(&self, has_arrived: impl Fn(&Model) -> bool) {
        let mut changed = self.changed.subscribe();
        let look = || has_arrived(&self.model.lock());
        let _ = tokio::time::timeout(CATCH_UP, async { while !look() && changed.changed().await.is_ok() {} })
            .await;
    }

    /// Does nothing if another gateway has changed the field at `path` first.
    pub(crate) async fn set_count_if(
        &self,
        id: &FunctionId,
        count: Count,
        path: &str,
        expected: u64,
    ) -> Result<bool, ClusterError> {
        let patch = count.patch_if(path, expected);
        match self.cluster.patch(Kind::Deployment, id.namespace(), id.name(), &patch).await {
            Err(ClusterError::Refused { code: 422, .. }) => Ok(false),
            answer => answer.map(|deployment| deployment.is_some()),
        }
    }
}

async fn find_surroundings(
    cluster: &Cluster,
    options: &Options,
) -> Result<(Arc<Authority>, SocketAddr), StartError> {
    let (namespace, name) = (cluster.own_namespace(), &options.worker_service);
    let service = cluster.get(Kind::Service, namespace, name).await?.unwrap_or_default();
    let ip = service["spec"]["clusterIP"].text().parse().ok();
    let port = service["spec"]["ports"].find("protocol", "TCP")["port"].count().try_into().ok();
    let gateways = ip.zip(port.filter(|port| *port > 0)).map(|(ip, port)| SocketAddr::new(ip, port));
    let gateways = gateways.ok_or_else(|| {
        StartError::Setup(format!(
            "functions find the gateways by Service {namespace}/{name}, which needs a cluster IP and a TCP port \
             that leads to --worker-listen: make it, or name another with --worker-service"
        ))
    })?;
    let authority = match &options.authority {
        Some(authority) => Arc::clone(authority),
        None => Arc::new(authority::load(cluster, &options.authority_secret).await?),
    };
    Ok((authority, gateways))
}

impl Provider for Kubernetes {
    /// Whichever gateway has the call does this itself.
    fn wake(&self, id: FunctionId) -> BoxFuture<'_, Result<(), ProviderError>> {
        Box::pin(async move {
            let count = self.model.lock().deployed(&id).filter(|it| it.replicas == 0).map(Count::woken);
            if let Some(count) = count {
                self.set_count_if(&id, count, "/spec/replicas", 0).await?;
            }
            Ok(())
        })
    }

    fn watch(&self, watcher: Arc<dyn Watcher>) {
        self.model.lock().board.watch(watcher);
    }

    fn report(&self, report: Report) -> BoxFuture<'_, Result<(), ProviderError>> {
        let mut model = self.model.lock();
        model.unsent.0 = report.gateway;
        model.unsent.1.extend(report.loads.iter().cloned());
        model.hear(report, Instant::now());
        self.has_loads.notify_one();
        self.changed.send_replace(());
        Box::pin(async { Ok(()) })
    }

    fn worker_address(&self) -> Option<SocketAddr> {
        Some(self.options.worker_address)
    }

    fn provision(&self, id: FunctionId, serial: u64) -> BoxFuture<'_, Result<Provision, ProviderError>> {
        Box::pin(self.secrets_of_guest(id, serial))
    }

    fn attested(
        &self,
        id: FunctionId,
        serial: u64,
        outcome: Outcome,
    ) -> BoxFuture<'_, Result<(), ProviderError>> {
        Box::pin(async move {
            let mut model = self.model.lock();
            let function = model.functions.get_mut(&id).ok_or_else(|| ProviderError::NotFound(id.clone()))?;
            // A check that could not be made overturns nothing.
            if !matches!(outcome, Outcome::Undecided { .. }) {
                function.outcomes.insert(serial, outcome);
            }
            model.touch(id);
            model.publish(Timestamp::now());
            Ok(())
        })
    }
}

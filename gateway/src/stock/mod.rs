//! In front of a stock provider, such as faas-netes or faasd. It picks the replicas and speaks plain
//! HTTP/1.1, so the gateway only keeps track of which functions exist, and sets their counts.

mod autoscale;
pub(crate) mod calls;
mod catalog;
mod scale_up;
mod status;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{Provider, ProviderError, Watcher};
use qfaas_api::scaling::{Report, ScalingStatus};
use tokio_util::sync::CancellationToken;

use self::autoscale::Autoscaler;
pub(crate) use self::calls::StockCalls;
use self::catalog::Catalog;
use self::scale_up::ScaleUps;
use crate::BasicAuth;
use crate::upstream::{Client, Failure, ProviderUrl};

/// A provider that is not qfaas, for all that is known.
pub struct StockProvider {
    this: Weak<Self>,
    client: Client,
    /// The gateway's `function_namespace`.
    namespace: String,
    seen_to_be_stock: AtomicBool,
    seen_to_be_qfaas: CancellationToken,
    catalog: Catalog,
    scale_ups: ScaleUps,
    /// Whether labels make this gateway change counts. One of several may be the only one that does.
    autoscales: bool,
    autoscaler: Autoscaler,
}

impl StockProvider {
    pub fn new(
        url: ProviderUrl,
        login: Option<&BasicAuth>,
        namespace: String,
        autoscales: bool,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            client: Client::plain(url, login),
            namespace,
            seen_to_be_stock: AtomicBool::new(false),
            seen_to_be_qfaas: CancellationToken::new(),
            catalog: Catalog::default(),
            scale_ups: ScaleUps::default(),
            autoscales,
            autoscaler: Autoscaler::default(),
        })
    }

    /// Asks it now. One that does not answer is asked again before it gets any credentials.
    pub async fn is_qfaas(&self) -> bool {
        self.client().await.is_err() && self.seen_to_be_qfaas.is_cancelled()
    }

    /// Whether it has answered, as a stock provider.
    pub fn is_stock(&self) -> bool {
        self.seen_to_be_stock.load(Relaxed)
    }

    /// Resolves if it turns out to be `qfaas provider`, which gets nothing in plain text.
    pub async fn turned_out_qfaas(&self) {
        self.seen_to_be_qfaas.cancelled().await;
    }

    pub(crate) fn url(&self) -> &ProviderUrl {
        &self.client.url
    }

    pub(crate) async fn client(&self) -> Result<&Client, Failure> {
        if !self.seen_to_be_stock.load(Relaxed) {
            if self.client.claims_to_be_qfaas().await? {
                self.seen_to_be_qfaas.cancel();
                return Err(Failure::Unreachable("it is a qfaas provider, which needs TLS".to_owned()));
            }
            self.seen_to_be_stock.store(true, Relaxed);
        }
        Ok(&self.client)
    }

    /// Another kind of provider may have taken the address by the time that it answers again.
    fn lost_contact(&self) {
        self.seen_to_be_stock.store(false, Relaxed);
    }
}

impl Provider for StockProvider {
    fn wake(&self, id: FunctionId) -> BoxFuture<'_, Result<(), ProviderError>> {
        self.scale_up(&id).map_err(|failure| ProviderError::Unavailable(failure.to_string())).boxed()
    }

    fn report(&self, report: Report) -> BoxFuture<'_, Result<(), ProviderError>> {
        self.autoscaler.report(report);
        Box::pin(async { Ok(()) })
    }

    fn scaling(&self, id: &FunctionId) -> Option<ScalingStatus> {
        self.autoscaler.status(id)
    }

    /// It takes one watcher, and needs a runtime.
    fn watch(&self, watcher: Arc<dyn Watcher>) {
        if let Some(this) = self.this.upgrade().filter(|_| self.catalog.watcher.set(watcher).is_ok()) {
            tokio::spawn(async move {
                let work = futures_util::future::join(this.keep_fresh(), this.keep_scaled());
                this.seen_to_be_qfaas.run_until_cancelled(work).await
            });
        }
    }
}

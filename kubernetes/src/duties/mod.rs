//! What a gateway does unasked: it tells the others of its loads, and if it leads, scales and tidies.

mod lease;
mod scaling;
mod upkeep;

use std::sync::Arc;

use qfaas_provider::until_renewal;

pub use self::lease::lease_name;
use crate::Kubernetes;

/// How many requests one round of a duty has open at once.
const CONCURRENT_WRITES: usize = 16;

pub fn start(this: &Arc<Kubernetes>) {
    let until_leaving = || this.leaving.clone();
    tokio::spawn(until_leaving().run_until_cancelled_owned(lease::keep(Arc::clone(this))));
    tokio::spawn(until_leaving().run_until_cancelled_owned(scaling::keep_scaled(Arc::clone(this))));
    tokio::spawn(until_leaving().run_until_cancelled_owned(scaling::measure_cpu(Arc::clone(this))));
    tokio::spawn(until_leaving().run_until_cancelled_owned(upkeep::keep_up(Arc::clone(this))));
    tokio::spawn(renew_own_certificate(Arc::clone(this)));
}

/// It needs no API server.
async fn renew_own_certificate(this: Arc<Kubernetes>) {
    loop {
        until_renewal(this.issuer.lifetime).await;
        match this.issuer.for_gateway() {
            Ok(credentials) => this.model.lock().board.renew_gateway(credentials),
            Err(error) => tracing::error!("cannot renew the gateway's certificate: {error}"),
        }
    }
}

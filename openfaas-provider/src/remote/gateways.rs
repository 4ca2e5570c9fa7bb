//! Which gateway gets the workers' outgoing calls: of those that watch, the one that came first.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) struct Gateways {
    watching: Mutex<Vec<Arc<SocketAddr>>>,
    /// The provider's own relay, for when no gateway watches.
    relay: Option<SocketAddr>,
    direct_workers: Box<dyn Fn(SocketAddr) + Send + Sync>,
}

/// A gateway's place in the line, until it is dropped.
pub(super) struct Attendance {
    gateways: Arc<Gateways>,
    address: Arc<SocketAddr>,
}

impl Gateways {
    pub fn new(
        relay: Option<SocketAddr>,
        direct_workers: impl Fn(SocketAddr) + Send + Sync + 'static,
    ) -> Self {
        Self { watching: Mutex::default(), relay, direct_workers: Box::new(direct_workers) }
    }

    pub fn watching(&self) -> Vec<SocketAddr> {
        self.watching.lock().iter().map(|address| **address).collect()
    }

    pub fn attend(self: &Arc<Self>, address: SocketAddr) -> Attendance {
        tracing::info!("the gateway at {address} watches the functions");
        let address = Arc::new(address);
        let mut watching = self.watching.lock();
        watching.push(Arc::clone(&address));
        // Also when it has restarted, and its old watch has yet to time out: workers need new tickets.
        if watching[0] == address {
            (self.direct_workers)(*address);
        }
        Attendance { gateways: Arc::clone(self), address }
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        tracing::info!("the gateway at {} has stopped watching", self.address);
        let Gateways { watching, relay, direct_workers } = &*self.gateways;
        let mut watching = watching.lock();
        let was_first = watching.first().is_some_and(|first| Arc::ptr_eq(first, &self.address));
        watching.retain(|address| !Arc::ptr_eq(address, &self.address));
        // With nobody to move to they stay: a gateway that has lost its provider still serves.
        let next = watching.first().map(|address| **address).or(*relay);
        if let Some(next) = next.filter(|next| was_first && *next != *self.address) {
            direct_workers(next);
        }
    }
}

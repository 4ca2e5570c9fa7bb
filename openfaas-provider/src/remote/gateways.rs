//! Which gateway gets the workers' outgoing calls: of those that watch and show life, the one that came first.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use qfaas_api::watch::SILENCE_LIMIT;

pub(super) struct Gateways {
    watching: Mutex<Vec<Place>>,
    /// The provider's own relay, for when no gateway watches.
    relay: Option<SocketAddr>,
    direct_workers: Box<dyn Fn(SocketAddr) + Send + Sync>,
}

struct Place {
    address: Arc<SocketAddr>,
    heard: Instant,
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
        self.watching.lock().iter().map(|place| *place.address).collect()
    }

    pub fn attend(self: &Arc<Self>, address: SocketAddr, now: Instant) -> Attendance {
        tracing::info!("the gateway at {address} watches the functions");
        let address = Arc::new(address);
        let mut watching = self.watching.lock();
        watching.push(Place { address: Arc::clone(&address), heard: now });
        // Also when it has restarted, and its old watch has yet to time out: workers need new tickets.
        if watching[0].address == address {
            (self.direct_workers)(*address);
        }
        Attendance { gateways: Arc::clone(self), address }
    }

    /// Silent gateways go to the back of the line. Only a live one sends them there, so that workers
    /// never leave a gateway for one that is no better.
    pub fn heard_from(&self, address: SocketAddr, now: Instant) {
        let mut watching = self.watching.lock();
        let Some(first) = watching.first().map(|place| *place.address) else { return };
        watching.iter_mut().filter(|place| *place.address == address).for_each(|place| place.heard = now);
        watching.sort_by_key(|place| now.saturating_duration_since(place.heard) > SILENCE_LIMIT);
        let next = *watching[0].address;
        if next != first {
            tracing::warn!(
                "the gateway at {first} was silent for {SILENCE_LIMIT:?}, so workers now call {next}"
            );
            (self.direct_workers)(next);
        }
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        tracing::info!("the gateway at {} has stopped watching", self.address);
        let Gateways { watching, relay, direct_workers } = &*self.gateways;
        let mut watching = watching.lock();
        let was_first = watching.first().is_some_and(|first| Arc::ptr_eq(&first.address, &self.address));
        watching.retain(|place| !Arc::ptr_eq(&place.address, &self.address));
        // With nobody to move to they stay: a gateway that has lost its provider still serves.
        let next = watching.first().map(|place| *place.address).or(*relay);
        if let Some(next) = next.filter(|next| was_first && *next != *self.address) {
            direct_workers(next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_leave_a_silent_gateway_for_a_live_one_and_stay_there() {
        let directed = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&directed);
        let gateways = Arc::new(Gateways::new(None, move |address| record.lock().push(address.port())));
        let (at, start) = (|port| SocketAddr::from(([127, 0, 0, 1], port)), Instant::now());
        let _watches = [1, 2, 3].map(|port| gateways.attend(at(port), start));

        gateways.heard_from(at(3), start + SILENCE_LIMIT);
        assert_eq!(*directed.lock(), [1]);
        let late = start + 3 * SILENCE_LIMIT;
        gateways.heard_from(at(9), late);
        assert_eq!(*directed.lock(), [1], "none that watches is alive");
        gateways.heard_from(at(3), late);
        gateways.heard_from(at(1), late);
        assert_eq!(*directed.lock(), [1, 3]);
    }
}

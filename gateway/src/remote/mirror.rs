//! Telling the watcher of a provider's updates, as one history across broken connections and restarts.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use qfaas_api::function::FunctionId;
use qfaas_api::provider::Watcher;
use qfaas_api::watch::Update;

use super::{News, Watch, https_certificate};

/// A provider counts its replicas anew at each start, so the bits from here up count its starts.
const RUN_BITS_FROM: u32 = 40;

pub(super) struct Mirror {
    watcher: Arc<dyn Watcher>,
    news: News,
    known: BTreeSet<FunctionId>,
}

/// Which start of the provider the gateway follows.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub id: u64,
    count: u64,
}

impl Run {
    /// Turns the provider's serial into the gateway's, and back.
    pub fn translate(self, serial: u64) -> u64 {
        serial ^ (self.count << RUN_BITS_FROM)
    }
}

impl Mirror {
    pub fn new(watcher: Arc<dyn Watcher>, news: News) -> Self {
        Self { watcher, news, known: BTreeSet::new() }
    }

    /// What the first update does not name was removed while nobody watched.
    pub fn start(&mut self, watch: &mut Watch) {
        let Some(mut first) = watch.first.take() else { return };
        let mut missing = self.known.clone();
        first.changed.iter().for_each(|state| _ = missing.remove(&state.id));
        first.removed.extend(missing);
        self.apply(first, watch.provider);
    }

    pub fn apply(&mut self, Update { position, keys, changed, removed }: Update, provider: Option<IpAddr>) {
        let mut run = *self.news.run.borrow();
        if run.id != position.run {
            run = Run { id: position.run, count: run.count + 1 };
            self.news.run.send_replace(run);
        }
        let localize = |serial: &mut u64, address: &mut SocketAddr| {
            *serial = run.translate(*serial);
            if let Some(provider) = provider.filter(|_| address.ip().is_unspecified()) {
                address.set_ip(provider);
            }
        };
        if let Some(keys) = keys {
            self.watcher.gateway_credentials_renewed(&keys.credentials);
            self.news.https.send_replace(https_certificate(&keys));
        }
        for id in removed {
            self.known.remove(&id);
            self.watcher.function_removed(&id);
        }
        for mut state in changed {
            for replica in state.replicas.iter_mut().chain(&mut state.spares) {
                localize(&mut replica.serial, &mut replica.address);
            }
            for guest in &mut state.guests {
                localize(&mut guest.serial, &mut guest.address);
            }
            self.watcher.function_changed(&state);
            self.known.insert(state.id);
        }
        self.news.seen.send_replace(position);
    }
}

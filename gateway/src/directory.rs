//! The gateway's copy of the provider's functions and replicas. Calls read it without a lock.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::HeaderValue;
use parking_lot::{Mutex, ReentrantMutex};
use qfaas_api::credentials::{Credentials, Identity, TicketGrant};
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_api::policy::Policy;
use qfaas_api::provider::{self, FunctionState, Watcher};
use qfaas_transport::{Keyring, Peer, socket};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, watch};

use crate::Timeouts;
use crate::admission::{Bucket, Gate, refusals};
use crate::balance::{Load, Rotation};
use crate::confidential::{Guest, Guests};
use crate::live::Live;
use crate::metrics::{Meter, Metrics};
use crate::scale::Demand;
use crate::wake::Sleep;

/// How long a stop waits for a call whose `exec_timeout` is not known, or is none.
pub(crate) const UNLIMITED_CALL: Duration = Duration::from_secs(3600);

pub(crate) struct Directory {
    pub metrics: Arc<Metrics>,
    pub live: Arc<Live>,
    pub guests: Guests,
    /// That of a function which is called without one.
    pub namespace: String,
    timeouts: Timeouts,
    keyring: Arc<Keyring>,
    link: LinkSettings,
    index: ArcSwap<Index>,
    /// Held while anything changes, so that no ticket is minted with outdated credentials.
    writing: ReentrantMutex<()>,
    /// Tells the threads that replicas have left, or credentials have changed.
    changes: watch::Sender<()>,
    /// Wakes the reporter of loads.
    pub bell: Arc<Notify>,
}

#[derive(Clone, Default)]
struct Index {
    by_id: FxHashMap<FunctionId, Arc<Function>>,
    /// By each spelling that a URL may use.
    by_name: FxHashMap<String, Arc<Function>>,
}

pub(crate) struct Function {
    pub id: FunctionId,
    /// Its `X-Qfaas-Caller`.
    pub as_caller: HeaderValue,
    pub state: ArcSwap<Snapshot>,
    pub changed: Notify,
    pub meter: Arc<Meter>,
    pub gate: Arc<Gate<Replica>>,
    pub bucket: Bucket,
    pub demand: Demand,
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub replicas: Vec<Arc<Replica>>,
    /// They are ready, and take no new calls.
    pub spares: Vec<Arc<Replica>>,
    pub replicas_wanted: u32,
    pub sleep: Sleep,
    pub live_revisions: Vec<u64>,
    pub problem: Option<String>,
    /// The problem is that attestation failed.
    pub unattested: bool,
    pub deleted: bool,
    pub confidential: bool,
    /// For a private function, the `X-Qfaas-Caller` of each that may call it.
    pub callers: Option<Vec<String>>,
    pub policy: Policy,
    /// The longest `exec_timeout` of any replica so far, since one that has left may still have calls.
    pub longest_call: Option<Duration>,
}

impl Snapshot {
    /// Its replicas, then its spares.
    pub fn workers(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.replicas.iter().chain(&self.spares)
    }

    /// How many calls its replicas take at once. `None` is no limit.
    pub fn capacity(&self) -> Option<usize> {
        let mut limits = self.replicas.iter().map(|replica| replica.load.limit());
        limits.try_fold(0_usize, |sum, limit| Some(sum.saturating_add(limit?.get())))
    }
}

pub(crate) struct Replica {
    pub serial: u64,
    pub address: SocketAddr,
    pub peer: Arc<Peer>,
    /// It has a stock watchdog.
    pub plain: bool,
    /// If it is a confidential worker.
    pub guest: Option<Arc<Guest>>,
    pub load: Load,
    pub exec_timeout: Option<Duration>,
    grant: Mutex<Option<TicketGrant>>,
    gone: AtomicBool,
}

impl Replica {
    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }
}

impl AsRef<Load> for Replica {
    fn as_ref(&self) -> &Load {
        &self.load
    }
}

impl Directory {
    pub fn new(keyring: Arc<Keyring>, link: LinkSettings, namespace: String, timeouts: Timeouts) -> Self {
        let metrics = Arc::default();
        Self {
            namespace,
            timeouts,
            guests: Guests::new(&metrics),
            metrics,
            live: Arc::default(),
            keyring,
            link,
            index: ArcSwap::default(),
            writing: ReentrantMutex::new(()),
            changes: watch::Sender::new(()),
            bell: Arc::default(),
        }
    }

    pub fn find(&self, name: &str) -> Option<Arc<Function>> {
        self.index.load().by_name.get(name).cloned()
    }

    pub fn for_each(&self, visit: impl FnMut(&Arc<Function>)) {
        self.index.load_full().by_id.values().for_each(visit);
    }

    /// The caller's name, if its certificate is for a revision that is still deployed. The
    /// authority's word never counts for a confidential function: that caller must be `attested`.
    pub fn vouch_for(&self, caller: &Identity, attested: bool) -> Option<HeaderValue> {
        let Identity::Function { id, revision } = caller else { return None };
        let index = self.index.load();
        let function = index.by_id.get(id)?;
        let state = function.state.load();
        let counts = state.live_revisions.contains(revision) && (attested || !state.confidential);
        counts.then(|| function.as_caller.clone())
    }

    /// After one of the function's guests has been attested or refused.
    pub fn screen_again(&self, id: &FunctionId) {
        let _alone = self.writing.lock();
        self.guests.told(id).inspect(|told| self.function_changed(told));
    }

    pub fn functions(&self) -> Vec<Arc<Function>> {
        self.index.load().by_id.values().cloned().collect()
    }

    pub fn replica_addresses(&self) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for function in self.index.load().by_id.values() {
            addresses.extend(function.state.load().replicas.iter().map(|replica| replica.address));
        }
        addresses
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn replica(&self, id: &FunctionId, told: &provider::Replica, known: &Snapshot) -> Arc<Replica> {
        let replica =
            known.workers().find(|replica| replica.serial == told.serial).cloned().unwrap_or_else(|| {
                let guest = self.guests.find(id, told.serial);
                let identity = Identity::Function { id: id.clone(), revision: told.revision };
                Arc::new(Replica {
                    serial: told.serial,
                    address: told.address,
                    peer: match &guest {
                        Some(guest) => Arc::clone(&guest.peer),
                        None if told.plain => Peer::plain(told.address, identity),
                        None => Peer::new(socket::reachable(told.address), identity),
                    },
                    plain: told.plain,
                    guest,
                    load: Load::new(told.max_inflight),
                    exec_timeout: told.exec_timeout,
                    grant: Mutex::new(None),
                    gone: AtomicBool::new(false),
                })
            });
        if std::mem::replace(&mut *replica.grant.lock(), told.ticket.clone()) != told.ticket {
            self.mint(id, &replica);
        }
        replica
    }

    fn mint(&self, id: &FunctionId, replica: &Replica) {
        if let Some(grant) = &*replica.grant.lock()
            && let Err(error) = replica.peer.mint(&self.keyring, self.link, grant)
        {
            tracing::warn!(
                "cannot mint a ticket for {id}, so its next connection makes a full handshake: {error}"
            );
        }
    }

    fn publish(&self, function: &Function, snapshot: Snapshot) {
        if function.state.load().policy.traffic.rate != snapshot.policy.traffic.rate {
            function.bucket.fill();
        }
        let snapshot = Arc::new(snapshot);
        for earlier in function.state.swap(Arc::clone(&snapshot)).workers() {
            if !snapshot.workers().any(|replica| Arc::ptr_eq(replica, earlier)) {
                earlier.gone.store(true, Ordering::Release);
                self.changes.send_replace(());
            }
        }
        function.gate.set_rotation(Rotation::new(snapshot.replicas.clone(), &snapshot.policy.scaling));
        if snapshot.replicas_wanted == 0 || refusals::hopeless(function, &snapshot).is_some() {
            function.gate.alarm.notify_waiters();
        }
        function.changed.notify_waiters();
    }

    fn warn_of_conflict(&self, id: &FunctionId, earlier: &Snapshot, now: &Snapshot) {
        let exec_timeout = |state: &Snapshot| state.replicas.first().and_then(|replica| replica.exec_timeout);
        if let Some((own, limit)) = exec_timeout(now).zip(self.timeouts.on_answers())
            && own > limit.length
            && exec_timeout(earlier) != Some(own)
        {
            tracing::warn!(
                "function {id} has an exec_timeout of {own:?}, but the {limit} ends its calls first"
            );
        }
    }

    fn spellings(&self, id: &FunctionId) -> impl Iterator<Item = String> + use<> {
        let bare = (id.namespace() == self.namespace).then(|| id.name().to_owned());
        bare.into_iter().chain([id.to_string()])
    }

    fn edit_index(&self, edit: impl FnOnce(&mut Index)) {
        let mut index = Index::clone(&self.index.load());
        edit(&mut index);
        self.index.store(Arc::new(index));
    }
}

impl Watcher for Directory {
    fn function_changed(&self, state: &FunctionState) {
        let _alone = self.writing.lock();
        let (state, unattested) = self.guests.screen(state);
        let id = &state.id;
        let known = self.index.load().by_id.get(id).cloned();
        let function = known.clone().unwrap_or_else(|| {
            let as_caller = HeaderValue::try_from(id.to_string()).unwrap_or(HeaderValue::from_static(""));
            Arc::new(Function {
                id: id.clone(),
                as_caller,
                state: ArcSwap::default(),
                changed: Notify::new(),
                meter: self.metrics.meter(id),
                gate: Arc::default(),
                bucket: Bucket::new(Instant::now()),
                demand: Demand::new(Arc::clone(&self.bell)),
            })
        });
        function.meter.set_replicas(state.replicas_wanted as usize, state.replicas.len());
        let earlier = function.state.load_full();
        let snapshot = Snapshot {
            replicas: state.replicas.iter().map(|told| self.replica(id, told, &earlier)).collect(),
            spares: state.spares.iter().map(|told| self.replica(id, told, &earlier)).collect(),
            policy: state.policy.clone(),
            longest_call: (state.replicas.iter().map(|told| told.exec_timeout.unwrap_or(UNLIMITED_CALL)))
                .chain(earlier.longest_call)
                .max(),
            sleep: Sleep::new(state.replicas_wanted),
            live_revisions: state.live_revisions.clone(),
            problem: state.problem.clone(),
            unattested,
            deleted: state.deleted,
            confidential: state.confidential,
            replicas_wanted: state.replicas_wanted,
            callers: state.callers.as_ref().map(|ids| ids.iter().map(FunctionId::to_string).collect()),
        };
        self.warn_of_conflict(id, &earlier, &snapshot);
        self.publish(&function, snapshot);
        if known.is_none() {
            self.edit_index(|index| {
                index.by_name.extend(self.spellings(id).map(|name| (name, Arc::clone(&function))));
                index.by_id.insert(id.clone(), Arc::clone(&function));
            });
        }
        function.demand.follow(state.policy.scaling.is_automatic(), &function.meter);
    }

    fn function_removed(&self, id: &FunctionId) {
        let _alone = self.writing.lock();
        self.metrics.forget(id);
        self.guests.forget(id);
        self.edit_index(|index| {
            self.spellings(id).for_each(|name| drop(index.by_name.remove(&name)));
            if let Some(function) = index.by_id.remove(id) {
                self.publish(&function, Snapshot { deleted: true, ..Snapshot::default() });
            }
        });
    }

    fn has_work(&self, id: &FunctionId) -> bool {
        self.index.load().by_id.get(id).is_some_and(|function| function.demand.has_work(&function.meter))
    }

    fn gateway_credentials_renewed(&self, credentials: &Credentials) {
        let _alone = self.writing.lock();
        if let Err(error) = self.keyring.renew(credentials) {
            return tracing::error!(
                "the gateway keeps its old credentials, as the new ones are not usable: {error}"
            );
        }
        self.changes.send_replace(());
        // A ticket remembers the certificate that it was minted with.
        for (id, function) in &self.index.load_full().by_id {
            function.state.load_full().workers().for_each(|replica| self.mint(id, replica));
        }
    }
}

//! The provider's guests, and which of its replicas may therefore be called.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{FunctionState, Replica};
use qfaas_transport::Acceptor;
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;

use super::Guest;
use super::judge::Fault;
use super::meters::{FunctionMeters, Meters};
use crate::metrics::Metrics;

pub(super) type Start = Box<dyn FnOnce() -> io::Result<()> + Send>;

pub(crate) struct Guests {
    pub(super) meters: Meters,
    functions: Mutex<FxHashMap<FunctionId, Entry>>,
    /// Only a gateway that calls workers itself attests them.
    attestor: OnceLock<Handover>,
}

struct Handover {
    acceptor: Arc<Acceptor>,
    /// The number of workers bounds the queue.
    arrivals: UnboundedSender<Arc<Guest>>,
    postponed: Mutex<Option<Start>>,
}

struct Entry {
    told: FunctionState,
    guests: BTreeMap<u64, (Arc<Guest>, Verdict)>,
    /// It outlasts its guest, as does the provider's `problem`.
    last_fault: Option<Fault>,
    meters: FunctionMeters,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    Awaited,
    Attested { simulated: bool },
    Failed(Fault),
}

impl Guests {
    pub fn new(metrics: &Arc<Metrics>) -> Self {
        Self { meters: Meters::new(metrics), functions: Mutex::default(), attestor: OnceLock::new() }
    }

    pub(super) fn attest_by(
        &self,
        acceptor: Arc<Acceptor>,
        arrivals: UnboundedSender<Arc<Guest>>,
        postponed: Option<Start>,
    ) {
        self.attestor.get_or_init(|| Handover { acceptor, arrivals, postponed: Mutex::new(postponed) });
    }

    /// The state without the replicas that may not be called, and whether its `problem` is attestation.
    pub fn screen<'a>(&self, told: &'a FunctionState) -> (Cow<'a, FunctionState>, bool) {
        if !told.confidential && told.guests.is_empty() {
            self.forget(&told.id);
            return (Cow::Borrowed(told), false);
        }
        let mut functions = self.functions.lock();
        let entry = functions.entry(told.id.clone()).or_insert_with(|| Entry {
            told: told.clone(),
            guests: BTreeMap::new(),
            last_fault: None,
            meters: self.meters.of(&told.id),
        });
        entry.told.clone_from(told);
        self.attestor.get().inspect(|attestor| entry.follow(attestor));
        let mut state = told.clone();
        state.replicas.retain(|replica| entry.may_call(replica));
        state.spares.retain(|replica| entry.may_call(replica));
        let fault = entry.fault().map(|fault| fault.for_callers.clone());
        let unattested = fault.is_some();
        state.problem = fault.or(state.problem);
        (Cow::Owned(state), unattested)
    }

    pub fn forget(&self, id: &FunctionId) {
        self.functions.lock().remove(id);
    }

    pub fn find(&self, id: &FunctionId, serial: u64) -> Option<Arc<Guest>> {
        Some(Arc::clone(&self.functions.lock().get(id)?.guests.get(&serial)?.0))
    }

    /// What the provider last said of a function that has or needs guests.
    pub fn told(&self, id: &FunctionId) -> Option<FunctionState> {
        self.functions.lock().get(id).map(|entry| entry.told.clone())
    }

    /// True if it is news, which the directory must then be told.
    pub(super) fn judge(&self, guest: &Guest, verdict: Verdict) -> bool {
        let mut functions = self.functions.lock();
        let Some(entry) = functions.get_mut(&guest.id) else { return false };
        let Some((_, known)) = entry.guests.get_mut(&guest.told.serial) else { return false };
        if let Verdict::Failed(fault) = &verdict {
            entry.last_fault = Some(fault.clone());
        }
        std::mem::replace(known, verdict) != *known
    }

    pub(super) fn measure(&self, id: &FunctionId, measure: impl FnOnce(&FunctionMeters)) {
        self.functions.lock().get(id).inspect(|entry| measure(&entry.meters));
    }
}

impl Entry {
    fn follow(&mut self, attestor: &Handover) {
        let told = &self.told;
        self.guests.retain(|serial, (guest, _)| {
            let listed = told.guests.iter().any(|listed| listed.serial == *serial);
            if !listed {
                guest.gone.cancel();
            }
            listed
        });
        for listed in &told.guests {
            let arrive =
                || (attestor.take(Guest::new(&told.id, listed, &attestor.acceptor)), Verdict::Awaited);
            let (guest, _) = self.guests.entry(listed.serial).or_insert_with(arrive);
            let version = listed.secrets_version;
            guest.secrets_version.send_if_modified(|known| std::mem::replace(known, version) != version);
        }
        for simulated in [false, true] {
            let attested =
                self.guests.values().filter(|(_, verdict)| *verdict == Verdict::Attested { simulated });
            self.meters.set_attested(simulated, attested.count());
        }
    }

    fn may_call(&self, replica: &Replica) -> bool {
        match self.guests.get(&replica.serial) {
            Some((_, verdict)) => matches!(verdict, Verdict::Attested { .. }),
            None => !self.told.confidential && self.told.guests.iter().all(|it| it.serial != replica.serial),
        }
    }

    /// Why calls should not wait for a replica, if attestation is the reason.
    fn fault(&self) -> Option<&Fault> {
        let last = self.last_fault.as_ref()?;
        let failed = |(_, verdict): &(_, Verdict)| matches!(verdict, Verdict::Failed(_));
        let all_failed = !self.guests.is_empty() && self.guests.values().all(failed);
        // A provider may cut a long cause short.
        let start: String = last.cause.chars().take(200).collect();
        let is_the_problem = self.told.problem.as_ref().is_some_and(|problem| problem.contains(&start));
        (is_the_problem || all_failed && self.told.replicas_wanted > 0).then_some(last)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.guests.values().for_each(|(guest, _)| guest.gone.cancel());
    }
}

impl Handover {
    fn take(&self, guest: Arc<Guest>) -> Arc<Guest> {
        if let Some(Err(error)) = self.postponed.lock().take().map(|start| start()) {
            tracing::error!("no confidential worker can be attested: {error}");
        }
        // Nobody listens once the gateway is ending.
        let _ = self.arrivals.send(Arc::clone(&guest));
        guest
    }
}

#[cfg(test)]
mod tests {
    use qfaas_api::credentials::Identity;
    use qfaas_transport::{Authority, Keyring};
    use serde_json::json;

    use super::*;

    fn guests() -> Guests {
        let authority = Authority::generate().unwrap();
        let credentials =
            authority.credentials(&Identity::Gateway, std::time::Duration::from_secs(60)).unwrap();
        let guests = Guests::new(&Arc::default());
        let acceptor = Acceptor::new(Keyring::new(&credentials).unwrap(), Default::default());
        guests.attest_by(acceptor, tokio::sync::mpsc::unbounded_channel().0, None);
        guests
    }

    /// Replica 1 is an ordinary worker, and replica 2 a guest.
    fn mixed(confidential: bool) -> FunctionState {
        let worker = |serial| json!({"serial": serial, "revision": serial, "address": "127.0.0.1:1", "configuration": "", "secrets_version": 0});
        let state = json!({
            "id": "f", "replicas": [worker(1), worker(2)], "guests": [worker(2)], "replicas_wanted": 1,
            "live_revisions": [1, 2], "deleted": false, "confidential": confidential,
        });
        serde_json::from_value(state).unwrap()
    }

    fn called(guests: &Guests, told: &FunctionState) -> Vec<u64> {
        guests.screen(told).0.replicas.iter().map(|replica| replica.serial).collect()
    }

    #[test]
    fn a_confidential_function_is_left_with_its_attested_guests_alone() {
        let (guests, told) = (guests(), mixed(true));
        assert_eq!((called(&guests, &told), called(&guests, &mixed(false))), (vec![], vec![1]));
        let guest = guests.find(&told.id, 2).unwrap();
        assert!(guests.judge(&guest, Verdict::Attested { simulated: true }));
        assert_eq!((called(&guests, &told), called(&guests, &mixed(false))), (vec![2], vec![1, 2]));

        assert!(guests.judge(&guest, Verdict::Failed(Fault::refused("no"))));
        let (state, unattested) = guests.screen(&told);
        assert_eq!((state.replicas.len(), state.problem.as_deref(), unattested), (0, Some("no"), true));
    }

    #[test]
    fn a_gateway_that_attests_nobody_calls_no_guest() {
        assert_eq!(called(&Guests::new(&Arc::default()), &mixed(false)), [1]);
    }
}

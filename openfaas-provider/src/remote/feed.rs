//! The provider's functions, kept so that each gateway can take what it lacks at its own pace.
//! Nothing queues: one that reads slowly skips the states in between.

use std::collections::{BTreeMap, BTreeSet};

use qfaas_api::credentials::Credentials;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{FunctionState, Watcher};
use qfaas_api::watch::{Position, Update};
use qfaas_transport::random_key;
use tokio::sync::watch;

pub(super) struct Feed(watch::Sender<Present>);

/// Each value has the number of the change that set it.
struct Present {
    position: Position,
    credentials: (u64, Credentials),
    functions: BTreeMap<FunctionId, (u64, FunctionState)>,
}

impl Feed {
    pub fn new(credentials: Credentials) -> Self {
        let run = u64::from_ne_bytes(random_key().0.first_chunk().copied().unwrap_or_default());
        let position = Position { run, change: 1 };
        Self(watch::Sender::new(Present {
            position,
            credentials: (1, credentials),
            functions: BTreeMap::new(),
        }))
    }

    pub fn position(&self) -> Position {
        self.0.borrow().position
    }

    pub fn reader(&self) -> Reader {
        let mut present = self.0.subscribe();
        present.mark_changed();
        Reader { present, read: 0, known: BTreeSet::new() }
    }

    fn change(&self, apply: impl FnOnce(&mut Present, u64)) {
        self.0.send_modify(|present| {
            present.position.change += 1;
            apply(present, present.position.change);
        });
    }
}

impl Watcher for Feed {
    fn function_changed(&self, state: &FunctionState) {
        self.change(|present, number| {
            drop(present.functions.insert(state.id.clone(), (number, state.clone())))
        });
    }

    fn function_removed(&self, id: &FunctionId) {
        self.change(|present, _| drop(present.functions.remove(id)));
    }

    fn gateway_credentials_renewed(&self, credentials: &Credentials) {
        self.change(|present, number| present.credentials = (number, credentials.clone()));
    }
}

/// What one gateway has been told.
pub(super) struct Reader {
    present: watch::Receiver<Present>,
    read: u64,
    known: BTreeSet<FunctionId>,
}

impl Reader {
    pub async fn until_changed(&mut self) {
        if self.present.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// What is new, and the gateway's credentials if they are.
    pub fn take(&mut self) -> (Update, Option<Credentials>) {
        let present = self.present.borrow_and_update();
        let mut update = Update { position: present.position, keys: None, changed: vec![], removed: vec![] };
        let read = std::mem::replace(&mut self.read, present.position.change);
        if read == self.read {
            return (update, None);
        }
        update.removed =
            self.known.iter().filter(|id| !present.functions.contains_key(id)).cloned().collect();
        self.known.retain(|id| present.functions.contains_key(id));
        let changed = present.functions.values().filter(|(number, _)| *number > read);
        update.changed = changed.map(|(_, state)| state.clone()).collect();
        self.known.extend(update.changed.iter().map(|state| state.id.clone()));
        let (number, credentials) = &present.credentials;
        (update, (*number > read).then(|| credentials.clone()))
    }
}

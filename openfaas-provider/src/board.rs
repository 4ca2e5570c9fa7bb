//! What watchers have been told, so that a new one can be told the same from any thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use qfaas_api::credentials::Credentials;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{FunctionState, Watcher};

pub struct Board {
    watchers: Vec<Arc<dyn Watcher>>,
    functions: BTreeMap<FunctionId, FunctionState>,
    gateway_credentials: Credentials,
    renewed: bool,
}

impl Board {
    pub fn new(gateway_credentials: Credentials) -> Self {
        Self { watchers: Vec::new(), functions: BTreeMap::new(), gateway_credentials, renewed: false }
    }

    pub fn watch(&mut self, watcher: Arc<dyn Watcher>) {
        if self.renewed {
            watcher.gateway_credentials_renewed(&self.gateway_credentials);
        }
        self.functions.values().for_each(|state| watcher.function_changed(state));
        self.watchers.push(watcher);
    }

    pub fn publish(&mut self, state: FunctionState) {
        if self.functions.get(&state.id) != Some(&state) {
            self.watchers.iter().for_each(|watcher| watcher.function_changed(&state));
            self.functions.insert(state.id.clone(), state);
        }
    }

    pub fn remove(&mut self, id: &FunctionId) {
        self.functions.remove(id);
        self.watchers.iter().for_each(|watcher| watcher.function_removed(id));
    }

    pub fn has_work(&self, id: &FunctionId) -> bool {
        self.watchers.iter().any(|watcher| watcher.has_work(id))
    }

    pub fn gateway_credentials(&self) -> Credentials {
        self.gateway_credentials.clone()
    }

    pub fn renew_gateway(&mut self, credentials: Credentials) {
        self.watchers.iter().for_each(|watcher| watcher.gateway_credentials_renewed(&credentials));
        (self.gateway_credentials, self.renewed) = (credentials, true);
    }
}

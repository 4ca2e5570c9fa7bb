//! This gateway's copy of the cluster. It stays as it is while the API server is away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use qfaas_api::pod::KEYS_FILE;
use qfaas_api::scaling::{Load, Report};
use qfaas_provider::Board;
use serde_json::Value;

use crate::cluster::Kind;
use crate::json::Json;
use crate::members::Members;
use crate::pace::Pace;
use crate::view::{Deployed, Function, Keys, Worker};
use crate::{names, objects};

pub struct Model {
    pub functions: BTreeMap<FunctionId, Function>,
    /// Those that hold functions. A function in any other is known, but neither served nor touched.
    pub namespaces: BTreeSet<String>,
    pub members: Members,
    pub board: Board,
    /// This gateway's id in reports, and its loads that the others have yet to get.
    pub unsent: (u64, BTreeMap<FunctionId, Load>),
    changed: BTreeSet<FunctionId>,
    published: BTreeSet<FunctionId>,
}

/// What is enough to forget an object by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle {
    pub name: String,
    pub function: Option<FunctionId>,
    revision: Option<u64>,
}

impl Handle {
    pub fn of(object: &Value) -> Self {
        let function =
            object.label(names::FUNCTION).and_then(|it| FunctionId::new(it, Some(object.namespace())).ok());
        Self { name: object.name().to_owned(), function, revision: objects::revision(object) }
    }
}

impl Model {
    pub fn new(namespaces: BTreeSet<String>, members: Members, board: Board) -> Self {
        let (functions, unsent, changed, published) = Default::default();
        Self { functions, namespaces, members, board, unsent, changed, published }
    }

    /// `object` is `None` once it is gone.
    pub fn take(&mut self, kind: Kind, handle: &Handle, object: Option<&Value>, now: Instant) {
        if kind == Kind::Lease {
            return self.take_lease(&handle.name, object, now);
        }
        let Some(id) = &handle.function else { return };
        self.changed.insert(id.clone());
        let function = self.functions.entry(id.clone()).or_default();
        match (kind, handle.revision) {
            (Kind::Deployment, _) if handle.name == id.name() => {
                let object = object.filter(|it| it["metadata"]["deletionTimestamp"].is_null());
                function.deployed = object.map(Deployed::read);
                match &function.deployed {
                    Some(deployed) => {
                        function.pace.get_or_insert_with(|| Pace::new(now)).follow(deployed, now)
                    }
                    None => function.pace = None,
                }
            }
            (Kind::Pod, _) => {
                function.workers.remove(&handle.name);
                function.workers.extend(object.and_then(Worker::read).map(|it| (handle.name.clone(), it)));
                let Function { workers, outcomes, .. } = function;
                outcomes.retain(|serial, _| workers.values().any(|worker| worker.serial == *serial));
            }
            (Kind::Secret, Some(revision)) if handle.name == names::keys_secret(id, revision) => {
                let first_seen = function.keys.remove(&revision).map_or(now, |keys| keys.first_seen);
                function.keys.extend(object.map(|secret| {
                    let content =
                        secret["data"][KEYS_FILE].decoded().and_then(|it| serde_json::from_slice(&it).ok());
                    (revision, Keys { content, first_seen })
                }));
            }
            _ => {}
        }
    }

    pub fn serve_namespace(&mut self, name: &str, is_served: bool) {
        let is_news =
            if is_served { self.namespaces.insert(name.to_owned()) } else { self.namespaces.remove(name) };
        if is_news {
            self.changed.extend(self.functions.keys().filter(|id| id.namespace() == name).cloned());
        }
    }

    pub fn served(&self) -> impl Iterator<Item = (&FunctionId, &Function)> {
        self.functions.iter().filter(|(id, _)| self.namespaces.contains(id.namespace()))
    }

    pub fn function(&self, id: &FunctionId) -> Option<&Function> {
        self.functions.get(id).filter(|_| self.namespaces.contains(id.namespace()))
    }

    pub fn deployed(&self, id: &FunctionId) -> Option<&Deployed> {
        self.function(id)?.deployed.as_ref()
    }

    pub fn hear(&mut self, Report { gateway, loads }: Report, now: Instant) {
        for (id, load) in loads {
            if let Some(pace) = self.functions.get_mut(&id).and_then(|function| function.pace.as_mut()) {
                pace.scaler.report(gateway, load, now);
            }
        }
    }

    pub fn touch(&mut self, id: FunctionId) {
        self.changed.insert(id);
    }

    /// Tells the gateway of what has changed.
    pub fn publish(&mut self, now: Timestamp) {
        for id in std::mem::take(&mut self.changed) {
            match self.function(&id).filter(|function| !function.is_gone()).map(|it| it.state(&id, now)) {
                Some(state) => {
                    self.board.publish(state);
                    self.published.insert(id);
                }
                None => {
                    if self.published.remove(&id) {
                        self.board.remove(&id);
                    }
                    if self.functions.get(&id).is_some_and(|it| it.is_gone() && it.keys.is_empty()) {
                        self.functions.remove(&id);
                    }
                }
            }
        }
    }

    fn take_lease(&mut self, name: &str, lease: Option<&Value>, now: Instant) {
        let Some(lease) = lease else { return self.members.remove(name) };
        let born = lease["metadata"]["creationTimestamp"].time().unwrap_or_default();
        if self.members.hear(name, born, lease["spec"]["renewTime"].time(), now)
            && let Some(Ok(report)) = lease.annotation(names::LOADS).map(serde_json::from_str)
        {
            self.hear(report, now);
        }
    }
}

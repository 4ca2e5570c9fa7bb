//! Following one kind of object, through every restart of the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use jiff::Timestamp;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::cluster::Kind;
use crate::json::Json;
use crate::model::{Handle, Model};
use crate::{Kubernetes, names};

/// A watch is opened anew after this many seconds, which also ends one whose path has gone silent.
const WATCH_SECONDS: u32 = 30;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A function's state is published once for so many events that come together.
const BATCH: usize = 256;

struct Watch {
    kind: Kind,
    /// By namespace and name.
    known: BTreeMap<String, Handle>,
    /// While a list is read: the objects that it has not named yet.
    unlisted: BTreeSet<String>,
    first_list: Option<oneshot::Sender<()>>,
}

/// An empty `namespace` is all of them. The receiver hears when the first list is in the model.
pub fn start(this: &Arc<Kubernetes>, kind: Kind, namespace: &str) -> oneshot::Receiver<()> {
    let mut config = watcher::Config::default().timeout(WATCH_SECONDS);
    config.label_selector = match kind {
        Kind::Namespace => None,
        Kind::Lease => Some(format!("{}={}", names::GATEWAY, this.options.worker_service)),
        Kind::Secret => Some(names::REVISION.to_owned()),
        _ => Some(names::FUNCTION.to_owned()),
    };
    let mut batches = watcher(this.cluster.api(kind, namespace), config).boxed().ready_chunks(BATCH);
    let (first_list, listed) = oneshot::channel();
    let mut watch =
        Watch { kind, known: BTreeMap::new(), unlisted: BTreeSet::new(), first_list: Some(first_list) };
    let this = Arc::clone(this);
    tokio::spawn(async move {
        let (what, mut last_warning) = (kind.resource().plural, None::<Instant>);
        while let Some(batch) = batches.next().await {
            let Some(error) = watch.take_all(&this, batch) else { continue };
            if last_warning.is_none_or(|at| at.elapsed().as_secs() >= WATCH_SECONDS.into()) {
                tracing::warn!(
                    "cannot watch {what}, and keeps trying: {error}. Calls go on to the known pods"
                );
                last_warning = Some(Instant::now());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    });
    listed
}

impl Watch {
    fn take_all(
        &mut self,
        this: &Kubernetes,
        batch: Vec<watcher::Result<Event<DynamicObject>>>,
    ) -> Option<watcher::Error> {
        let (mut model, mut failure) = (this.model.lock(), None);
        for event in batch {
            match event {
                Ok(event) => self.take(this, &mut model, event),
                Err(error) => failure = Some(error),
            }
        }
        model.publish(Timestamp::now());
        this.changed.send_replace(());
        failure
    }

    fn take(&mut self, this: &Kubernetes, model: &mut Model, event: Event<DynamicObject>) {
        let tell = |model: &mut Model, handle: &Handle, object: Option<&Value>| match self.kind {
            Kind::Namespace => {
                model.serve_namespace(&handle.name, this.holds_functions(&handle.name, object))
            }
            kind => model.take(kind, handle, object, Instant::now()),
        };
        match event {
            Event::Init => self.unlisted = self.known.keys().cloned().collect(),
            Event::Apply(object) | Event::InitApply(object) => {
                let object = json!(object);
                let (key, handle) = (key(&object), Handle::of(&object));
                self.unlisted.remove(&key);
                if let Some(relabelled) = self.known.insert(key, handle.clone()).filter(|it| *it != handle) {
                    tell(model, &relabelled, None);
                }
                tell(model, &handle, Some(&object));
            }
            Event::Delete(object) => {
                self.known.remove(&key(&json!(object))).inspect(|handle| tell(model, handle, None));
            }
            Event::InitDone => {
                for key in std::mem::take(&mut self.unlisted) {
                    self.known.remove(&key).inspect(|handle| tell(model, handle, None));
                }
                self.first_list.take().map(|waiter| waiter.send(()));
            }
        }
    }
}

fn key(object: &Value) -> String {
    format!("{}/{}", object.namespace(), object.name())
}

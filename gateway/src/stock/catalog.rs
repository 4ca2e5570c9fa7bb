//! Keeping the directory in step with a stock provider, which tells nobody of its changes.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{StatusCode, Uri};
use parking_lot::Mutex;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::Watcher;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::StockProvider;
use super::status::Status;
use crate::upstream::{ANSWER_TIMEOUT, Failure, broken};

/// How often the lists are read, as in OpenFaaS.
const REFRESH: Duration = Duration::from_secs(5);
const REFRESH_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Anyone can ask for a name that is not known, so the provider sees only a few such questions at a time.
const OPEN_QUESTIONS: usize = 16;

pub(super) struct Catalog {
    pub watcher: OnceLock<Arc<dyn Watcher>>,
    /// Answers can overtake each other, so each function has the time of the question that told of it last.
    known: Mutex<FxHashMap<FunctionId, Seen>>,
    questions: Semaphore,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { watcher: OnceLock::new(), known: Mutex::default(), questions: Semaphore::new(OPEN_QUESTIONS) }
    }
}

#[derive(Clone, Copy)]
struct Seen {
    asked: Instant,
    exists: bool,
}

impl StockProvider {
    /// Never resolves.
    pub(super) async fn keep_fresh(&self) {
        let url = self.url();
        let mut last_failure = None;
        loop {
            let failure = self.refresh().await.err().map(|failure| failure.to_string());
            match &failure {
                _ if failure == last_failure => {}
                Some(failure) => {
                    tracing::warn!("cannot list the functions of the provider at {url}: {failure}")
                }
                None => tracing::info!("the provider at {url} answers again"),
            }
            sleep(if failure.is_some() { REFRESH_AFTER_FAILURE } else { REFRESH }).await;
            last_failure = failure;
        }
    }

    /// Brings one function up to date.
    pub(crate) async fn discover(&self, id: &FunctionId) -> Result<(), Failure> {
        let arrived = Instant::now();
        let busy = |_| broken("it is too slow to answer all the questions about unknown functions");
        let _turn = timeout(ANSWER_TIMEOUT, self.catalog.questions.acquire()).await.map_err(busy)?;
        if self.catalog.known.lock().get(id).is_some_and(|seen| seen.asked >= arrived) {
            return Ok(());
        }
        self.look_up(id).await.map(drop)
    }

    /// After a request that changed a function, so that the next call finds it as it is now.
    pub(crate) async fn follow_change(&self, uri: &Uri, body: &[u8]) {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let field = |name| body.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
        let name = match uri.path() {
            "/system/functions" => field("service").or(field("functionName")),
            path => path.strip_prefix("/system/scale-function/"),
        };
        let in_query =
            uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("namespace="));
        let namespace = field("namespace").or(in_query.filter(|text| !text.is_empty()));
        if let Some(Ok(id)) = name.map(|name| FunctionId::new(name, namespace.or(Some(&self.namespace)))) {
            let count = body.get("replicas").and_then(|count| count.as_u64()?.try_into().ok());
            if uri.path() != "/system/functions" {
                // Go's clients leave out a count of zero.
                self.autoscaler.scaled_by_hand(&id, count.unwrap_or(0));
            }
            // If this fails, the next reading of the lists makes up for it.
            let _ = self.look_up(&id).await;
        }
    }

    /// `None` if there is no such function.
    pub(super) async fn look_up(&self, id: &FunctionId) -> Result<Option<Status>, Failure> {
        let asked = Instant::now();
        let path = format!("/system/function/{}?namespace={}&usage=false", id.name(), id.namespace());
        let status = match self.get::<Status>(&path).await {
            Ok(status) => Some(status),
            Err(Failure::Refused(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST, _)) => None,
            // Providers have no one status for a namespace that is not theirs.
            Err(Failure::Refused(..)) if !self.has_namespace(id.namespace()) => None,
            Err(failure) => return Err(failure),
        };
        self.note(id, status.as_ref(), asked);
        Ok(status)
    }

    async fn refresh(&self) -> Result<(), Failure> {
        let asked = Instant::now();
        let (mut namespaces, are_all) = match self.get::<Option<BTreeSet<String>>>("/system/namespaces").await
        {
            Ok(listed) => (listed.unwrap_or_default(), true),
            Err(Failure::Refused(..)) => (BTreeSet::new(), false),
            Err(failure) => return Err(failure),
        };
        let mut known: BTreeSet<_> = self
            .catalog
            .known
            .lock()
            .iter()
            .filter(|(_, seen)| seen.exists)
            .map(|(id, _)| id.clone())
            .collect();
        if !are_all || namespaces.is_empty() {
            namespaces.insert(self.namespace.clone());
            namespaces.extend(known.iter().map(|id| id.namespace().to_owned()));
        }
        let mut outcome = Ok(());
        for namespace in namespaces.iter().filter(|name| FunctionId::new("any", Some(name)).is_ok()) {
            let asked = Instant::now();
            match self.get::<Option<Vec<Status>>>(&format!("/system/functions?namespace={namespace}")).await {
                Ok(statuses) => {
                    for status in statuses.unwrap_or_default() {
                        let Ok(id) = FunctionId::new(&status.name, Some(namespace)) else { continue };
                        self.note(&id, Some(&status), asked);
                        known.remove(&id);
                    }
                }
                Err(failure) => {
                    known.retain(|id| id.namespace() != namespace);
                    outcome = Err(failure);
                }
            }
        }
        known.iter().for_each(|id| self.note(id, None, asked));
        // A deletion is remembered until no answer from before it can be under way.
        self.catalog.known.lock().retain(|_, seen| seen.exists || seen.asked.elapsed() < 3 * ANSWER_TIMEOUT);
        outcome
    }

    fn has_namespace(&self, namespace: &str) -> bool {
        namespace == self.namespace || self.catalog.known.lock().keys().any(|id| id.namespace() == namespace)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let answer = async { self.client().await?.get(path).await }.await;
        if matches!(answer, Err(Failure::Unreachable(_))) {
            self.lost_contact();
        }
        serde_json::from_slice(&answer?)
            .map_err(|error| broken(format!("its answer is not OpenFaaS's: {error}")))
    }

    fn note(&self, id: &FunctionId, status: Option<&Status>, asked: Instant) {
        let Some(watcher) = self.catalog.watcher.get() else { return };
        let mut known = self.catalog.known.lock();
        match (known.get(id), status) {
            (Some(seen), _) if seen.asked > asked => return,
            // A made-up name leaves no trace.
            (None | Some(Seen { exists: false, .. }), None) => return,
            (Some(_), None) => {
                self.autoscaler.forget(id);
                watcher.function_removed(id);
            }
            (_, Some(status)) => {
                let state = status.state(id, self.address());
                if !self.autoscales || self.autoscaler.observe(status, &state, asked) {
                    watcher.function_changed(&state);
                }
            }
        }
        known.insert(id.clone(), Seen { asked, exists: status.is_some() });
    }

    /// Where the provider last answered. Every function in the directory came from such an answer.
    pub(super) fn address(&self) -> SocketAddr {
        self.client.reached_at().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
    }
}

//! The one task that changes anything: it stores a request, asks the function's rollout what
//! follows, tells the watchers, and starts or retires workers.

mod events;
mod functions;
mod guests;
mod namespaces;
mod scaling;
mod secrets;
mod stack;

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qfaas_api::definition::Definition;
use qfaas_api::function::FunctionId;
use qfaas_api::isolation::Levels;
use qfaas_api::link::Transport;
use qfaas_api::policy::Policy;
use qfaas_api::provider::{ProviderError, STOPPING};
use qfaas_api::scaling::Scaler;
use qfaas_api::settings::{MIN_REPLICAS_LABEL, Settings};
use qfaas_api::{callers, confidential};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use self::guests::Guests;
pub use self::guests::Witness;
use crate::backend::Backend;
use crate::board::Board;
use crate::headroom;
use crate::issuer::until_renewal;
use crate::logs::{Echo, Log};
use crate::rollout::{Rollout, Shape, Step};
use crate::secret_files::{SecretFiles, SecretsFolder};
use crate::store::{Record, Store, StoreError};
use crate::usage::Accounts;
use crate::worker::{Commons, Event, Plan, Worker};

/// Work that another thread hands to the supervisor.
pub type Request = Box<dyn FnOnce(&mut Supervisor) + Send>;

pub struct Supervisor {
    store: Store,
    secret_files: SecretFiles,
    backend: Box<dyn Backend>,
    board: Arc<Mutex<Board>>,
    commons: Rc<Commons>,
    echo: Echo,
    functions: BTreeMap<FunctionId, Function>,
    /// The token that retires each worker, by serial.
    workers: HashMap<u64, CancellationToken>,
    last_serial: u64,
    /// `None` while no function's count can change by itself.
    next_review: Option<Instant>,
    awaiting_settled: Vec<oneshot::Sender<()>>,
    /// Gateways run apart and may come later, so a worker that waits for one has done all that it can.
    pub settles_unattested: bool,
}

struct Function {
    /// `None` once deleted, while its workers drain.
    record: Option<Record>,
    rollout: Rollout<Rc<Plan>>,
    /// Of the latest revision.
    latest: Weak<Plan>,
    guests: Guests,
    log: Arc<Log>,
    /// Of the revision in `ruled_by`.
    policy: Policy,
    ruled_by: u64,
    /// The longest of any revision, since an earlier one may still have calls.
    drain_grace: Duration,
    scaler: Scaler,
    accounts: Accounts,
    /// It is adopted again when one of them is created.
    lacks_secrets: bool,
    wake_is_unstored: bool,
}

impl Supervisor {
    pub fn new(
        store: Store,
        secret_files: SecretFiles,
        backend: Box<dyn Backend>,
        board: Arc<Mutex<Board>>,
        commons: Commons,
        echo: Echo,
    ) -> Self {
        Self {
            store,
            secret_files,
            backend,
            board,
            commons: Rc::new(commons),
            echo,
            functions: BTreeMap::new(),
            workers: HashMap::new(),
            last_serial: 0,
            next_review: None,
            awaiting_settled: Vec::new(),
            settles_unattested: false,
        }
    }

    /// Returns once `stop` is cancelled and every worker has exited.
    pub async fn run(
        mut self,
        mut requests: mpsc::Receiver<Request>,
        mut events: mpsc::UnboundedReceiver<Event>,
        stop: CancellationToken,
    ) {
        let lifetime = self.commons.issuer.lifetime;
        let mut renewal = pin!(until_renewal(lifetime));
        let mut stopping = false;
        while !(stopping && self.workers.is_empty()) {
            let review = self.next_review.filter(|_| !stopping);
            tokio::select! {
                Some(event) = events.recv() => self.on_event(event),
                Some(request) = requests.recv() => if !stopping { request(&mut self) },
                () = async { sleep_until(review.unwrap_or_else(Instant::now).into()).await }, if review.is_some() => self.review(),
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    for id in self.functions.keys().cloned().collect::<Vec<_>>() {
                        self.change(&id, |function| function.rollout.halt(STOPPING));
                    }
                }
                () = &mut renewal => {
                    renewal.set(until_renewal(lifetime));
                    match self.commons.issuer.for_gateway() {
                        Ok(credentials) => self.board.lock().renew_gateway(credentials),
                        Err(error) => tracing::error!("cannot renew the gateway's certificate: {error}"),
                    }
                }
            }
            if !stopping {
                let records = self.functions.values().filter_map(|function| function.record.as_ref());
                self.backend.keep_only(&mut records.map(|it| (it.definition.id.to_string(), it.revision)));
            }
            let is_settled = |f: &Function| {
                f.rollout.is_settled() || (self.settles_unattested && f.guests.await_a_gateway())
            };
            if !self.awaiting_settled.is_empty() && self.functions.values().all(is_settled) {
                self.awaiting_settled.drain(..).for_each(|waiter| waiter.send(()).unwrap_or_default());
            }
        }
    }

    pub fn drain_grace(&self) -> Duration {
        self.functions.values().map(|function| function.drain_grace).max().unwrap_or_default()
    }

    /// Answers once every function is ready or has failed.
    pub fn when_settled(&mut self, waiter: oneshot::Sender<()>) {
        self.awaiting_settled.push(waiter);
    }

    fn record(&self, id: &FunctionId) -> Option<&Record> {
        self.functions.get(id)?.record.as_ref()
    }

    /// Runs a stored function.
    pub fn adopt(&mut self, record: Record) {
        let id = record.definition.id.clone();
        let function = self.functions.entry(id.clone()).or_insert_with(|| Function {
            record: None,
            rollout: Rollout::new(),
            latest: Weak::new(),
            guests: Guests::default(),
            log: Arc::new(Log::new(id.clone(), self.echo.clone())),
            policy: Policy::default(),
            ruled_by: 0,
            drain_grace: Duration::ZERO,
            scaler: Scaler::new(Instant::now()),
            accounts: Accounts::default(),
            lacks_secrets: false,
            wake_is_unstored: false,
        });
        let log = function.log.clone();
        let secrets = self.secrets_for(&record);
        let lacks_secrets = secrets.is_err();
        let planned = secrets.and_then(|secrets| self.plan(&record, secrets, log));
        self.change(&id, |function| {
            (function.lacks_secrets, function.wake_is_unstored) = (lacks_secrets, false);
            (function.policy, function.ruled_by) = (Policy::read(&record.definition.spec).0, record.revision);
            // An ordinary revision never stands in for a confidential one.
            let served_by_guests =
                function.rollout.replicas().next().is_some_and(|it| function.guests.contains(it.serial));
            let is_marked = |record: &Record| confidential::is_marked(&record.definition.spec);
            if is_marked(&record) && !served_by_guests && !function.record.as_ref().is_some_and(is_marked) {
                function.rollout.halt("it has become confidential");
            }
            let (mut max_inflight, mut stored) = (None, record.replicas);
            match planned {
                Ok((plan, shape)) => {
                    function.drain_grace = function.drain_grace.max(plan.settings.drain_grace());
                    (function.policy, max_inflight) = (plan.policy.clone(), plan.settings.max_inflight);
                    stored = stored.map(|count| if shape.single { count.min(1) } else { count });
                    let plan = Rc::new(plan);
                    function.latest = Rc::downgrade(&plan);
                    function.rollout.deploy(record.revision, plan, shape);
                }
                Err(problem) => {
                    tracing::warn!("function {id} cannot run: {problem}");
                    function.log.remark(format!("The function cannot run: {problem}"));
                    function.rollout.refuse(problem);
                }
            }
            function.adopt_scaling(max_inflight, stored);
            function.record = Some(record);
        });
    }

    fn plan(
        &self,
        record: &Record,
        secrets: Rc<SecretsFolder>,
        log: Arc<Log>,
    ) -> Result<(Plan, Shape), String> {
        let Record { definition, revision, .. } = record;
        // Its worker's port would take calls from anyone, while the gateway could admit nobody.
        if self.commons.link.transport == Transport::Tcp
            && callers::in_force(&definition.id, &definition.spec).is_some()
        {
            return Err("it is private, and the tcp transport proves no identity: use quic or tls".to_owned());
        }
        if self.commons.link.transport == Transport::Tcp && confidential::is_marked(&definition.spec) {
            return Err("it is confidential, and the tcp transport is plain text: use quic or tls".to_owned());
        }
        let settings = read_settings(definition, self.backend.levels())?;
        let (launcher, shape) = self.backend.prepare(definition, *revision, &settings, secrets.path())?;
        let mut policy = Policy::read(&definition.spec).0;
        if shape.single {
            policy.scaling = policy.scaling.for_one_worker();
        }
        let (id, revision, last_kill) = (definition.id.clone(), *revision, Default::default());
        Ok((Plan { id, revision, settings, policy, launcher, log, secrets, last_kill }, shape))
    }

    /// Changes a function, and does what follows from that.
    fn change(&mut self, id: &FunctionId, apply: impl FnOnce(&mut Function)) {
        let Some(function) = self.functions.get_mut(id) else { return };
        apply(function);
        function.follow_ruling_revision();
        let steps = function.rollout.steps(&mut self.last_serial);
        if function.record.is_none() && !function.rollout.has_workers() {
            function.log.close();
            self.functions.remove(id);
            return self.board.lock().remove(id);
        }
        // First, so that a new worker may make calls at once, and a retired one gets no more.
        let mut state = function.rollout.state(id);
        state.callers = function.record.as_ref().and_then(|it| callers::in_force(id, &it.definition.spec));
        state.confidential =
            function.record.as_ref().is_some_and(|it| confidential::is_marked(&it.definition.spec));
        state.policy = function.policy.clone();
        function.guests.describe(&mut state);
        self.board.lock().publish(state);
        let wanted = function.rollout.wanted_replicas() + function.scaler.spares() as usize;
        let extra = function.rollout.replicas().next().is_some() && wanted > 1;
        for step in steps {
            match step {
                Step::Start { serial, plan, delay } => {
                    self.workers
                        .insert(serial, Worker::spawn(self.commons.clone(), plan, serial, delay, extra));
                }
                Step::Retire { serial } => {
                    self.workers.get(&serial).into_iter().for_each(CancellationToken::cancel)
                }
            }
        }
        self.schedule_review(id);
    }
}

fn read_settings(definition: &Definition, levels: Levels) -> Result<Settings, String> {
    callers::read(&definition.id, &definition.spec).map_err(|mistake| mistake.to_string())?;
    let settings = Settings::read(&definition.spec)
        .map_err(|mistakes| mistakes.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))?;
    definition.place(levels)?;
    headroom::admit(settings.min_replicas())
        .map_err(|cause| format!("label {MIN_REPLICAS_LABEL}: {cause}"))?;
    Ok(settings)
}

fn not_stored(error: StoreError) -> ProviderError {
    ProviderError::Internal(format!("nothing was changed, because the database cannot be written: {error}"))
}

fn not_read(error: StoreError) -> ProviderError {
    ProviderError::Internal(format!("the database cannot be read: {error}"))
}

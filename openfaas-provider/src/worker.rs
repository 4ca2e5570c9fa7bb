//! The life of one worker: started, given credentials, kept renewed, and ended.

mod guest;
mod memory;
mod pulse;

use std::cell::Cell;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::control::{FromHandler, Start, ToHandler};
use qfaas_api::credentials::{Credentials, Identity, TicketGrant};
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_api::policy::Policy;
use qfaas_api::protocol::Unreadable;
use qfaas_api::provider::Replica;
use qfaas_api::settings::{START_TIMEOUT_LABEL, Settings};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::guest::{Candidate, Standing};
use self::memory::{LastKill, MemoryWatch};
use self::pulse::Pulse;
use crate::backend::{Instance, Launcher, Probe, Process, Site, Turn};
use crate::control::Control;
use crate::headroom;
use crate::issuer::{Issuer, until_renewal};
use crate::logs::Log;
use crate::secret_files::SecretsFolder;

/// For a handler that has no calls to finish.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);
/// For what a dead handler left in its socket and pipe. A process that left its session may hold them open.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// What all workers share.
pub struct Commons {
    pub issuer: Issuer,
    pub link: LinkSettings,
    pub gateway: watch::Receiver<Option<SocketAddr>>,
    /// A worker has few events in its life, so the number of workers bounds the queue.
    pub events: UnboundedSender<Event>,
    /// Kills every worker.
    pub hurry: CancellationToken,
}

/// What the workers of one revision share.
pub struct Plan {
    pub id: FunctionId,
    pub revision: u64,
    pub settings: Settings,
    pub policy: Policy,
    pub launcher: Box<dyn Launcher>,
    pub log: Arc<Log>,
    pub secrets: Rc<SecretsFolder>,
    pub last_kill: LastKill,
}

impl Plan {
    /// An image's variables may set limits that the deployment leaves out.
    pub fn settings_in_force(&self) -> &Settings {
        self.launcher.settings().unwrap_or(&self.settings)
    }
}

pub struct Event {
    pub id: FunctionId,
    pub serial: u64,
    pub change: Change,
}

pub enum Change {
    Started(Probe),
    /// It has become ready, or has a new ticket.
    Serving(Replica),
    /// A confidential one can be attested.
    Listening(Candidate),
    /// It runs, but may take no calls, for this reason.
    Blocked(String),
    Down,
    /// It drains, for this fault or because it was told to.
    Leaving(Option<String>),
    /// Always the last event. No process of the worker is left.
    Exited {
        reason: String,
        last_lines: String,
    },
}

pub struct Worker {
    commons: Rc<Commons>,
    plan: Rc<Plan>,
    serial: u64,
    retire: CancellationToken,
    address: Cell<Option<SocketAddr>>,
    /// It has been ready, and says that it no longer is.
    is_withdrawn: Cell<bool>,
}

enum Ending {
    /// The handler exits by itself, and may have said why.
    Leaves(Option<String>),
    MustBeKilled(String),
}

impl Worker {
    /// Starts a worker after `delay`; an `extra` one only if the machine has room. Cancelling the token
    /// drains it.
    pub fn spawn(
        commons: Rc<Commons>,
        plan: Rc<Plan>,
        serial: u64,
        delay: Duration,
        extra: bool,
    ) -> CancellationToken {
        let retire = CancellationToken::new();
        let (address, is_withdrawn) = Default::default();
        let worker = Self { commons, plan, serial, retire: retire.clone(), address, is_withdrawn };
        tokio::task::spawn_local(async move {
            let reason = match worker.retire.run_until_cancelled(worker.launch(delay, extra)).await {
                Some(Ok(instance)) => worker.supervise(instance).await,
                Some(Err(reason)) => reason,
                None => "it was not needed".to_owned(),
            };
            worker.report(Change::Exited { reason, last_lines: worker.plan.log.excerpt(serial) });
        });
        retire
    }

    async fn launch(&self, delay: Duration, extra: bool) -> Result<Instance, String> {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        if extra {
            headroom::check()?;
        }
        self.plan.secrets.check()?;
        self.plan.launcher.launch(self.serial).await
    }

    /// Returns why the worker ended.
    async fn supervise(&self, Instance { process, control, output, site, turn }: Instance) -> String {
        let (log, serial) = (self.plan.log.clone(), self.serial);
        let logging =
            AbortOnDropHandle::new(tokio::task::spawn_local(async move { log.follow(serial, output).await }));
        self.report(Change::Started(process.probe()));
        // Outlives the process, which would take a closed socket for the provider's death.
        let mut control = Control::new(control);
        let memory = MemoryWatch::new(&self.plan, serial, &*process);
        let ending = tokio::select! {
            biased;
            () = self.commons.hurry.cancelled() => Ending::MustBeKilled("it was killed".to_owned()),
            ending = self.converse(&mut control, site, turn) => ending.unwrap_or_else(Ending::MustBeKilled),
            () = async { process.exited().await; sleep(LAST_WORDS).await } => Ending::Leaves(None),
            reason = self.drain_when_retired(&*process) => Ending::MustBeKilled(reason),
            never = memory.follow() => match never {},
        };
        self.report(Change::Down);
        let reason = match ending {
            Ending::MustBeKilled(reason) => Some(reason),
            Ending::Leaves(reason) => {
                self.commons.hurry.run_until_cancelled(timeout(EXIT_TIMEOUT, process.exited())).await;
                reason
            }
        };
        process.kill();
        let status = timeout(EXIT_TIMEOUT, process.exited()).await;
        let _ = timeout(LAST_WORDS, logging).await;
        memory
            .verdict()
            .or(reason)
            .unwrap_or_else(|| format!("the handler {}", status.as_deref().unwrap_or("could not be killed")))
    }

    /// Talks to the handler until it leaves. An error is the reason to kill it.
    async fn converse(&self, control: &mut Control, site: Site, turn: Turn) -> Result<Ending, String> {
        if let Some(secrets) = self.plan.secrets.withheld() {
            return self.converse_with_guest(control, site, turn, secrets).await;
        }
        let Commons { issuer, link, gateway, .. } = &*self.commons;
        let (credentials, mut ticket) = self.issue()?;
        let mut renewal = pin!(until_renewal(issuer.lifetime));
        let Site { listen, runtime_dir, passage, .. } = site;
        let way_to = |gateway| passage.as_ref().map_or(Ok(gateway), |passage| (passage.to_gateway)(gateway));
        let mut gateway = gateway.clone();
        let first_gateway = *gateway.borrow_and_update();
        let first_gateway = first_gateway.map(way_to).transpose()?;
        // A handler that cannot be written to has gone, and reading from it tells why.
        let _ = control
            .send(&ToHandler::Start(Start {
                credentials,
                link: *link,
                listen,
                gateway: first_gateway,
                runtime_dir,
            }))
            .await;

        let mut deadline = Instant::now() + self.plan.settings.start_timeout;
        // The gateway may use this only once the handler holds its key.
        let mut next_ticket = None;
        let mut turn = Some(turn);
        let mut pulse = Pulse::new(self.plan.settings.probes.as_ref());
        loop {
            let starting = self.address.get().is_none();
            tokio::select! {
                biased;
                message = control.receive() => {
                    match message {
                        None => return Ok(Ending::Leaves(None)),
                        Some(Ok(FromHandler::Failed { reason })) => return Ok(Ending::Leaves(Some(reason))),
                        Some(Ok(FromHandler::Ready { address })) => {
                            self.admit(passage.as_ref().map_or(address, |passage| passage.address));
                        }
                        Some(Ok(FromHandler::Unready)) => self.withdraw(Change::Down),
                        Some(Ok(FromHandler::Stopping { fault })) => self.let_go(fault),
                        Some(Ok(FromHandler::Pong)) => {
                            pulse.answered();
                            continue;
                        }
                        Some(Ok(FromHandler::Renewed)) => ticket = next_ticket.take().unwrap_or(ticket),
                        Some(Ok(FromHandler::Listening { .. })) => {}
                        Some(Ok(FromHandler::Unknown)) => continue,
                        Some(Err(error)) => return Err(misunderstood(&error)),
                    }
                    if let Some(address) = self.address.get() {
                        drop(turn.take());
                        deadline = Instant::now() + RENEWAL_TIMEOUT;
                        self.report(Change::Serving(self.replica(address, Some(ticket.clone()))));
                    }
                }
                () = &mut renewal, if next_ticket.is_none() => {
                    let (credentials, ticket) = self.issue()?;
                    renewal.set(until_renewal(issuer.lifetime));
                    next_ticket = Some(ticket);
                    let _ = control.send(&ToHandler::Renew(credentials)).await;
                    if !starting {
                        deadline = Instant::now() + RENEWAL_TIMEOUT;
                    }
                }
                Ok(()) = gateway.changed() => {
                    let Some(address) = *gateway.borrow_and_update() else { continue };
                    let _ = control.send(&ToHandler::Gateway { address: way_to(address)? }).await;
                }
                due = pulse.due(), if !starting && !self.retire.is_cancelled() => {
                    due?;
                    let _ = control.send(&ToHandler::Ping).await;
                }
                () = sleep_until(deadline), if starting || next_ticket.is_some() => {
                    return Err(if starting { never_ready(&self.plan.settings) } else { never_renewed() });
                }
            }
        }
    }

    /// Resolves only if the worker outstays its grace.
    async fn drain_when_retired(&self, process: &dyn Process) -> String {
        self.retire.cancelled().await;
        process.terminate();
        if self.address.get().is_none() {
            sleep(EXIT_TIMEOUT).await;
            return "it was not needed".to_owned();
        }
        let grace = self.plan.settings_in_force().drain_grace();
        sleep(grace).await;
        let reason = format!("it did not drain within {grace:?}, a time that follows from its exec_timeout");
        tracing::warn!("a worker of function {} is killed: {reason}", self.plan.id);
        reason
    }

    fn issue(&self) -> Result<(Credentials, TicketGrant), String> {
        let identity = Identity::Function { id: self.plan.id.clone(), revision: self.plan.revision };
        self.commons
            .issuer
            .for_worker(&identity)
            .map_err(|error| format!("cannot issue its certificate: {error}"))
    }

    fn replica(&self, address: SocketAddr, ticket: Option<TicketGrant>) -> Replica {
        let Settings { max_inflight, exec_timeout, .. } = *self.plan.settings_in_force();
        let (serial, revision) = (self.serial, self.plan.revision);
        Replica { serial, revision, address, ticket, max_inflight, exec_timeout, plain: false }
    }

    fn admit(&self, address: SocketAddr) {
        self.address.set(Some(address));
        self.is_withdrawn.set(false);
    }

    fn withdraw(&self, change: Change) {
        self.is_withdrawn.set(true);
        self.report(change);
    }

    /// It may have been told to stop by somebody else, and then needs a replacement and a limit on its drain.
    fn let_go(&self, fault: Option<String>) {
        self.withdraw(Change::Leaving(fault));
        self.retire.cancel();
    }

    fn report(&self, change: Change) {
        if self.is_withdrawn.get() && matches!(change, Change::Serving(_)) {
            return;
        }
        // The supervisor outlives its workers.
        let _ = self.commons.events.send(Event { id: self.plan.id.clone(), serial: self.serial, change });
    }
}

fn misunderstood(error: &Unreadable) -> String {
    format!("the handler is not understood: {error}")
}

fn never_ready(Settings { start_timeout, probes, .. }: &Settings) -> String {
    let task = if probes.is_some() { "listen and pass its readiness probe" } else { "listen" };
    format!(
        "the function did not {task} within {start_timeout:?}: the label {START_TIMEOUT_LABEL} gives it more \
         time, and a command in mode http must listen on the port in $PORT, or an image's own server on 8080"
    )
}

fn never_renewed() -> String {
    format!("the handler hangs: it did not take its new certificate within {RENEWAL_TIMEOUT:?}")
}

//! Decides which workers one function needs, and which of them take calls. It does no I/O.

mod probation;
mod revision;
mod spares;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use qfaas_api::function::FunctionId;
use qfaas_api::openfaas::Condition;
use qfaas_api::policy::Policy;
use qfaas_api::provider::{FunctionState, Replica};

use self::revision::{Revision, Worker};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A worker that served this long has left the failures before it behind.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// Callers wait out a shorter delay. For a longer one they get the problem.
const NOTICEABLE_DELAY: Duration = Duration::from_secs(1);

/// How many workers a revision has.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub replicas: usize,
    /// It has one worker at most.
    pub single: bool,
    /// Its worker cannot run beside another that is exclusive.
    pub exclusive: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<P> {
    Start {
        serial: u64,
        plan: P,
        delay: Duration,
    },
    /// Carry this out only after publishing the state, in which the worker takes no calls.
    Retire {
        serial: u64,
    },
}

/// `P` is whatever the caller needs to start a worker of a revision.
pub struct Rollout<P> {
    /// The latest revision. `Err` says why it cannot run, and `None` is a deleted function.
    wanted: Option<Result<Revision<P>, String>>,
    /// The revision that serves until the wanted one is ready.
    previous: Option<Revision<P>>,
    /// The one that the wanted revision has just taken over from. It has no workers.
    standby: Option<Revision<P>>,
    workers: BTreeMap<u64, Worker>,
    /// The workers to keep ready beyond the replicas.
    spares: usize,
}

impl<P: Clone> Rollout<P> {
    pub fn new() -> Self {
        Self { wanted: None, previous: None, standby: None, workers: BTreeMap::new(), spares: 0 }
    }

    pub fn deploy(&mut self, number: u64, plan: P, shape: Shape) {
        self.want(Ok(Revision {
            number,
            plan,
            shape,
            vacancies: Vec::new(),
            problem: None,
            forgiven: false,
            has_served: false,
            has_been_stable: false,
            on_probation: false,
        }));
        self.previous.take_if(|previous| previous.shape.exclusive && shape.exclusive);
    }

    /// Applies to the revision that serves too, should the latest not start.
    pub fn scale(&mut self, replicas: usize) {
        let failed_update =
            self.has_fallen_back().then(|| self.revisions().last().map(|it| it.number)).flatten();
        for revision in self.wanted.iter_mut().flatten().chain(&mut self.previous) {
            let is_waking = revision.shape.replicas == 0 && replicas > 0;
            revision.resize(replicas);
            let ready = self.workers.values().filter(|worker| worker.serves(revision.number)).count();
            if ready >= replicas || is_waking {
                // A sleep mends nothing, but the call that ends it should wait for a new try.
                let is_mended = ready > 0 || revision.has_served || is_waking;
                let is_failed_update = failed_update == Some(revision.number) && ready == 0;
                revision.problem.take_if(|_| is_mended && !is_failed_update && !revision.on_probation);
                revision.vacancies.clear();
            }
        }
    }

    /// What kept workers from starting is mended, so their replacements need not wait.
    pub fn forgive(&mut self) {
        for revision in self.wanted.iter_mut().flatten().chain(&mut self.previous) {
            revision.forgiven = revision.problem.take().is_some();
            revision.vacancies.clear();
        }
    }

    /// The latest revision can never run. One that serves goes on serving.
    pub fn refuse(&mut self, problem: String) {
        self.want(Err(problem));
    }

    /// Ends every worker, and leaves callers with this reason.
    pub fn halt(&mut self, reason: &str) {
        (self.previous, self.standby) = (None, None);
        self.wanted = self.wanted.take().map(|_| Err(reason.to_owned()));
    }

    pub fn delete(&mut self) {
        (self.wanted, self.previous, self.standby) = (None, None, None);
    }

    fn want(&mut self, revision: Result<Revision<P>, String>) {
        if let Some(Ok(replaced)) = self.wanted.replace(revision)
            && self.previous.is_none()
            && (self.ready(&replaced).next().is_some() || replaced.has_served && replaced.problem.is_none())
        {
            self.previous = Some(replaced);
        }
        self.previous = self.previous.take().or(self.standby.take());
        // An update wakes a function, and with it the revision to fall back on.
        if let Some(previous) = &mut self.previous {
            previous.shape.replicas = previous.shape.replicas.max(1);
        }
    }

    /// A worker has become ready, or has a new ticket.
    pub fn serving(&mut self, replica: Replica, now: Instant) {
        let Some(worker) = self.workers.get_mut(&replica.serial) else { return };
        worker.ready_since.get_or_insert(now);
        let number = worker.revision;
        worker.replica = Some(replica);
        self.revision_mut(number).into_iter().for_each(|revision| revision.has_served = true);
        if self.revisions().any(|revision| revision.number == number && self.is_complete(revision))
            && let Some(revision) = self.revision_mut(number).filter(|revision| !revision.on_probation)
        {
            revision.problem = None;
        }
    }

    /// A worker is about to exit.
    pub fn down(&mut self, serial: u64) {
        if let Some(worker) = self.workers.get_mut(&serial) {
            worker.replica = None;
        }
    }

    /// A worker runs on, but takes no calls until it is `serving` again.
    pub fn blocked(&mut self, serial: u64, problem: String) {
        self.down(serial);
        let number = self.workers.get(&serial).filter(|worker| !worker.retired).map(|it| it.revision);
        if let Some(revision) = number.and_then(|number| self.revision_mut(number)) {
            revision.problem = Some(problem);
        }
    }

    /// Returns how long its replacement will wait, if it gets one.
    pub fn exited(&mut self, serial: u64, problem: String, now: Instant) -> Option<Duration> {
        let worker = self.workers.remove(&serial).filter(|worker| !worker.retired)?;
        let revision = self.revision_mut(worker.revision)?;
        let was_stable = worker.ready_since.is_some_and(|since| now.duration_since(since) >= STABLE_AFTER);
        let failures = if was_stable { 1 } else { worker.earlier_failures.saturating_add(1) };
        revision.vacancies.push(failures);
        let delay = back_off(failures);
        if worker.ready_since.is_none() || delay >= NOTICEABLE_DELAY {
            revision.problem = Some(problem.clone());
        }
        if !was_stable {
            self.stumbled(worker.revision, &problem);
        }
        Some(delay)
    }

    /// A worker drains, and its replacement need not wait for it. Only with a `fault` does that count as a
    /// failure. Returns whether it is news.
    pub fn leaving(&mut self, serial: u64, fault: Option<String>, now: Instant) -> bool {
        let Some(worker) = self.workers.get(&serial).cloned() else { return false };
        fault.and_then(|fault| self.exited(serial, fault, now));
        self.workers.insert(serial, Worker { retired: true, replica: None, lingering_since: None, ..worker });
        !worker.retired
    }

    /// What to do after any change. `serials` holds the last serial that was given out.
    pub fn steps(&mut self, serials: &mut u64) -> Vec<Step<P>> {
        if let (Some(Ok(wanted)), Some(previous)) = (&self.wanted, &self.previous)
            && wanted.shape.replicas > 0
            && !wanted.on_probation
            && (self.is_complete(wanted) || self.ready(wanted).count() > self.ready(previous).count())
        {
            self.standby = self.previous.take().filter(|_| !wanted.has_been_stable);
        }
        let kept: Vec<_> = self.revisions().map(|revision| revision.number).collect();
        let mut steps = Vec::new();
        for (&serial, worker) in &mut self.workers {
            if !worker.retired && !kept.contains(&worker.revision) {
                worker.retired = true;
                steps.push(Step::Retire { serial });
            }
        }
        for revision in self.wanted.iter_mut().flatten().chain(&mut self.previous) {
            revision.staff(&mut self.workers, self.spares, serials, &mut steps);
        }
        steps
    }

    pub fn state(&self, id: &FunctionId) -> FunctionState {
        let mut live_revisions: Vec<_> = self.workers.values().map(|worker| worker.revision).collect();
        live_revisions.sort_unstable();
        live_revisions.dedup();
        let problem = match &self.previous {
            Some(previous) => previous.problem.as_deref(),
            // At zero, a call is to wake it.
            None => self.problem().filter(|_| self.revisions().all(|revision| revision.shape.replicas > 0)),
        };
        FunctionState {
            id: id.clone(),
            replicas: self.replicas().cloned().collect(),
            spares: self.spares().cloned().collect(),
            replicas_wanted: self.wanted_replicas().try_into().unwrap_or(u32::MAX),
            live_revisions,
            problem: problem.map(str::to_owned),
            deleted: self.wanted.is_none(),
            callers: None,
            confidential: false,
            guests: Vec::new(),
            policy: Policy::default(),
        }
    }

    /// The workers that take calls. They are all of one revision.
    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.revisions().take(1).flat_map(|revision| self.ready(revision).take(revision.shape.replicas))
    }

    pub fn wanted_replicas(&self) -> usize {
        self.revisions().last().map_or(0, |revision| revision.shape.replicas)
    }

    pub fn is_ready(&self, serial: u64) -> bool {
        self.workers.get(&serial).is_some_and(|worker| worker.replica.is_some())
    }

    pub fn is_single(&self) -> bool {
        self.revisions().last().is_some_and(|revision| revision.shape.single)
    }

    /// That of the revision whose labels apply: the latest, unless it has failed and an earlier one serves.
    pub fn ruling_plan(&self) -> Option<&P> {
        let ruling = if self.has_fallen_back() { self.previous.as_ref() } else { self.revisions().last() };
        ruling.map(|revision| &revision.plan)
    }

    fn has_fallen_back(&self) -> bool {
        self.previous.is_some() && self.problem().is_some()
    }

    pub fn condition(&self) -> Condition {
        match (self.problem(), &self.previous) {
            (Some(_), Some(_)) => Condition::UpdateFailed,
            (Some(_), None) => Condition::Failing,
            _ if self.wanted_replicas() == 0 => Condition::Idle,
            (None, Some(_)) => Condition::Updating,
            (None, None) if self.is_settled() => Condition::Ready,
            (None, None) => Condition::Starting,
        }
    }

    /// Why the latest revision does not run, even if an earlier one does.
    pub fn problem(&self) -> Option<&str> {
        match self.wanted.as_ref()? {
            Ok(revision) => revision.problem.as_deref(),
            Err(problem) => Some(problem),
        }
    }

    /// The latest revision is ready, or has failed.
    pub fn is_settled(&self) -> bool {
        self.wanted.iter().flatten().all(|wanted| wanted.problem.is_some() || self.is_complete(wanted))
    }

    pub fn has_workers(&self) -> bool {
        !self.workers.is_empty()
    }

    /// The older comes first.
    fn revisions(&self) -> impl Iterator<Item = &Revision<P>> {
        self.previous.iter().chain(self.wanted.iter().flatten())
    }

    fn revision_mut(&mut self, number: u64) -> Option<&mut Revision<P>> {
        self.previous
            .iter_mut()
            .chain(self.wanted.iter_mut().flatten())
            .find(|revision| revision.number == number)
    }

    fn ready<'a>(&'a self, revision: &Revision<P>) -> impl Iterator<Item = &'a Replica> + use<'a, P> {
        let number = revision.number;
        self.workers.values().filter(move |worker| worker.serves(number)).flat_map(|worker| &worker.replica)
    }

    fn is_complete(&self, revision: &Revision<P>) -> bool {
        self.ready(revision).count() >= revision.shape.replicas
    }
}

/// The first restart is at once: most crashes are one of a kind.
fn back_off(failures: u32) -> Duration {
    match failures.checked_sub(2) {
        None => Duration::ZERO,
        Some(doublings) => FIRST_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_DELAY),
    }
}

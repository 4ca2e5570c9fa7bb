//! One revision of a function, and bringing its workers to their wanted number.

use std::collections::BTreeMap;
use std::time::Instant;

use qfaas_api::provider::Replica;

use super::{Shape, Step, back_off};

/// Of one revision. The rest follow as these become ready, so that no count is too large to ask for.
pub const MOST_STARTING: usize = 16;

pub struct Revision<P> {
    pub number: u64,
    pub plan: P,
    pub shape: Shape,
    /// For each worker that has failed and is not yet replaced, how many failed in a row.
    pub vacancies: Vec<u32>,
    pub problem: Option<String>,
    /// The next steps replace its workers that wait out a delay.
    pub forgiven: bool,
    /// So it is one to fall back on, even at zero replicas.
    pub has_served: bool,
    pub has_been_stable: bool,
    /// It died as soon as it had taken over, and takes over again only once it is stable.
    pub on_probation: bool,
}

#[derive(Clone)]
pub struct Worker {
    pub revision: u64,
    pub exclusive: bool,
    pub earlier_failures: u32,
    pub replica: Option<Replica>,
    pub ready_since: Option<Instant>,
    /// The autoscaler has taken it out of rotation, and it may still have calls.
    pub lingering_since: Option<Instant>,
    pub retired: bool,
}

impl<P: Clone> Revision<P> {
    pub fn resize(&mut self, replicas: usize) {
        self.shape.replicas = if self.shape.single { replicas.min(1) } else { replicas };
    }

    pub fn staff(
        &mut self,
        workers: &mut BTreeMap<u64, Worker>,
        spares: usize,
        serials: &mut u64,
        steps: &mut Vec<Step<P>>,
    ) {
        let Shape { replicas, exclusive, .. } = self.shape;
        let is_blocked = exclusive && workers.values().any(|worker| worker.exclusive);
        let mut own: Vec<_> = workers
            .iter_mut()
            .filter(|(_, worker)| worker.revision == self.number && !worker.retired)
            .collect();
        // The oldest ready ones stay: the gateway prefers them, so their connections are warm.
        own.sort_by_key(|(_, worker)| worker.replica.is_none());
        let forgiven = std::mem::take(&mut self.forgiven);
        let ready = own.partition_point(|(_, worker)| worker.replica.is_some());
        let kept = if forgiven { ready } else { own.len() };
        own.iter_mut().take(replicas).for_each(|(_, worker)| worker.lingering_since = None);
        let with_spares = replicas.saturating_add(spares);
        let is_done =
            |(_, worker): &mut (_, &mut Worker)| worker.lingering_since.is_none() || worker.replica.is_none();
        for (&serial, worker) in own.extract_if(kept.min(with_spares).., is_done) {
            (worker.retired, worker.lingering_since) = (true, None);
            steps.push(Step::Retire { serial });
        }
        let starting = own.iter().filter(|(_, worker)| worker.ready_since.is_none()).count();
        let room = if is_blocked { 0 } else { MOST_STARTING.saturating_sub(starting) };
        // Spares wait their turn, so that they slow no start that a call is waiting for.
        let wanted = if ready >= replicas { with_spares } else { replicas };
        for _ in 0..wanted.saturating_sub(own.len()).min(room) {
            let earlier_failures = self.vacancies.pop().unwrap_or_default();
            *serials += 1;
            let worker = Worker {
                revision: self.number,
                exclusive,
                earlier_failures,
                replica: None,
                ready_since: None,
                lingering_since: None,
                retired: false,
            };
            workers.insert(*serials, worker);
            steps.push(Step::Start {
                serial: *serials,
                plan: self.plan.clone(),
                delay: back_off(earlier_failures),
            });
        }
    }
}

impl Worker {
    pub fn serves(&self, revision: u64) -> bool {
        self.revision == revision && !self.retired && self.replica.is_some()
    }
}

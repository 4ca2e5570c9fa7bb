//! Autoscaling: gateways report loads, each function's scaler decides, and its rollout follows. Nothing
//! of it is stored, since the loads tell the count again within seconds of a restart.

use std::num::NonZeroUsize;
use std::time::Instant;

use qfaas_api::function::FunctionId;
use qfaas_api::scaling::{Report, TICK};

use super::{Function, Supervisor};
use crate::usage::Accounts;

impl Supervisor {
    pub fn report(&mut self, Report { gateway, loads }: Report) {
        let now = Instant::now();
        for (id, load) in loads {
            if let Some(function) = self.functions.get_mut(&id) {
                function.scaler.report(gateway, load, now);
                self.rescale(&id, now);
            }
        }
    }

    /// To be read on another thread.
    pub fn accounts(&self) -> Vec<(FunctionId, Accounts)> {
        self.functions.iter().map(|(id, function)| (id.clone(), function.accounts.clone())).collect()
    }

    /// Does what the passing of time asks for.
    pub(super) fn review(&mut self) {
        let now = Instant::now();
        self.next_review = None;
        let is_watched = |(_, function): &(_, &Function)| function.next_review(now).is_some();
        for id in self.functions.iter().filter(is_watched).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            if let Some(function) = self.functions.get_mut(&id).filter(|it| it.scaler.needs_cpu()) {
                let millicores = function.accounts.millicores(now);
                function.scaler.used_cpu(millicores);
            }
            self.rescale(&id, now);
        }
    }

    /// Reviews are a tick apart at least, however many functions have a time of their own.
    pub(super) fn schedule_review(&mut self, id: &FunctionId) {
        let now = Instant::now();
        let due = self.functions.get(id).and_then(|function| function.next_review(now));
        self.next_review = self.next_review.into_iter().chain(due.map(|due| due.max(now + TICK))).min();
    }

    fn rescale(&mut self, id: &FunctionId, now: Instant) {
        let Some(function) = self.functions.get_mut(id).filter(|it| it.record.is_some()) else { return };
        // A revision has to start, to show that it can.
        if !function.rollout.is_settled() || self.board.lock().has_work(id) {
            function.scaler.keep_awake(now);
        }
        let before = function.scaler.replicas();
        function.scaler.decide(now);
        let Function { scaler, rollout, log, .. } = function;
        let replicas = scaler.replicas();
        if replicas != before {
            let why = scaler.explain();
            tracing::info!("function {id} is scaled to {replicas}: {why}");
            log.remark(format!("The function is scaled to {replicas}: {why}"));
            rollout.scale_gently(replicas as usize, now);
        }
        let released = rollout.release(now, |serial| scaler.is_busy(serial));
        let is_proven = rollout.judge(now);
        if rollout.keep_spares(scaler.spares() as usize) || released || is_proven || replicas != before {
            self.change(id, |_| {});
        } else {
            self.schedule_review(id);
        }
    }
}

impl Function {
    /// For a revision that was just given to the rollout. `stored` is the count that was set by hand.
    pub(super) fn adopt_scaling(&mut self, max_inflight: Option<NonZeroUsize>, stored: Option<u32>) {
        let (scaling, now) = (self.policy.scaling, Instant::now());
        self.scaler.configure(scaling, max_inflight);
        self.scaler.set_floor(stored, now);
        self.scaler.decide(now);
        self.rollout.keep_spares(self.scaler.spares() as usize);
        // A new minimum alone leaves the revision that serves as it is.
        if stored.is_some() || self.scaler.replicas() != scaling.min {
            self.follow_scaler(now);
        }
    }

    /// The labels of an update that has failed must not limit or scale the revision that serves on.
    pub(super) fn follow_ruling_revision(&mut self) {
        let Some(plan) = self.rollout.ruling_plan().filter(|plan| plan.revision != self.ruled_by) else {
            return;
        };
        (self.policy, self.ruled_by) = (plan.policy.clone(), plan.revision);
        self.scaler.configure(plan.policy.scaling, plan.settings.max_inflight);
        self.follow_scaler(Instant::now());
    }

    /// After a change by hand or by a call.
    pub(super) fn follow_scaler(&mut self, now: Instant) {
        self.scaler.decide(now);
        self.rollout.scale(self.scaler.replicas() as usize);
        self.rollout.keep_spares(self.scaler.spares() as usize);
    }

    fn next_review(&self, now: Instant) -> Option<Instant> {
        self.record.as_ref()?;
        let has_a_wait = self.rollout.has_lingering() || self.rollout.is_proving_itself();
        if has_a_wait { Some(now + TICK) } else { self.scaler.next_decision(now) }
    }
}

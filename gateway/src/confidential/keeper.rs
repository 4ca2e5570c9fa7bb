//! Keeping one guest attested: at its start, before its record expires, and whenever the policy changes.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use qfaas_api::confidential::{Attestation, Outcome};
use qfaas_transport::{Attested, Proof, Provisional, random_key, socket};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout, timeout_at};

use super::guest::evidence_kind;
use super::guests::Verdict;
use super::judge::{Accepted, Fault, Judge, confinement_gap};
use super::{Attestor, Guest, REPORT_LIMIT};

/// The least time between two attestations of one guest. Failures lengthen it, up to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After this many undecided tries, calls stop going to a guest that has no live record or has gone.
const PATIENCE: u32 = 3;
const PROVIDER_LIMIT: Duration = Duration::from_secs(10);
const REPORT_AGAIN: Duration = Duration::from_secs(1);

pub(super) struct Keeper {
    attestor: Rc<Attestor>,
    judge: Rc<Judge>,
    guest: Arc<Guest>,
    /// What the record rests on.
    proof: RefCell<Option<Proof>>,
    expires: watch::Sender<Option<Instant>>,
    /// The version of the secrets that this gateway has handed over.
    provisioned: Cell<Option<u64>>,
    outcome: watch::Sender<Option<Outcome>>,
    /// Why the last try failed, if it did.
    trouble: RefCell<Option<String>>,
    /// A call got no answer from it, and no connection has been made since.
    is_missing: Cell<bool>,
}

impl Keeper {
    pub fn new(attestor: Rc<Attestor>, judge: Rc<Judge>, guest: Arc<Guest>) -> Self {
        let (proof, expires, provisioned, outcome, trouble, is_missing) = Default::default();
        Self { attestor, judge, guest, proof, expires, provisioned, outcome, trouble, is_missing }
    }

    pub async fn run(self) {
        tokio::select! {
            biased;
            () = self.guest.gone.cancelled() => self.guest.record.withdraw("it has exited"),
            never = self.follow_terms() => match never {},
            never = self.notice_expiry() => match never {},
            never = self.tell_provider() => match never {},
        }
    }

    /// A change drops whatever attestation is under way, so none ends under terms that no longer hold.
    async fn follow_terms(&self) -> Infallible {
        let (mut terms, Guest { id, record, .. }) = (self.judge.terms.subscribe(), &*self.guest);
        loop {
            let held = terms.borrow_and_update().clone();
            let changed = terms
                .wait_for(|now| now.differ_for(id, &held) || !record.is_live() && now.policy != held.policy);
            tokio::select! {
                biased;
                _ = changed => record.suspend(),
                never = self.keep_attested() => match never {},
            }
        }
    }

    async fn keep_attested(&self) -> Infallible {
        self.judge_last_proof().await;
        let (mut failures, mut due, mut failing_since) = (0, Instant::now(), Instant::now());
        loop {
            let mut pause = SHORTEST_PAUSE;
            match self.attest(failures == 0 && Instant::now() < due).await {
                Ok(None) => {}
                // Half of the time is left for trying again, and guests that started together drift apart.
                Ok(Some(left)) => {
                    (failures, due) = (0, Instant::now() + left.mul_f32(0.5 - fastrand::f32() / 10.0))
                }
                Err(fault) => {
                    failing_since = if failures == 0 { Instant::now() } else { failing_since };
                    failures += 1;
                    let left = self.expires.borrow().map(|end| end.saturating_duration_since(Instant::now()));
                    pause = if fault.is_final {
                        LONGEST_PAUSE
                    } else {
                        pause_after(failing_since.elapsed(), left)
                    };
                    self.fail(fault, failures);
                }
            }
            sleep(pause).await;
            if failures == 0 {
                let mut secrets = self.guest.secrets_version.subscribe();
                tokio::select! {
                    () = sleep_until(due.into()) => {}
                    () = self.guest.record.short_of_tickets() => {}
                    () = self.guest.doubted.notified() => self.is_missing.set(true),
                    _ = secrets.wait_for(|version| self.provisioned.get() != Some(*version)) => {}
                }
            }
        }
    }

    /// Under new terms, so that a guest can't keep its open calls by being slow to answer.
    async fn judge_last_proof(&self) {
        let Some(proof) = self.proof.borrow().clone() else { return };
        if let Err(fault @ Fault { is_final: true, .. }) = self.judge.hear(&self.guest, &proof).await {
            self.fail(fault, 0);
        }
    }

    /// Gives how long the record now lasts. One that is `early` is left out if it would bring nothing.
    async fn attest(&self, early: bool) -> Result<Option<Duration>, Fault> {
        let (started, version) = (Instant::now(), *self.guest.secrets_version.borrow());
        let lacks_secrets = self.provisioned.get() != Some(version);
        let Some(proved) = self.prove(early && !lacks_secrets).await.transpose() else { return Ok(None) };
        let outcome = proved.as_ref().map(|(_, shown)| shown.simulated);
        self.attestor
            .directory
            .guests
            .measure(&self.guest.id, |meters| meters.count(outcome, started.elapsed()));
        let (connection, mut shown) = proved?;

        // Before the secrets, so that a worker which has them is served while its provider is away.
        self.expires.send_replace(Some(connection.expires));
        self.guest.show(&shown);
        if self.publish(Verdict::Attested { simulated: shown.simulated }) {
            let kind = evidence_kind(shown.simulated);
            tracing::info!("{} is attested ({kind}), with measurement {}", self.guest, shown.measurement);
            if let Some(gap) = self.proof.borrow().as_ref().and_then(|proof| confinement_gap(&proof.claims)) {
                tracing::warn!("{} is unconfined, which the policy allows: {gap}", self.guest);
            }
        }
        if lacks_secrets {
            self.hand_over_secrets(&connection).await?;
            self.provisioned.set(Some(version));
        }
        let left = connection.expires.saturating_duration_since(Instant::now());
        shown.expires_at = format!("{:.0}", Timestamp::now().saturating_add(left).unwrap_or(Timestamp::MAX));
        self.outcome.send_replace(Some(Outcome::Attested(shown)));
        self.trouble.take();
        Ok(Some(left))
    }

    async fn prove(&self, for_tickets_only: bool) -> Result<Option<(Attested, Attestation)>, Fault> {
        let (Attestor { keyring, link, .. }, guest) = (&*self.attestor, &*self.guest);
        self.judge.policy_for(&guest.id)?;
        let connection =
            Provisional::open(socket::reachable(guest.told.address), &guest.record, keyring, *link).await?;
        self.is_missing.set(false);
        if for_tickets_only && !connection.brings_missing_tickets() {
            return Ok(None);
        }
        let challenged = connection.challenge(random_key().0, REPORT_LIMIT).await?;
        let Accepted { report_id, lifetime, shown } = self.judge.hear(guest, &challenged.proof).await?;
        let proof = challenged.proof.clone();
        let connection = challenged.accept(report_id, lifetime).await?;
        self.proof.replace(Some(proof));
        Ok(Some((connection, shown)))
    }

    async fn hand_over_secrets(&self, connection: &Attested) -> Result<(), Fault> {
        let asked = self.attestor.provider.provision(self.guest.id.clone(), self.guest.told.serial);
        let cause = match timeout(PROVIDER_LIMIT, asked).await {
            Ok(Ok(provision)) => return Ok(connection.provision(&provision).await?),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("{PROVIDER_LIMIT:?} passed"),
        };
        Err(Fault::undecided(format!("the provider did not give its secrets: {cause}")))
    }

    fn fail(&self, fault: Fault, failures: u32) {
        let Fault { cause, for_callers, is_final } = fault.clone();
        if self.trouble.replace(Some(cause.clone())).as_ref() != Some(&cause) {
            let outcome = if is_final { "is refused" } else { "could not be attested, and is tried again" };
            tracing::warn!("{} {outcome}: {cause}", self.guest);
        }
        let record = &self.guest.record;
        if is_final {
            record.revoke(&for_callers);
            self.proof.take();
        } else if (!record.is_live() || self.is_missing.get()) && failures >= PATIENCE {
            record.withdraw(&for_callers);
        } else {
            if self.provisioned.get().is_none() {
                self.outcome.send_replace(Some(Outcome::Undecided { cause }));
            }
            return;
        }
        self.give_up(fault);
    }

    fn give_up(&self, fault: Fault) {
        let cause = fault.cause.clone();
        // To the provider, a worker stays attested until it is refused. Then it is replaced.
        let overturns = fault.is_final || self.provisioned.get().is_some();
        let outcome = if overturns { Outcome::Refused { cause } } else { Outcome::Undecided { cause } };
        self.expires.send_replace(None);
        self.publish(Verdict::Failed(fault));
        self.outcome.send_replace(Some(outcome));
    }

    /// The record ends by itself. This only takes the guest out of the rotation, and says why.
    async fn notice_expiry(&self) -> Infallible {
        let mut expires = self.expires.subscribe();
        loop {
            let Some(due) = *expires.borrow_and_update() else {
                // It fails only without a sender, and `self` holds that.
                let _ = expires.changed().await;
                continue;
            };
            if timeout_at(due.into(), expires.changed()).await.is_ok() {
                continue;
            }
            let trouble =
                self.trouble.borrow().clone().unwrap_or_else(|| "no report came in time".to_owned());
            tracing::warn!("{} takes no calls, as its attestation has expired: {trouble}", self.guest);
            let for_callers = "its attestation has expired, and could not be renewed".to_owned();
            self.give_up(Fault { cause: format!("{for_callers}: {trouble}"), for_callers, is_final: false });
        }
    }

    /// Apart from the attestations, which go on while the provider is away.
    async fn tell_provider(&self) -> Infallible {
        let mut outcomes = self.outcome.subscribe();
        loop {
            let outcome = outcomes.borrow_and_update().clone();
            if let Some(outcome) = outcome {
                let told =
                    self.attestor.provider.attested(self.guest.id.clone(), self.guest.told.serial, outcome);
                if !matches!(timeout(PROVIDER_LIMIT, told).await, Ok(Ok(()))) {
                    sleep(REPORT_AGAIN).await;
                    continue;
                }
            }
            // It fails only without a sender, and `self` holds that.
            let _ = outcomes.changed().await;
        }
    }

    /// True if it is news.
    fn publish(&self, verdict: Verdict) -> bool {
        let directory = &self.attestor.directory;
        let is_news = directory.guests.judge(&self.guest, verdict);
        if is_news {
            directory.screen_again(&self.guest.id);
        }
        is_news
    }
}

/// The end of a short outage is noticed soon, and a record that has time `left` gets several more tries.
fn pause_after(failing_for: Duration, left: Option<Duration>) -> Duration {
    (failing_for.min(left.unwrap_or(Duration::MAX)) / 4).clamp(2 * SHORTEST_PAUSE, LONGEST_PAUSE)
}

//! Confidential workers between their start and their end: what gateways say of them, and their secrets.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use qfaas_api::confidential::{Attestation, MAX_PROVISION_BYTES, Outcome, Provision};
use qfaas_api::credentials::Secret;
use qfaas_api::function::FunctionId;
use qfaas_api::provider::{FunctionState, ProviderError};
use qfaas_api::secret::SecretId;

use super::{Supervisor, not_read};
use crate::worker::{Candidate, Standing};

const MAX_CAUSE_CHARS: usize = 4096;

/// Whose outcome it is.
#[derive(Default)]
pub struct Witness {
    /// `None` is the gateway in this process.
    pub gateway: Option<SocketAddr>,
    /// The word of any other gateway has left with it.
    pub present: Vec<SocketAddr>,
}

/// Those of one function, by serial.
#[derive(Default)]
pub struct Guests(BTreeMap<u64, Entry>);

struct Entry {
    candidate: Candidate,
    outcomes: Outcomes,
}

/// The last word of each gateway.
#[derive(Default)]
struct Outcomes(BTreeMap<Option<SocketAddr>, Outcome>);

impl Outcomes {
    fn add(&mut self, Witness { gateway, present }: Witness, outcome: Outcome) {
        self.0.retain(|other, _| *other == gateway || other.is_none_or(|it| present.contains(&it)));
        // A check that could not be made overturns nothing. The gateway's own record ends in time.
        if !matches!(outcome, Outcome::Undecided { .. })
            || matches!(self.0.get(&gateway), None | Some(Outcome::Undecided { .. }))
        {
            self.0.insert(gateway, outcome);
        }
    }

    fn attestations(&self) -> impl Iterator<Item = (Option<SocketAddr>, &Attestation)> {
        self.0.iter().filter_map(|(gateway, outcome)| match outcome {
            Outcome::Attested(attestation) => Some((*gateway, attestation)),
            _ => None,
        })
    }

    /// Each gateway guards its own calls, so one that refuses takes the worker from no other.
    fn standing(&self) -> Standing {
        if self.attestations().next().is_some() {
            return Standing::Attested(self.attestations().filter_map(|(gateway, _)| gateway).collect());
        }
        let mut standing = Standing::Undecided(None);
        for outcome in self.0.values() {
            match outcome {
                Outcome::Refused { cause } => return Standing::Refused(one_line(cause)),
                Outcome::Undecided { cause } => standing = Standing::Undecided(Some(one_line(cause))),
                Outcome::Attested(_) => {}
            }
        }
        standing
    }
}

/// A cause may quote a guest, and goes into logs.
fn one_line(cause: &str) -> String {
    cause.chars().take(MAX_CAUSE_CHARS).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// A guest keeps the highest version that it has seen, and may outlive its revision or this process.
fn advance(secrets_version: &mut u64) {
    let now = u64::try_from(jiff::Timestamp::now().as_microsecond()).unwrap_or_default();
    *secrets_version = now.max(*secrets_version + 1);
}

impl Guests {
    pub fn add(&mut self, mut candidate: Candidate) {
        advance(&mut candidate.guest.secrets_version);
        self.0.insert(candidate.guest.serial, Entry { candidate, outcomes: Outcomes::default() });
    }

    pub fn remove(&mut self, serial: u64) {
        self.0.remove(&serial);
    }

    pub fn contains(&self, serial: u64) -> bool {
        self.0.contains_key(&serial)
    }

    pub fn await_a_gateway(&self) -> bool {
        self.0.values().any(|entry| entry.outcomes.0.is_empty())
    }

    pub fn describe(&self, state: &mut FunctionState) {
        state.guests = self.0.values().map(|entry| entry.candidate.guest.clone()).collect();
        if state.confidential {
            // The ordinary workers of an earlier revision may still drain, but no longer speak for it.
            state.live_revisions.retain(|revision| state.guests.iter().any(|it| it.revision == *revision));
        }
        state.confidential |= state.replicas.iter().any(|replica| self.contains(replica.serial));
    }

    /// The latest outcome that speaks for the newest guest. A refusal is the function's problem instead.
    pub fn attestation(&self) -> Option<Attestation> {
        let latest = |entry: &Entry| {
            entry.outcomes.attestations().map(|(_, it)| it).max_by_key(|it| &it.verified_at).cloned()
        };
        self.0.values().rev().find_map(latest)
    }

    /// What holds up an attestation that is neither made nor refused.
    pub fn hindrance(&self) -> Option<String> {
        self.0.values().find_map(|entry| match entry.outcomes.standing() {
            Standing::Undecided(cause) => cause,
            _ => None,
        })
    }

    /// Tells whether any of them names the secret.
    fn outdate(&mut self, secret: &SecretId) -> bool {
        let candidates = self.0.values_mut().map(|entry| &mut entry.candidate);
        let holders = candidates.filter(|candidate| candidate.secrets.contains(secret));
        holders.map(|candidate| advance(&mut candidate.guest.secrets_version)).count() > 0
    }
}

impl Supervisor {
    pub fn provision(&mut self, id: &FunctionId, serial: u64) -> Result<Provision, ProviderError> {
        let Candidate { guest, secrets, .. } = &self.guest(id, serial)?.candidate;
        let (mut provision, secrets) =
            (Provision { version: guest.secrets_version, ..Provision::default() }, secrets.clone());
        for secret in secrets {
            // One that was deleted vanishes from a running worker.
            if let Some(value) = self.store.secret(&secret).map_err(not_read)? {
                provision.secrets.insert(secret.name().to_owned(), Secret(value));
            }
        }
        if serde_json::to_vec(&provision).map_or(0, |json| json.len()) > MAX_PROVISION_BYTES {
            return Err(ProviderError::Invalid(format!(
                "the secrets of function {id} pass {MAX_PROVISION_BYTES} bytes in base64: give it fewer"
            )));
        }
        Ok(provision)
    }

    pub fn attested(
        &mut self,
        id: &FunctionId,
        serial: u64,
        witness: Witness,
        outcome: Outcome,
    ) -> Result<(), ProviderError> {
        let Entry { candidate, outcomes } = self.guest(id, serial)?;
        outcomes.add(witness, outcome);
        let latest = outcomes.standing();
        candidate.standing.send_if_modified(|standing| std::mem::replace(standing, latest) != *standing);
        Ok(())
    }

    /// Has the gateways hand the secret over again.
    pub(super) fn outdate_guests(&mut self, secret: &SecretId) {
        let functions = self.functions.iter_mut();
        let outdated: Vec<_> =
            functions.filter_map(|(id, it)| it.guests.outdate(secret).then(|| id.clone())).collect();
        for id in outdated {
            self.change(&id, |_| {});
        }
    }

    fn guest(&mut self, id: &FunctionId, serial: u64) -> Result<&mut Entry, ProviderError> {
        let entry = self.functions.get_mut(id).and_then(|function| function.guests.0.get_mut(&serial));
        entry.ok_or_else(|| ProviderError::Invalid(format!("that worker of function {id} has exited")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gateway(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn hear(outcomes: &mut Outcomes, from: u16, present: &[u16], outcome: Outcome) -> Standing {
        let present = present.iter().copied().map(gateway).collect();
        outcomes.add(Witness { gateway: Some(gateway(from)), present }, outcome);
        outcomes.standing()
    }

    fn attested() -> Outcome {
        let [product, measurement, host_data, chip_id, verified_at, expires_at] = Default::default();
        let simulated = true;
        Outcome::Attested(Attestation {
            simulated,
            product,
            measurement,
            host_data,
            chip_id,
            verified_at,
            expires_at,
        })
    }

    #[test]
    fn one_gateway_that_accepts_is_enough_for_as_long_as_it_stays() {
        let outcomes = &mut Outcomes::default();
        let refused = || Outcome::Refused { cause: "another\nchip".into() };
        assert_eq!(hear(outcomes, 1, &[1, 2], attested()), Standing::Attested(vec![gateway(1)]));
        assert_eq!(hear(outcomes, 2, &[1, 2], refused()), Standing::Attested(vec![gateway(1)]));
        assert_eq!(hear(outcomes, 2, &[2], refused()), Standing::Refused("another chip".into()));
    }

    #[test]
    fn a_check_that_cannot_be_made_overturns_nothing() {
        let outcomes = &mut Outcomes::default();
        let undecided = || Outcome::Undecided { cause: "silent".into() };
        assert_eq!(hear(outcomes, 1, &[1], undecided()), Standing::Undecided(Some("silent".into())));
        hear(outcomes, 1, &[1], attested());
        assert_eq!(hear(outcomes, 1, &[1], undecided()), Standing::Attested(vec![gateway(1)]));
    }
}

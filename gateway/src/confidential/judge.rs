//! Whether what a guest has shown is enough.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use qfaas_api::confidential::{Attestation, ClaimedState, Claims};
use qfaas_api::function::FunctionId;
use qfaas_api::guest::UNKNOWN_REVISION;
use qfaas_attestation::{Evidence, Expected, Failure, Policy, Refusal, Verifier};
use qfaas_transport::{AttestError, Proof};
use tokio::sync::watch;

use super::terms::Terms;
use super::{Guest, PolicyFile};
use crate::WebClient;

/// Why a guest is not attested.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub cause: String,
    /// The same without the policy's values, which are for operators.
    pub for_callers: String,
    /// Another try under the same policy would do no better.
    pub is_final: bool,
}

impl Fault {
    pub fn refused(cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { for_callers: cause.clone(), cause, is_final: true }
    }

    pub fn undecided(cause: impl Into<String>) -> Self {
        Self { is_final: false, ..Self::refused(cause) }
    }
}

impl From<AttestError> for Fault {
    fn from(error: AttestError) -> Self {
        match error {
            AttestError::Refused(cause) => Self::refused(cause),
            // What follows the colon may quote a peer that has proved nothing.
            AttestError::Undecided(cause) => {
                let for_callers = cause.split(':').next().unwrap_or_default().to_owned();
                Self { cause, for_callers, is_final: false }
            }
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let verdict = if refusal.is_transient() { "awaits" } else { "fails" };
        let for_callers = format!("its report {verdict} the check of {}", refusal.checks());
        Self { cause: refusal.to_string(), for_callers, is_final: !refusal.is_transient() }
    }
}

pub(super) struct Accepted {
    pub report_id: [u8; 32],
    pub lifetime: Duration,
    pub shown: Attestation,
}

pub(super) struct Judge {
    pub verifier: Verifier,
    pub terms: watch::Sender<Terms>,
    lifetime: Duration,
}

impl Judge {
    pub fn new(file: Option<&PolicyFile>, lifetime: Duration) -> Self {
        let terms = Terms { policy: file.map(PolicyFile::policy), revocations: 0 };
        Self { verifier: Verifier::default(), terms: watch::Sender::new(terms), lifetime }
    }

    /// Spares the guest a report that nothing could accept.
    pub fn policy_for(&self, id: &FunctionId) -> Result<Arc<Policy>, Fault> {
        let policy = self.terms.borrow().policy.clone().ok_or_else(|| {
            Fault::refused("the gateway has no attestation policy: start it with --attestation-policy")
        })?;
        if policy.rules(id).is_none() {
            let cause =
                format!("the attestation policy has no rules for {id}: `qfaas attest draft` writes them");
            return Err(Fault::refused(cause));
        }
        Ok(policy)
    }

    pub async fn hear(&self, guest: &Guest, proof: &Proof) -> Result<Accepted, Fault> {
        let policy = self.policy_for(&guest.id)?;
        let evidence = serde_json::from_slice::<Evidence>(&proof.evidence)
            .map_err(|_| Fault::refused("its evidence is unreadable: use a qfaas-handler of this version"))?;
        let expected =
            Expected { report_data: proof.report_data, confined: proof.claims.unisolated.is_none() };
        let now = Timestamp::now();
        let appraised =
            self.verifier.appraise(&policy, &guest.id, &evidence, &expected, now, &WebClient).await;
        let mut failures = objections(&proof.claims, &guest.id, &guest.told);
        let attested = match appraised {
            Ok(attested) if failures.is_empty() => attested,
            Ok(_) => return Err(Refusal { failures }.into()),
            Err(mut refusal) => {
                let unconfined = refusal.failures.iter_mut().find(|failure| failure.check == "confined");
                if let Some((failure, gap)) = unconfined.zip(confinement_gap(&proof.claims)) {
                    failure.found = gap;
                }
                refusal.failures.append(&mut failures);
                return Err(refusal.into());
            }
        };
        let endorsed = Duration::try_from(attested.valid_until.duration_since(now)).unwrap_or_default();
        let (lifetime, report) = (self.lifetime.min(endorsed), &attested.report);
        let shown = Attestation {
            simulated: attested.simulated,
            product: attested.product.to_string(),
            measurement: hex::encode(report.measurement()),
            host_data: hex::encode(report.host_data()),
            chip_id: hex::encode(report.chip_id()),
            verified_at: format!("{now:.0}"),
            expires_at: String::new(),
        };
        Ok(Accepted { report_id: *report.report_id(), lifetime, shown })
    }
}

/// A real guest's log is hidden, so only the gateway can show this.
pub(super) fn confinement_gap(claims: &Claims) -> Option<String> {
    claims.unisolated.as_ref().map(|gap| format!("{gap:.300}").replace(char::is_control, " "))
}

/// The report shows that approved code made these claims. They must also be for this very function.
fn objections(claims: &Claims, id: &FunctionId, told: &qfaas_api::confidential::Guest) -> Vec<Failure> {
    let Claims { state, function, revision, configuration, unisolated: _ } = claims;
    let failures = [
        (*state != ClaimedState::Bound).then(|| Failure::new("state", "bound", "unbound")),
        (function != id).then(|| Failure::new("function", id, function)),
        (![told.revision, UNKNOWN_REVISION].contains(revision))
            .then(|| Failure::new("revision", told.revision, revision)),
        (*configuration != told.configuration).then(|| {
            Failure::new("configuration", &told.configuration, format!("{configuration:.64}").escape_debug())
                .remedy("deploy the fprocess, mode, upstream_url and static_path that the guest has")
        }),
    ];
    failures.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_claim_must_fit_what_was_deployed() {
        let id = FunctionId::parse("f.shop").unwrap();
        let (address, configuration) = (([127, 0, 0, 1], 1).into(), "abc".to_owned());
        let sound = Claims {
            state: ClaimedState::Bound,
            function: id.clone(),
            revision: 7,
            configuration: configuration.clone(),
            unisolated: None,
        };
        let told = qfaas_api::confidential::Guest {
            serial: 1,
            revision: 7,
            address,
            configuration,
            secrets_version: 0,
        };
        let failed = |change: fn(&mut Claims)| {
            let mut claims = sound.clone();
            change(&mut claims);
            objections(&claims, &id, &told).iter().map(|failure| failure.check).collect::<String>()
        };
        assert_eq!(failed(|_| ()), "");
        assert_eq!(failed(|claims| claims.revision = UNKNOWN_REVISION), "");
        assert_eq!(failed(|claims| claims.revision = 6), "revision");
        assert_eq!(failed(|claims| claims.state = ClaimedState::Unbound), "state");
        assert_eq!(failed(|claims| claims.function = FunctionId::parse("f.other").unwrap()), "function");
        assert_eq!(failed(|claims| claims.configuration.clear()), "configuration");
    }
}

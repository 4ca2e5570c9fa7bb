//! The one way from evidence to a verdict.

use std::sync::Arc;

use jiff::Timestamp;
use qfaas_api::function::FunctionId;

use crate::chain::Endorsement;
use crate::policy::{KeyService, Members};
use crate::store::{Finding, Store, Wanted};
use crate::{Evidence, Failure, Http, Policy, Product, Refusal, Report, Root, Rules, Signer, appraisal};

/// What the caller knows from outside the report.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    pub report_data: [u8; 64],
    /// The handler's claim that function code cannot get reports.
    pub confined: bool,
}

#[derive(Clone, Debug)]
pub struct Attested {
    pub report: Report,
    pub product: Product,
    pub simulated: bool,
    /// When a certificate or the revocation list runs out.
    pub valid_until: Timestamp,
}

impl Attested {
    pub fn label(&self) -> &'static str {
        if self.simulated { "simulated" } else { "sev-snp" }
    }
}

/// Remembers verified chains, revocations and pauses, none of which depends on the policy.
#[derive(Default)]
pub struct Verifier {
    pub(crate) store: Store,
}

/// One report and the rules for it.
struct Case<'a> {
    rules: &'a Rules,
    report: Report,
    offered: Option<&'a [u8]>,
    now: Timestamp,
}

impl<'a> Case<'a> {
    fn new(
        policy: &'a Policy,
        function: &FunctionId,
        evidence: &'a Evidence,
        now: Timestamp,
    ) -> Result<Self, Failure> {
        let rules = policy.rules(function).ok_or_else(|| {
            Failure::new("function", format!("rules for {function} in the attestation policy"), "none")
                .remedy("`qfaas attest draft` writes them")
        })?;
        let report = Report::parse(&evidence.report);
        let report =
            report.map_err(|cause| Failure::new("report", "an SEV-SNP report", format!("that {cause}")))?;
        Ok(Self { rules, report, offered: evidence.certificate.as_deref(), now })
    }
}

impl Verifier {
    /// Decides from what is in memory, with no I/O. So it refuses where the policy asks for Trustee.
    pub fn verify(
        &self,
        policy: &Policy,
        function: &FunctionId,
        evidence: &Evidence,
        expected: &Expected,
        now: Timestamp,
    ) -> Result<Attested, Refusal> {
        let case = Case::new(policy, function, evidence, now)?;
        let (attested, _) = self.decide(&case, Some(&expected.report_data), expected.confined)?;
        match case.rules.trustee {
            Some(_) => Err(Failure::new("trustee", "its token", "none, as it was not asked").into()),
            None => Ok(attested),
        }
    }

    /// Gets what is lacking, decides, and then asks Trustee if the policy names one. It may wait
    /// seconds for the network, so no call may wait for it.
    pub async fn appraise(
        &self,
        policy: &Policy,
        function: &FunctionId,
        evidence: &Evidence,
        expected: &Expected,
        now: Timestamp,
        http: &impl Http,
    ) -> Result<Attested, Refusal> {
        let case = Case::new(policy, function, evidence, now)?;
        self.hear(policy, case, Some(&expected.report_data), expected.confined, http).await
    }

    /// The same but for `report_data`: it says whether a saved report fits the policy, and nothing
    /// about who holds it now.
    pub async fn appraise_unbound(
        &self,
        policy: &Policy,
        function: &FunctionId,
        evidence: &Evidence,
        confined: bool,
        now: Timestamp,
        http: &impl Http,
    ) -> Result<Attested, Refusal> {
        self.hear(policy, Case::new(policy, function, evidence, now)?, None, confined, http).await
    }

    /// Reads new files, and renews the revocation lists that are due.
    pub async fn refresh(&self, policy: &Policy, now: Timestamp, http: &impl Http) {
        self.store.read(&policy.sources.places);
        let Some(service) = &policy.sources.key_service else { return };
        let genuine = policy.functions().filter(|(_, rules)| !rules.is_simulated());
        let mut lists = Vec::new();
        for group in genuine.flat_map(|(_, rules)| &rules.machines) {
            let signer = if matches!(group.members, Members::Chips(_)) { Signer::Vcek } else { Signer::Vlek };
            if !lists.contains(&(group.product, signer)) {
                lists.push((group.product, signer));
            }
        }
        for (product, signer) in lists {
            // It is logged, and the list at hand serves until it runs out.
            let _ = self.fetch_list(service, product, signer, now, http).await;
        }
    }

    /// Rises whenever another certificate is known to be revoked.
    pub fn revocation_generation(&self) -> u64 {
        self.store.revocations.lock().count()
    }

    async fn hear(
        &self,
        policy: &Policy,
        case: Case<'_>,
        report_data: Option<&[u8; 64]>,
        confined: bool,
        http: &impl Http,
    ) -> Result<Attested, Refusal> {
        let troubles = self.gather(policy, &case, http).await;
        let (attested, endorsement) = self.decide(&case, report_data, confined).map_err(|mut refusal| {
            for (check, trouble) in troubles {
                let mut failures = refusal.failures.iter_mut();
                if let Some(failure) = failures.find(|failure| failure.check.starts_with(check)) {
                    failure.remedy = Some(trouble);
                }
                // Hosts serve certificates from before a firmware update, and the right one may yet come.
                if check == "certificate" {
                    let is_of_certificate =
                        |it: &&mut Failure| it.check.starts_with(check) || it.check == "signature";
                    refusal.failures.iter_mut().filter(is_of_certificate).for_each(Failure::mark_transient);
                }
            }
            refusal
        })?;
        if let Some(trustee) = &case.rules.trustee {
            trustee.consult(&case.report, &endorsement, case.now, http).await?;
        }
        Ok(attested)
    }

    /// Says what could not be fetched, by the check that will fail for it.
    async fn gather(
        &self,
        policy: &Policy,
        case: &Case<'_>,
        http: &impl Http,
    ) -> Vec<(&'static str, String)> {
        let Case { rules, report, offered, now } = case;
        self.store.read(&policy.sources.places);
        let mut troubles = Vec::new();
        let Some(service) = policy.sources.key_service.as_ref().filter(|_| rules.root == Root::Amd) else {
            return troubles;
        };
        // Nothing in the report is proved yet, so only a listed chip may cause a request for its certificate.
        let listed =
            appraisal::hosts(rules, report, report.product(), None).first().map(|group| group.product);
        let has_certificate = || !self.store.lacks(report, *offered, rules.root, *now);
        if let Some(wanted) = Wanted::certificate(report, listed).filter(|_| !has_certificate()) {
            let outcome = self.store.fetch(service, &wanted, has_certificate, *now, http).await;
            troubles.extend(outcome.err().map(|cause| ("certificate", cause)));
        }
        // A VLEK's machines are not known by their chips.
        let product = listed.or(report.product().filter(|_| report.signer() == Some(Signer::Vlek)));
        if let Some((product, signer)) = product.zip(report.signer())
            && !self.has_current_list(product, *now)
        {
            let outcome = self.fetch_list(service, product, signer, *now, http).await;
            troubles.extend(outcome.err().map(|cause| ("revocation_list", cause)));
        }
        troubles
    }

    async fn fetch_list(
        &self,
        service: &KeyService,
        product: Product,
        signer: Signer,
        now: Timestamp,
        http: &impl Http,
    ) -> Result<(), String> {
        let is_met = || self.has_current_list(product, now);
        self.store.fetch(service, &Wanted::List { product, signer }, is_met, now, http).await
    }

    fn has_current_list(&self, product: Product, now: Timestamp) -> bool {
        self.store.revocations.lock().next_update(product).is_some_and(|due| now <= due)
    }

    fn decide(
        &self,
        case: &Case,
        report_data: Option<&[u8; 64]>,
        confined: bool,
    ) -> Result<(Attested, Arc<Endorsement>), Refusal> {
        let Case { rules, report, offered, now } = case;
        let Finding { endorsement, mut failures } = self.store.find(report, *offered, rules.root, *now);
        if let Some(failure) = failures.iter_mut().find(|failure| failure.check == "root") {
            failure.remedy = Some(
                "a function accepts only the simulated root with `simulated = true`, and only AMD's without"
                    .to_owned(),
            );
        }
        let standing =
            endorsement.as_ref().map(|each| self.store.revocations.lock().check(each, rules, *now));
        failures.extend(standing.clone().and_then(Result::err));
        failures.extend(report_data.and_then(|expected| appraisal::binding(report, expected)));
        failures.extend(appraisal::objections(rules, report, endorsement.as_deref(), confined));
        let (Some(endorsement), Some(Ok(list_ends)), true) = (endorsement, standing, failures.is_empty())
        else {
            return Err(Refusal { failures });
        };
        let attested = Attested {
            report: report.clone(),
            product: endorsement.product(),
            simulated: endorsement.authority.root == Root::Simulated,
            valid_until: endorsement.not_after.min(list_ends),
        };
        Ok((attested, endorsement))
    }
}

//! The certificates and revocation lists at hand. Nothing gets in that a built-in root did not sign,
//! so it does not matter who could write the folder or answer for the key service.

mod folder;
mod key_service;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

pub(crate) use key_service::{AMD_KEY_SERVICE, Wanted};

use crate::chain::{Authorities, Crl, Endorsement, Revocations, certificates_in};
use crate::{Failure, Report, Root, Signer};

/// Guests choose what they send, so the memory of it starts anew at this size.
const MAX_VERIFIED: usize = 4096;

#[derive(Default)]
pub(crate) struct Store {
    pub authorities: Authorities,
    pub revocations: Mutex<Revocations>,
    /// By their DER.
    verified: Mutex<HashMap<Vec<u8>, Arc<Endorsement>>>,
    /// From folders and the key service, by chip. VLEKs are under zero.
    held: Mutex<HashMap<[u8; 64], Vec<Arc<Endorsement>>>>,
    seen: folder::Seen,
    pacing: key_service::Pacing,
}

/// The best certificate for a report, and what is wrong with the pair.
pub(crate) struct Finding {
    pub endorsement: Option<Arc<Endorsement>>,
    pub failures: Vec<Failure>,
}

impl Store {
    /// Prefers the guest's own certificate. Hosts often serve one from before a firmware update, so
    /// one that does not fit gives way to one that does.
    pub fn find(&self, report: &Report, offered: Option<&[u8]>, root: Root, now: Timestamp) -> Finding {
        let pair = |endorsement: Arc<Endorsement>| Finding {
            failures: endorsement.objections(report, root, now),
            endorsement: Some(endorsement),
        };
        let alone = |failure| Finding { endorsement: None, failures: vec![failure] };
        let mut first = offered.map(|der| self.verify(der).map_or_else(alone, pair));
        if let Some(good) = first.take_if(|finding| finding.failures.is_empty()) {
            return good;
        }
        for finding in self.fitting(report, root, now).into_iter().map(pair) {
            if finding.failures.is_empty() {
                return finding;
            }
            first.get_or_insert(finding);
        }
        first.unwrap_or_else(|| alone(no_certificate(report)))
    }

    /// Whether another certificate could help.
    pub fn lacks(&self, report: &Report, offered: Option<&[u8]>, root: Root, now: Timestamp) -> bool {
        let offered = offered.and_then(|der| self.verify(der).ok());
        offered.is_none_or(|offered| !offered.mismatches(report, root, now).is_empty())
            && self.fitting(report, root, now).is_empty()
    }

    fn fitting(&self, report: &Report, root: Root, now: Timestamp) -> Vec<Arc<Endorsement>> {
        let chip = if report.signer() == Some(Signer::Vcek) { report.chip_id() } else { &[0; 64] };
        let mut held = self.held.lock().get(chip).cloned().unwrap_or_default();
        held.retain(|endorsement| endorsement.mismatches(report, root, now).is_empty());
        held
    }

    fn verify(&self, der: &[u8]) -> Result<Arc<Endorsement>, Failure> {
        if let Some(known) = self.verified.lock().get(der) {
            return Ok(known.clone());
        }
        let endorsement = Arc::new(Endorsement::verify(der, &self.authorities)?);
        let mut verified = self.verified.lock();
        if verified.len() >= MAX_VERIFIED {
            verified.clear();
        }
        verified.insert(der.to_vec(), endorsement.clone());
        Ok(endorsement)
    }

    /// Takes a revocation list or certificates, in DER or PEM.
    pub fn add(&self, file: &[u8]) -> Result<(), String> {
        if let Some(list) = Crl::parse(file) {
            self.revocations.lock().add(&list, &self.authorities)?;
            return Ok(());
        }
        let certificates = certificates_in(file);
        if certificates.is_empty() {
            return Err("it is neither a certificate nor a revocation list".to_owned());
        }
        // A whole chain may be there: its issuers are built in already.
        for leaf in certificates.iter().filter(|each| !self.authorities.include(each)) {
            let der = leaf.to_der().map_err(|error| error.to_string())?;
            let endorsement = self.verify(&der).map_err(|failure| failure.to_string())?;
            let mut held = self.held.lock();
            let siblings = held.entry(endorsement.leaf.chip_id()).or_default();
            siblings.retain(|sibling| !sibling.is_same_as(&endorsement));
            siblings.push(endorsement);
        }
        Ok(())
    }
}

fn no_certificate(report: &Report) -> Failure {
    let Some(signer) = report.signer() else {
        return Failure::new("signing_key", "a VCEK or a VLEK", "a report that no key signed");
    };
    let source = match Wanted::certificate(report, report.product()) {
        Some(wanted) => format!("AMD has it at {AMD_KEY_SERVICE}{}", wanted.path()),
        None => "it comes from the host or its owner".to_owned(),
    };
    Failure::new("certificate", format!("the {signer} that signed the report"), "none")
        .remedy(source)
        .transient()
}

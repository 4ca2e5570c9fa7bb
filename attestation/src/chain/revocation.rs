//! What the roots have revoked.
//!
//! A root's list names intermediates. Every VCEK and VLEK has serial number 0, so no list can name one.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::x509::serial_text;
use super::{Authorities, Crl, Endorsement, Root};
use crate::{Allowance, Failure, Product, Rules};

/// Lists only add to it, so an older one can undo nothing.
#[derive(Default)]
pub(crate) struct Revocations {
    known: HashMap<(Root, Product), Known>,
}

struct Known {
    serials: BTreeSet<String>,
    next_update: Timestamp,
}

impl Revocations {
    pub fn add(&mut self, list: &Crl, authorities: &Authorities) -> Result<(), &'static str> {
        let authority = authorities.all().iter().find(|authority| list.is_signed_by(&authority.ark));
        let authority = authority.ok_or("no built-in root signed this revocation list")?;
        let next_update = list.next_update().ok_or("this revocation list has no date for its next update")?;
        let serials = list.serials().ok_or("this revocation list has an unreadable entry")?;
        let known = self.known.entry((authority.root, authority.product));
        let known = known.or_insert(Known { serials: BTreeSet::new(), next_update });
        known.serials.extend(serials);
        known.next_update = known.next_update.max(next_update);
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.known.values().map(|known| known.serials.len() as u64).sum()
    }

    pub fn next_update(&self, product: Product) -> Option<Timestamp> {
        self.known.get(&(Root::Amd, product)).map(|known| known.next_update)
    }

    /// Gives the time until which the answer holds.
    pub fn check(
        &self,
        endorsement: &Endorsement,
        rules: &Rules,
        now: Timestamp,
    ) -> Result<Timestamp, Failure> {
        let (authority, product) = (&endorsement.authority, endorsement.product());
        // The simulated root publishes no list.
        let optional = rules.allows(Allowance::NoRevocationList) || authority.root == Root::Simulated;
        let lacking = |found: String, allowance: Allowance| {
            Failure::new("revocation_list", format!("a current one for {product}"), found)
                .remedy(format!("set key_service or folder under [endorsements], or {}", allowance.remedy()))
                .transient()
        };
        let Some(known) = self.known.get(&(authority.root, product)) else {
            let absent = || lacking("none".to_owned(), Allowance::NoRevocationList);
            return optional.then_some(Timestamp::MAX).ok_or_else(absent);
        };
        let serial = serial_text(authority.intermediate(endorsement.signer).serial_number());
        if serial.as_ref().is_none_or(|serial| known.serials.contains(serial)) {
            let found = format!("its issuer, number {}, on the root's list", serial.unwrap_or_default());
            return Err(Failure::new(
                "revocation",
                format!("a {} in good standing", endorsement.signer),
                found,
            ));
        }
        if optional || rules.allows(Allowance::StaleRevocationList) {
            return Ok(Timestamp::MAX);
        }
        if now > known.next_update {
            let found = format!("one that was due for renewal at {}", known.next_update);
            return Err(lacking(found, Allowance::StaleRevocationList));
        }
        Ok(known.next_update)
    }
}

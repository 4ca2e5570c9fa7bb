//! Whether a report comes from a chip that a built-in root vouches for.

mod authority;
mod leaf;
mod revocation;
mod x509;

use std::sync::Arc;

use boring::x509::X509Ref;
use jiff::Timestamp;

pub use authority::Root;
pub(crate) use authority::{Authorities, Authority};
pub(crate) use leaf::{AMD_OID, Leaf, tcb_arcs};
pub(crate) use revocation::Revocations;
pub(crate) use x509::{Crl, certificates_in};

use crate::report::at;
use crate::{Failure, Product, Report, Signer};

/// A VCEK or VLEK whose chain of signatures is good. Its dates are checked at each use.
pub(crate) struct Endorsement {
    pub leaf: Leaf,
    pub authority: Arc<Authority>,
    pub signer: Signer,
    not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Endorsement {
    pub fn verify(der: &[u8], authorities: &Authorities) -> Result<Self, Failure> {
        let leaf = Leaf::parse(der)?;
        let unknown = |found: &str| {
            let found = format!("{found} {:?}", leaf::common_name(leaf.certificate.issuer_name()));
            Failure::new("certificate", "one that a built-in root vouches for", found)
        };
        let (authority, signer) =
            authorities.named_by(&leaf.certificate).ok_or_else(|| unknown("one from the unknown issuer"))?;
        let chain = [&leaf.certificate, authority.intermediate(signer), &authority.ark];
        if !chain.windows(2).all(|pair| signs(pair[1], pair[0])) {
            return Err(unknown("one that is not signed by its stated issuer"));
        }
        if leaf.signer != signer {
            return Err(Failure::new("certificate", format!("a {signer} from this issuer"), leaf.signer));
        }
        let (mut not_before, mut not_after) = (leaf.not_before, leaf.not_after);
        for issuer in &chain[1..] {
            not_before = not_before.max(x509::timestamp(issuer.not_before()).unwrap_or(Timestamp::MAX));
            not_after = not_after.min(x509::timestamp(issuer.not_after()).unwrap_or(Timestamp::MIN));
        }
        Ok(Self { leaf, authority, signer, not_before, not_after })
    }

    pub fn product(&self) -> Product {
        self.authority.product
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.leaf.certificate.signature().as_slice() == other.leaf.certificate.signature().as_slice()
    }

    /// What keeps this certificate from vouching for the report under `root`.
    pub fn objections(&self, report: &Report, root: Root, now: Timestamp) -> Vec<Failure> {
        let mut failures = self.mismatches(report, root, now);
        if !report.is_signed_by(&self.leaf.key) {
            let expected = format!("one made by the {} over these bytes", self.signer);
            failures.push(Failure::new("signature", expected, "one that does not verify"));
        }
        failures
    }

    /// The same, without the cost of the signature.
    pub fn mismatches(&self, report: &Report, root: Root, now: Timestamp) -> Vec<Failure> {
        let (leaf, product) = (&self.leaf, self.product());
        let mut failures = Vec::new();
        if self.authority.root != root {
            failures.push(Failure::new("root", root, self.authority.root));
        }
        if !(self.not_before..=self.not_after).contains(&now) {
            let found = format!("one valid from {} to {}", self.not_before, self.not_after);
            failures.push(Failure::new(
                "certificate_dates",
                format!("a certificate valid at {now:.0}"),
                found,
            ));
        }
        if report.signer() != Some(self.signer) {
            let found = report.signer().map_or("no key".to_owned(), |signer| format!("a {signer}"));
            failures.push(Failure::new(
                "signing_key",
                format!("a {}, as the certificate is", self.signer),
                found,
            ));
        }
        if let Some(cpuid) = report.cpuid().filter(|_| report.product() != Some(product)) {
            let expected = format!("a {product} processor, as in the certificate");
            failures.push(Failure::new("cpuid", expected, hex::encode(cpuid)));
        }
        let reported = report.tcb(at::REPORTED_TCB, product);
        if leaf.tcb != reported {
            failures.push(Failure::new("certificate_tcb", format!("{reported}, as reported"), leaf.tcb));
        }
        let is_this_chip =
            leaf.hardware_id.len() == product.chip_id_bytes() && leaf.chip_id() == *report.chip_id();
        if self.signer == Signer::Vcek && !is_this_chip {
            let expected = format!("{}, as reported", report.chip_text());
            failures.push(Failure::new("certificate_chip", expected, hex::encode(&leaf.hardware_id)));
        }
        failures
    }
}

fn signs(issuer: &X509Ref, subject: &X509Ref) -> bool {
    let signed = issuer.public_key().and_then(|key| subject.verify(&key)).unwrap_or(false);
    x509::forget_errors();
    signed
}

//! From when to when a certificate holds, for whoever checks an installation.

use std::time::SystemTime;

use boring::nid::Nid;
use boring::x509::{X509, X509Ref};

use super::Keyring;
use super::authority::{BACKDATING, LEAF_NAME};
use super::certificate::system_time;

#[derive(Clone, Debug)]
pub struct Validity {
    /// The subject's common name, if it has one.
    pub name: String,
    pub starts: SystemTime,
    pub expires: SystemTime,
    /// Set if qfaas signed it, and so renews it: by this time, two renewals were due.
    pub overdue: Option<SystemTime>,
}

impl Validity {
    pub fn of(certificate: &X509Ref) -> Option<Self> {
        let name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
        let name = String::from_utf8_lossy(name.map_or(&[], |name| name.data().as_slice())).into_owned();
        let starts = system_time(certificate.not_before()).ok()?;
        let expires = system_time(certificate.not_after()).ok()?;
        let lifetime = expires.duration_since(starts + BACKDATING).ok().filter(|_| name == LEAF_NAME);
        Some(Self { name, starts, expires, overdue: lifetime.map(|lifetime| expires - lifetime / 3) })
    }

    pub fn of_pem(pem: &str) -> Option<Self> {
        Self::of(X509::from_pem(pem.as_bytes()).ok()?.as_ref())
    }
}

impl Keyring {
    pub fn validity(&self) -> Option<Validity> {
        Validity::of(&self.keys().certificate)
    }

    /// Of the authority that lasts longest.
    pub fn authority_validity(&self) -> Option<Validity> {
        let keys = self.keys();
        keys.authorities.iter().filter_map(|one| Validity::of(one)).max_by_key(|one| one.expires)
    }
}

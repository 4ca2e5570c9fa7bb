//! How an identity is written in a certificate: as its one DNS name.
//!
//! That lets BoringSSL's own host check refuse the wrong peer inside the handshake.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boring::asn1::{Asn1Time, Asn1TimeRef};
use boring::error::ErrorStack;
use boring::ssl::SslRef;
use boring::x509::X509Ref;
use boring::x509::verify::X509CheckFlags;
use qfaas_api::credentials::Identity;
use qfaas_api::function::FunctionId;

const GATEWAY_NAME: &str = "gateway.qfaas.internal";
const FUNCTION_SUFFIX: &str = ".function.qfaas.internal";
/// A guest signs its own certificate, so this name is never a reason to trust one.
const GUEST_SUFFIX: &str = ".guest.qfaas.internal";

/// The digest of a public key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct KeyId([u8; 32]);

impl KeyId {
    pub fn of(spki: &[u8]) -> Self {
        Self(boring::sha::sha256(spki))
    }
}

/// Whom a certificate names, and until when.
pub(crate) struct Holder {
    pub identity: Identity,
    pub expires: SystemTime,
    /// Set for a guest, whose `identity` is only its own word.
    pub guest: Option<KeyId>,
}

impl Holder {
    pub fn of(certificate: &X509Ref) -> Option<Self> {
        let names = certificate.subject_alt_names()?;
        let name = names.get(0).filter(|_| names.len() == 1)?.dnsname()?;
        let guest = match name.ends_with(GUEST_SUFFIX) {
            true => Some(KeyId::of(&certificate.public_key().ok()?.public_key_to_der().ok()?)),
            false => None,
        };
        Some(Self { identity: parse_name(name)?, expires: system_time(certificate.not_after()).ok()?, guest })
    }

    /// On a resumed connection this is the certificate that the ticket remembers.
    pub fn of_peer(ssl: &SslRef) -> Option<Self> {
        Self::of(ssl.peer_certificate()?.as_ref())
    }
}

/// Makes a client's handshake fail unless the server is `identity`. No name goes on the wire.
pub(crate) fn expect_peer(ssl: &mut SslRef, identity: &Identity) -> Result<(), ErrorStack> {
    let checks = ssl.param_mut();
    checks.set_hostflags(X509CheckFlags::NO_WILDCARDS | X509CheckFlags::NEVER_CHECK_SUBJECT);
    checks.set_host(&dns_name(identity))
}

pub(crate) fn dns_name(identity: &Identity) -> String {
    match identity {
        Identity::Gateway => GATEWAY_NAME.to_owned(),
        Identity::Function { id, revision } => format!("r{revision}.{id}{FUNCTION_SUFFIX}"),
    }
}

pub(super) fn guest_name(id: &FunctionId, revision: u64) -> String {
    format!("r{revision}.{id}{GUEST_SUFFIX}")
}

pub(crate) fn parse_name(name: &str) -> Option<Identity> {
    if name == GATEWAY_NAME {
        return Some(Identity::Gateway);
    }
    let name = name.strip_suffix(FUNCTION_SUFFIX).or_else(|| name.strip_suffix(GUEST_SUFFIX))?;
    let (revision, id) = name.strip_prefix('r')?.split_once('.')?;
    Some(Identity::Function { id: FunctionId::parse(id).ok()?, revision: revision.parse().ok()? })
}

pub(super) fn system_time(time: &Asn1TimeRef) -> Result<SystemTime, ErrorStack> {
    let since_epoch = Asn1Time::from_unix(0)?.diff(time)?;
    let seconds = i64::from(since_epoch.days) * 86_400 + i64::from(since_epoch.secs);
    Ok(UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

pub(super) fn asn1_time(time: SystemTime) -> Result<Asn1Time, ErrorStack> {
    Asn1Time::from_unix(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as _)
}

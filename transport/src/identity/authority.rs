//! The certificate authority that names gateways and functions.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use boring::bn::{BigNum, MsbOption};
use boring::ec::{EcGroup, EcKey};
use boring::error::ErrorStack;
use boring::hash::{MessageDigest, hmac_sha256};
use boring::nid::Nid;
use boring::pkey::{PKey, Private};
use boring::stack::Stack;
use boring::x509::extension::{AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage};
use boring::x509::extension::{SubjectAlternativeName, SubjectKeyIdentifier};
use boring::x509::{X509, X509Builder, X509Name, X509NameRef, X509StoreContext};
use qfaas_api::credentials::{Credentials, Identity, Secret, SymmetricKey};

use super::CredentialsError;
use super::certificate::{asn1_time, dns_name, parse_name, system_time};
use super::context::trust_store;

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);

/// Certificates start this far in the past, for peers whose clocks are behind.
pub(super) const BACKDATING: Duration = Duration::from_secs(3600);

/// The subject of every certificate that is no authority's.
pub(super) const LEAF_NAME: &str = "qfaas";

pub struct Authority {
    certificate: X509,
    certificate_pem: String,
    key: PKey<Private>,
    expires: SystemTime,
}

/// A new certificate and its key.
#[derive(Clone, Debug)]
pub struct Issued {
    pub certificate_pem: String,
    pub private_key_pem: Secret<String>,
    pub expires: SystemTime,
}

impl Authority {
    pub fn generate() -> Result<Self, CredentialsError> {
        let key = new_key()?;
        // A name of its own keeps two installations apart in one trust store.
        let name = common_name(&format!("qfaas {:08x}", fastrand::u32(..)))?;
        let mut builder = unsigned(&name, &name, &key, SystemTime::now() + AUTHORITY_LIFETIME)?;
        builder.append_extension(BasicConstraints::new().critical().ca().pathlen(0).build()?.as_ref())?;
        builder.append_extension(KeyUsage::new().critical().key_cert_sign().build()?.as_ref())?;
        let key_id = SubjectKeyIdentifier::new().build(&builder.x509v3_context(None, None))?;
        builder.append_extension(&key_id)?;
        builder.sign(&key, MessageDigest::sha256())?;
        Self::new(builder.build(), key)
    }

    /// The certificate may be a root or an intermediate: peers trust it, and nothing above it.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, CredentialsError> {
        let certificate = X509::from_pem(certificate.as_bytes())
            .map_err(|_| CredentialsError::Unreadable("the authority's certificate"))?;
        let key = PKey::private_key_from_pem_passphrase(key.as_bytes(), b"")
            .map_err(|_| CredentialsError::Unreadable("the authority's key"))?;
        if !certificate.public_key()?.public_eq(&key) {
            return Err(CredentialsError::Unfit("the key does not belong to the authority's certificate"));
        }
        let authority = Self::new(certificate, key)?;
        authority.check_that_it_can_sign()?;
        Ok(authority)
    }

    fn new(certificate: X509, key: PKey<Private>) -> Result<Self, CredentialsError> {
        let expires = system_time(certificate.not_after())?;
        Ok(Self { certificate_pem: text(certificate.to_pem()?), certificate, key, expires })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    pub fn private_key_pem(&self) -> Result<String, CredentialsError> {
        Ok(text(self.key.private_key_to_pem_pkcs8()?))
    }

    pub fn expires(&self) -> SystemTime {
        self.expires
    }

    /// The certificate rides in every session ticket, so it holds no more than it must.
    pub fn issue(&self, identity: &Identity, lifetime: Duration) -> Result<Issued, CredentialsError> {
        self.sign(lifetime, |builder| {
            let context = builder.x509v3_context(Some(&self.certificate), None);
            let name = SubjectAlternativeName::new().dns(&dns_name(identity)).build(&context)?;
            builder.append_extension(&name)
        })
    }

    /// For a holder that is this process, and for which nobody mints tickets.
    pub fn credentials(
        &self,
        identity: &Identity,
        lifetime: Duration,
    ) -> Result<Credentials, CredentialsError> {
        let Issued { certificate_pem, private_key_pem, .. } = self.issue(identity, lifetime)?;
        let (authority_pem, reset_key) = (self.certificate_pem().to_owned(), crate::random_key());
        Ok(Credentials { authority_pem, certificate_pem, private_key_pem, ticket_key: None, reset_key })
    }

    /// A certificate for the public listener, under DNS names and IP addresses.
    pub fn issue_public(&self, hosts: &[String], lifetime: Duration) -> Result<Issued, CredentialsError> {
        if hosts.iter().any(|host| parse_name(&host.to_ascii_lowercase()).is_some()) {
            return Err(CredentialsError::Unfit(
                "names under qfaas.internal are kept for workers and gateways",
            ));
        }
        self.sign(lifetime, |builder| {
            let mut names = SubjectAlternativeName::new();
            for host in hosts {
                if host.parse::<IpAddr>().is_ok() {
                    names.ip(host)
                } else {
                    names.dns(host)
                };
            }
            let context = builder.x509v3_context(Some(&self.certificate), None);
            let names = names.build(&context)?;
            let issuer = AuthorityKeyIdentifier::new().keyid(false).issuer(false).build(&context)?;
            builder.append_extension(&names)?;
            builder.append_extension(&issuer)?;
            builder.append_extension(ExtendedKeyUsage::new().server_auth().build()?.as_ref())
        })
    }

    /// The same key for the same holder, across restarts, with nothing to store.
    pub fn reset_key(&self, holder: &str) -> Result<SymmetricKey, CredentialsError> {
        let secret = self.key.private_key_to_der()?;
        Ok(Secret(hmac_sha256(&secret, format!("qfaas stateless reset {holder}").as_bytes())?))
    }

    fn sign(
        &self,
        lifetime: Duration,
        extend: impl FnOnce(&mut X509Builder) -> Result<(), ErrorStack>,
    ) -> Result<Issued, CredentialsError> {
        let key = new_key()?;
        let expires =
            SystemTime::now().checked_add(lifetime).map_or(self.expires, |end| end.min(self.expires));
        let mut builder =
            unsigned(common_name(LEAF_NAME)?.as_ref(), self.certificate.subject_name(), &key, expires)?;
        extend(&mut builder)?;
        builder.sign(&self.key, MessageDigest::sha256()).map_err(|_| {
            CredentialsError::Unfit("the authority's key cannot sign with SHA-256: use an ECDSA or RSA key")
        })?;
        let certificate = builder.build();
        Ok(Issued {
            certificate_pem: text(certificate.to_pem()?),
            private_key_pem: Secret(text(key.private_key_to_pem_pkcs8()?)),
            expires: system_time(certificate.not_after())?,
        })
    }

    /// Finds out now what every handshake would otherwise find out later.
    fn check_that_it_can_sign(&self) -> Result<(), CredentialsError> {
        if self.expires <= SystemTime::now() {
            return Err(CredentialsError::Unfit("the authority's certificate has expired: replace it"));
        }
        let trial = self.issue(&Identity::Gateway, Duration::from_secs(60))?;
        let trial = X509::from_pem(trial.certificate_pem.as_bytes())?;
        let store = trust_store(std::slice::from_ref(&self.certificate))?;
        let no_intermediates = Stack::new()?;
        if X509StoreContext::new()?.init(&store, &trial, &no_intermediates, |check| check.verify_cert())? {
            return Ok(());
        }
        Err(CredentialsError::Unfit(
            "the certificate cannot act as an authority: it needs CA:TRUE, keyCertSign, a start in the past, \
             and no name constraint that excludes qfaas.internal",
        ))
    }
}

/// A new key, and a certificate for it that never expires: a guest's clock is its host's to steer.
pub(super) fn self_signed(dns_name: &str) -> Result<(X509, PKey<Private>), ErrorStack> {
    const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
    let (key, subject) = (new_key()?, common_name(LEAF_NAME)?);
    let mut builder = unsigned(&subject, &subject, &key, SystemTime::UNIX_EPOCH + END_OF_9999)?;
    let name = SubjectAlternativeName::new().dns(dns_name).build(&builder.x509v3_context(None, None))?;
    builder.append_extension(&name)?;
    builder.sign(&key, MessageDigest::sha256())?;
    Ok((builder.build(), key))
}

fn unsigned(
    subject: &X509NameRef,
    issuer: &X509NameRef,
    key: &PKey<Private>,
    expires: SystemTime,
) -> Result<X509Builder, ErrorStack> {
    const X509_V3: i32 = 2;
    let mut serial = BigNum::new()?;
    serial.rand(71, MsbOption::ONE, false)?;
    let mut builder = X509::builder()?;
    builder.set_version(X509_V3)?;
    builder.set_serial_number(serial.to_asn1_integer()?.as_ref())?;
    builder.set_subject_name(subject)?;
    builder.set_issuer_name(issuer)?;
    builder.set_pubkey(key)?;
    builder.set_not_before(asn1_time(SystemTime::now() - BACKDATING)?.as_ref())?;
    builder.set_not_after(asn1_time(expires)?.as_ref())?;
    Ok(builder)
}

fn common_name(name: &str) -> Result<X509Name, ErrorStack> {
    let mut builder = X509Name::builder()?;
    builder.append_entry_by_nid(Nid::COMMONNAME, name)?;
    Ok(builder.build())
}

fn new_key() -> Result<PKey<Private>, ErrorStack> {
    PKey::from_ec_key(EcKey::generate(EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?.as_ref())?)
}

fn text(pem: Vec<u8>) -> String {
    String::from_utf8_lossy(&pem).into_owned()
}

#[cfg(test)]
mod tests {
    use qfaas_api::function::FunctionId;

    use super::super::Holder;
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_certificate_gives_back_its_identity_and_expiry() {
        let longest = FunctionId::new(&"a".repeat(63), Some(&"b".repeat(63))).unwrap();
        let authority = Authority::generate().unwrap();
        for identity in [Identity::Gateway, Identity::Function { id: longest, revision: u64::MAX }] {
            let issued = authority.issue(&identity, HOUR).unwrap();
            let holder = Holder::of(&X509::from_pem(issued.certificate_pem.as_bytes()).unwrap()).unwrap();
            assert_eq!((holder.identity, holder.expires), (identity, issued.expires));
        }
    }

    #[test]
    fn a_stored_authority_derives_the_same_reset_keys() {
        let first = Authority::generate().unwrap();
        let again = Authority::from_pem(first.certificate_pem(), &first.private_key_pem().unwrap()).unwrap();
        assert_eq!(first.reset_key("a").unwrap(), again.reset_key("a").unwrap());
        assert_ne!(first.reset_key("a").unwrap(), first.reset_key("b").unwrap());
    }

    #[test]
    fn unfit_files_are_refused_with_the_cause() {
        let authority = Authority::generate().unwrap();
        let leaf = authority.issue(&Identity::Gateway, HOUR).unwrap();
        let refusal = |certificate, key| Authority::from_pem(certificate, key).err().unwrap().to_string();
        assert!(refusal("nonsense", &leaf.private_key_pem.0).contains("PEM"));
        assert!(refusal(authority.certificate_pem(), &leaf.private_key_pem.0).contains("does not belong"));
        assert!(refusal(&leaf.certificate_pem, &leaf.private_key_pem.0).contains("CA:TRUE"));
    }

    #[test]
    fn a_public_certificate_cannot_carry_an_identity() {
        let hosts = ["Gateway.qfaas.internal".to_owned()];
        assert!(Authority::generate().unwrap().issue_public(&hosts, HOUR).is_err());
    }
}

//! A process's current credentials, which all its threads share and a renewal replaces.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use boring::pkey::{PKey, Private};
use boring::x509::X509;
use qfaas_api::credentials::{Credentials, Identity, Secret, SymmetricKey};
use qfaas_api::function::FunctionId;

use super::authority::self_signed;
use super::certificate::guest_name;
use super::ticket_keys::TicketKeys;
use super::{CredentialsError, Holder};

pub struct Keyring(ArcSwap<Keys>);

/// One generation of credentials, parsed.
#[derive(Clone)]
pub(crate) struct Keys {
    pub identity: Identity,
    pub expires: SystemTime,
    pub reset_key: SymmetricKey,
    /// They were made in this process, which is a confidential worker.
    pub is_guest: bool,
    pub(super) authorities: Vec<X509>,
    pub(super) certificate: X509,
    pub(super) private_key: PKey<Private>,
    pub(super) ticket_keys: TicketKeys,
}

impl Keyring {
    pub fn new(credentials: &Credentials) -> Result<Arc<Self>, CredentialsError> {
        Ok(Arc::new(Self(ArcSwap::from_pointee(Keys::parse(credentials, None)?))))
    }

    /// For a confidential worker: every key is made here, and nothing can read or replace one.
    pub fn for_guest(
        authority_pem: &str,
        id: FunctionId,
        revision: u64,
    ) -> Result<Arc<Self>, CredentialsError> {
        let (certificate, private_key) = self_signed(&guest_name(&id, revision))?;
        let keys = Keys {
            identity: Identity::Function { id, revision },
            expires: super::certificate::system_time(certificate.not_after())?,
            reset_key: random_key(),
            is_guest: true,
            authorities: parse_authorities(authority_pem)?,
            certificate,
            private_key,
            ticket_keys: TicketKeys::new(&random_key(), None)?,
        };
        Ok(Arc::new(Self(ArcSwap::from_pointee(keys))))
    }

    /// Tickets sealed with the previous key are still accepted, and older ones are not.
    pub fn rotate_ticket_key(&self) -> Result<(), CredentialsError> {
        let current = self.keys();
        let ticket_keys = TicketKeys::new(&random_key(), Some(&current.ticket_keys))?;
        self.0.store(Arc::new(Keys { ticket_keys, ..Keys::clone(&current) }));
        Ok(())
    }

    /// Open connections carry on, and tickets sealed with the previous key are still accepted.
    pub fn renew(&self, credentials: &Credentials) -> Result<(), CredentialsError> {
        let current = self.keys();
        if current.is_guest {
            return Err(CredentialsError::Unfit("a confidential worker takes no keys from outside"));
        }
        let renewed = Keys::parse(credentials, Some(&current.ticket_keys))?;
        if renewed.identity != current.identity {
            return Err(CredentialsError::Unfit("the renewed certificate names someone else"));
        }
        self.0.store(Arc::new(renewed));
        Ok(())
    }

    pub(crate) fn keys(&self) -> Arc<Keys> {
        self.0.load_full()
    }
}

impl Keys {
    pub fn holds_ticket_key(&self, name: u64) -> bool {
        self.ticket_keys.known().any(|key| key.short_name() == name)
    }

    /// The SPKI that a guest's reports name.
    pub fn guest_key(&self) -> Result<Vec<u8>, CredentialsError> {
        if !self.is_guest {
            return Err(CredentialsError::Unfit("a confidential worker must make its own keys"));
        }
        Ok(self.private_key.public_key_to_der()?)
    }

    fn parse(credentials: &Credentials, previous: Option<&TicketKeys>) -> Result<Self, CredentialsError> {
        use CredentialsError::{Unfit, Unreadable};
        let authorities = parse_authorities(&credentials.authority_pem)?;
        let certificate = X509::from_pem(credentials.certificate_pem.as_bytes())
            .map_err(|_| Unreadable("the certificate"))?;
        let private_key =
            PKey::private_key_from_pem_passphrase(credentials.private_key_pem.0.as_bytes(), b"")
                .map_err(|_| Unreadable("the private key"))?;
        if !certificate.public_key()?.public_eq(&private_key) {
            return Err(Unfit("the private key does not belong to the certificate"));
        }
        let Holder { identity, expires, .. } = Holder::of(&certificate)
            .ok_or(Unfit("the certificate names neither a gateway nor a function"))?;
        let ticket_keys =
            TicketKeys::new(&credentials.ticket_key.clone().unwrap_or_else(random_key), previous)?;
        let reset_key = credentials.reset_key.clone();
        Ok(Self {
            identity,
            expires,
            reset_key,
            is_guest: false,
            authorities,
            certificate,
            private_key,
            ticket_keys,
        })
    }
}

fn parse_authorities(pem: &str) -> Result<Vec<X509>, CredentialsError> {
    let list = X509::stack_from_pem(pem.as_bytes()).ok().filter(|list| !list.is_empty());
    list.ok_or(CredentialsError::Unreadable("the authority's certificate"))
}

/// Something costly that one thread makes from the keys, and makes again after each renewal.
pub(crate) struct Derived<T>(RefCell<Option<(Arc<Keys>, T)>>);

impl<T> Default for Derived<T> {
    fn default() -> Self {
        Self(RefCell::new(None))
    }
}

impl<T> Derived<T> {
    pub fn get(
        &self,
        keys: &Arc<Keys>,
        make: impl FnOnce() -> Result<T, CredentialsError>,
    ) -> Result<RefMut<'_, T>, CredentialsError> {
        let mut slot = self.0.borrow_mut();
        if slot.as_ref().is_none_or(|(made_from, _)| !Arc::ptr_eq(made_from, keys)) {
            *slot = Some((Arc::clone(keys), make()?));
        }
        RefMut::filter_map(slot, |slot| slot.as_mut().map(|(_, value)| value))
            .map_err(|_| CredentialsError::Unfit("the TLS context is missing"))
    }
}

/// The ticket key of the first handler in the pod with this UID. `secret` is its revision's.
pub fn pod_ticket_key(secret: &SymmetricKey, uid: &str) -> Result<SymmetricKey, CredentialsError> {
    Ok(Secret(boring::hash::hmac_sha256(&secret.0, format!("qfaas pod ticket key {uid}").as_bytes())?))
}

pub fn random_key() -> SymmetricKey {
    let mut key = [0; 32];
    // BoringSSL aborts the process rather than return without random bytes.
    let _ = boring::rand::rand_bytes(&mut key);
    Secret(key)
}

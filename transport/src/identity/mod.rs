//! Certificates, the TLS contexts made from them, and the keys that seal session tickets.

mod authority;
pub(crate) mod certificate;
mod context;
mod keyring;
mod ticket_keys;
mod validity;

pub use authority::{Authority, Issued};
pub(crate) use certificate::{Holder, KeyId, expect_peer};
pub(crate) use context::{Protocol, trust_store};
pub(crate) use keyring::{Derived, Keys};
pub use keyring::{Keyring, pod_ticket_key, random_key};
pub(crate) use ticket_keys::TicketKey;
pub use validity::Validity;

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("{0} cannot be read: it must be in PEM form, with no passphrase")]
    Unreadable(&'static str),
    #[error("{0}")]
    Unfit(&'static str),
    #[error("the TLS library failed: {0}")]
    Tls(#[from] boring::error::ErrorStack),
    #[error("the QUIC library failed: {0}")]
    Quic(#[from] quiche::Error),
}

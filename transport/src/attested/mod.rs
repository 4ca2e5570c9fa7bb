//! Links to confidential workers, whose only identity is a hardware report bound to a connection.
//!
//! A gateway opens a [`Provisional`] connection, on which the guest can only be asked for a report. If
//! that is accepted, the connection's tickets go to the guest's [`Record`]. Calls travel only on
//! connections that resume with one of those, so no [`crate::Link`] ever accepts a guest's certificate.

pub(crate) mod binding;
mod callers;
mod channel;
mod desk;
mod provisional;
mod record;
mod resume;
mod standing;
#[cfg(test)]
mod tests;

pub use callers::AttestedCaller;
pub(crate) use callers::{Callers, GuestCaller};
pub use desk::Guest;
pub(crate) use desk::{Desk, Visit};
pub use provisional::{AttestError, Attested, Challenged, Proof, Provisional};
pub use record::Record;
pub(crate) use record::{Loan, Pass};
pub(crate) use resume::{only_resume, resume_tls};

const ATTEST_PATH: &str = "/.well-known/qfaas/attest";
const PROVISION_PATH: &str = "/.well-known/qfaas/provision";

/// How many tickets an attested connection gives, which is the most that BoringSSL will. Each
/// resumption gives one back, so this many handshakes with one guest can be under way at once.
pub(crate) const TICKETS: usize = 16;

//! SEV-SNP evidence: getting it, verifying it, and policy.

mod appraisal;
mod chain;
mod configuration;
mod evidence;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod initdata;
mod inspection;
mod policy;
mod product;
mod refusal;
mod report;
mod simulator;
pub mod source;
mod store;
#[cfg(test)]
mod tests;
mod trustee;
mod verifier;
mod web;

pub use chain::Root;
pub use configuration::configuration_digest;
pub use evidence::{Evidence, Malformed};
pub use inspection::Inspection;
pub use policy::{Allowance, Draft, Policy, PolicyError, Rules};
pub use product::{Product, Tcb};
pub use refusal::{Failure, Refusal};
pub use report::{Report, Signer};
pub use simulator::{SimulatedGuest, Simulator};
pub use verifier::{Attested, Expected, Verifier};
pub use web::{Answer, Http, Offline};

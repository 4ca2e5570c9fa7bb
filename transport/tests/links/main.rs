//! Links and listeners on real sockets, with a relay between them that delays, drops and records.

#![allow(clippy::unwrap_used)]

mod at_most_once;
mod attestation;
mod attested_calls;
mod bodies;
mod first_flight;
mod guest_rig;
mod identities;
mod paths;
mod protocol;
mod relay;
mod rig;
#[cfg(target_os = "linux")]
mod simulated;

//! The words that every part of qfaas shares: OpenFaaS's types, the provider interface and the
//! messages between a provider and its handlers. Nothing here does I/O.

pub mod asynchronous;
pub mod callers;
pub mod command;
pub mod confidential;
pub mod container;
pub mod control;
pub mod credentials;
pub mod definition;
pub mod duration;
pub mod function;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod guest;
pub mod isolation;
pub mod json;
pub mod link;
pub mod openfaas;
pub mod pod;
pub mod policy;
pub mod probes;
pub mod protocol;
pub mod provider;
mod quantity;
pub mod sandbox;
pub mod scaling;
pub mod secret;
pub mod settings;
mod source;
pub mod stack;
pub mod traffic;
pub mod upstream;
pub mod watch;
pub mod watchdog;

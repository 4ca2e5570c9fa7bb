//! A proxy-wasm filter for the public side of qfaas gateways.
//!
//! Every decision is plain Rust, and tested natively. Only `proxy` and `environment` talk to Envoy.

#[cfg(target_arch = "wasm32")]
mod environment;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod headers;
pub mod holding;
#[cfg(target_arch = "wasm32")]
mod proxy;
pub mod refusal;
pub mod routing;
pub mod settings;
pub mod signature;
pub mod websocket;

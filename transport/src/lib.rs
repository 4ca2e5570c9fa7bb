//! The links between gateways and workers: QUIC with 0-RTT, its TLS fallback, and plain TCP.
//!
//! A [`Link`] makes calls and a [`Listener`] takes them. Both belong to one thread, which must run a
//! local runtime. A [`Keyring`], a [`Peer`] and an [`Acceptor`] are shared by all threads.
//!
//! Requests have HTTP/1.1's form on every transport: a path for a URI, and a `Host` header.

mod admission;
mod alarm;
mod attested;
mod body;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod headers;
mod http1;
mod identity;
mod link;
mod listener;
pub mod local;
pub mod outside;
mod public;
pub mod qlog;
mod quic;
mod replay;
#[cfg(test)]
mod seeds;
pub mod socket;
pub mod stats;
mod tls;
pub mod upgrade;
mod version;

pub use admission::{Acceptor, Rejected, Service};
pub use alarm::Alarm;
pub use attested::{AttestError, Attested, AttestedCaller, Challenged, Guest, Proof, Provisional, Record};
pub use body::{Body, BoxError};
pub use error::{CallError, platform_error, platform_error_text};
pub use http1::{Http1Pool, Http1Target};
pub use identity::{Authority, CredentialsError, Issued, Keyring, Validity, pod_ticket_key, random_key};
pub use link::{Dialer, Link, Peer, Reply, Via};
pub use listener::{Listener, Server};
pub use public::{Http3Client, Trust};
pub use replay::Call;
pub use tls::{LocalExecutor, buffered};

/// Reading HTTP/3 requests, for a listener that does not run on this crate's driver.
pub mod http3 {
    pub use crate::quic::message::{Malformed, content_length, count_down, read_request};
}

/// The most that the headers of one message may take, on any transport.
pub const MAX_HEADER_BYTES: usize = 64 << 10;

/// How much of one body may be under way or unread. It bounds a slow reader's memory.
pub(crate) const STREAM_WINDOW_BYTES: usize = 2 << 20;

/// How many calls one connection carries at once.
pub(crate) const MAX_STREAMS: u32 = 8192;

/// A peer that owes an answer, even a bare acknowledgement, is given up after this long.
pub(crate) const SILENCE_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);

//! The QUIC driver, on raw quiche, for both directions between gateways and workers.
//!
//! An endpoint owns a socket and two tasks, one that receives and one that transmits. A call reads
//! and writes its stream in its own task, straight on the connection's state: there is no channel
//! and no lock between them, because all of it stays on one thread.

mod client;
mod closed;
mod config;
mod connection;
mod datagrams;
mod endpoint;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod halves;
#[cfg(target_os = "linux")]
mod linux;
mod liveness;
pub(crate) mod message;
mod mtu;
mod sampler;
mod seal;
mod server;
mod streams;
mod ticket_sink;

pub(crate) use client::{Exchange, Sockets};
pub(crate) use closed::Closed;
pub(crate) use config::{client_config, mint, public_config};
pub(crate) use connection::Connection;
pub(crate) use endpoint::EndpointHandle;
pub(crate) use halves::Receiver;
pub(crate) use message::fits_in_a_section;
pub(crate) use server::serve;
pub(crate) use streams::Cut;
pub(crate) use ticket_sink::collecting_config;

type Quic = quiche::Connection<SharedBuffers>;

/// Lets quiche keep a body's own buffers until they are acknowledged, in place of copies.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedBuffers;

impl quiche::BufFactory for SharedBuffers {
    type Buf = bytes::Bytes;
    type DgramBuf = Vec<u8>;

    fn buf_from_slice(slice: &[u8]) -> bytes::Bytes {
        bytes::Bytes::copy_from_slice(slice)
    }

    fn dgram_buf_from_slice(slice: &[u8]) -> Vec<u8> {
        slice.to_vec()
    }
}

/// HTTP/3 error codes, from RFC 9114, section 8.1.
pub(crate) mod code {
    use quiche::h3::WireErrorCode;

    pub const NO_ERROR: u64 = WireErrorCode::NoError as u64;
    pub const REJECTED: u64 = WireErrorCode::RequestRejected as u64;
    pub const CANCELLED: u64 = WireErrorCode::RequestCancelled as u64;
    pub const MESSAGE_ERROR: u64 = WireErrorCode::MessageError as u64;
}

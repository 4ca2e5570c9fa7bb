//! quiche's settings for the internal links, and the minting of tickets that match them.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use boring::ssl::SslContextBuilder;
use qfaas_api::credentials::SymmetricKey;
use quiche::{Config, ConnectionId, RecvInfo};

use super::liveness::IDLE_TIMEOUT;
use super::mtu::{MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES};
use crate::identity::{Keys, Protocol};
use crate::{Acceptor, CredentialsError, MAX_HEADER_BYTES, MAX_STREAMS, STREAM_WINDOW_BYTES};

/// How long an acknowledgement waits for a reply to ride on.
pub(super) const ACK_DELAY: Duration = Duration::from_millis(4);

/// What the peer is told to expect. It adds this to its wait before it repeats a lost last packet.
const MAX_ACK_DELAY_MS: u64 = 5;

/// The default of 333 ms would have a lost first packet cost a second.
const INITIAL_RTT: Duration = Duration::from_millis(10);

/// Lets about 70 KB go each way in the first round trip. Neither suits a public listener.
const INITIAL_WINDOW_PACKETS: usize = 64;
const AMPLIFICATION_FACTOR: usize = 64;

/// Only streams have limits that bind, so a slow reader never stalls the others.
const CONNECTION_WINDOW_BYTES: u64 = 1 << 40;

/// quiche takes a header section only whole, and only within this multiple of the congestion window,
/// which can shrink to two packets.
const SEND_CAPACITY_FACTOR: f64 = (MAX_HEADER_BYTES / MIN_DATAGRAM_BYTES) as f64;

pub(crate) fn client_config(keys: &Keys, post_quantum: bool) -> Result<Config, CredentialsError> {
    link_config(keys.client_context(Protocol::Quic, post_quantum)?)
}

pub(super) fn server_config(keys: &Keys, acceptor: &Acceptor) -> Result<Config, CredentialsError> {
    link_config(keys.server_context(Protocol::Quic, acceptor.settings.post_quantum, &acceptor.guests)?)
}

/// For a client of any HTTP/3 server.
pub(crate) fn public_config(context: SslContextBuilder) -> Result<Config, CredentialsError> {
    // `Config::verify_peer` is never called: it would overwrite the context's verify mode.
    let mut config = Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, context)?;
    config.set_application_protos(quiche::h3::APPLICATION_PROTOCOL)?;
    config.set_max_idle_timeout(IDLE_TIMEOUT.as_millis() as u64);
    config.set_max_ack_delay(MAX_ACK_DELAY_MS);
    config.set_initial_max_data(CONNECTION_WINDOW_BYTES);
    config.set_max_connection_window(CONNECTION_WINDOW_BYTES);
    config.set_initial_max_stream_data_bidi_local(STREAM_WINDOW_BYTES as u64);
    config.set_initial_max_stream_data_bidi_remote(STREAM_WINDOW_BYTES as u64);
    config.set_max_stream_window(STREAM_WINDOW_BYTES as u64);
    config.set_initial_max_stream_data_uni(64 << 10);
    config.set_initial_max_streams_uni(8);
    config.set_max_recv_udp_payload_size(MAX_DATAGRAM_BYTES);
    config.set_disable_active_migration(true);
    config.discover_pmtu(true);
    config.enable_pacing(false);
    config.grease(false);
    Ok(config)
}

pub(super) fn link_config(context: SslContextBuilder) -> Result<Config, CredentialsError> {
    let mut config = public_config(context)?;
    config.enable_early_data();
    config.set_initial_max_streams_bidi(MAX_STREAMS.into());
    config.set_initial_rtt(INITIAL_RTT);
    config.set_initial_congestion_window_packets(INITIAL_WINDOW_PACKETS);
    config.set_max_amplification_factor(AMPLIFICATION_FACTOR);
    config.set_send_capacity_factor(SEND_CAPACITY_FACTOR);
    Ok(config)
}

pub(super) fn http3_config() -> Result<quiche::h3::Config, quiche::h3::Error> {
    let mut config = quiche::h3::Config::new()?;
    config.set_max_field_section_size(MAX_HEADER_BYTES as u64);
    Ok(config)
}

/// Makes the ticket that the worker with `ticket_key` would issue, by a handshake in memory.
pub(crate) fn mint(
    keys: &Keys,
    post_quantum: bool,
    ticket_key: &SymmetricKey,
) -> Result<Vec<u8>, CredentialsError> {
    const FLIGHTS: usize = 4;
    let mut client_config = client_config(keys, post_quantum)?;
    let mut server_config = link_config(keys.minting_context(Protocol::Quic, post_quantum, ticket_key)?)?;
    let (id, nowhere) = (ConnectionId::from_ref(&[0; 8]), SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)));
    let mut client = quiche::connect(None, &id, nowhere, nowhere, &mut client_config)?;
    let mut server = quiche::accept(&id, None, nowhere, nowhere, &mut server_config)?;
    let deliver = |from: &mut quiche::Connection, to: &mut quiche::Connection| {
        let mut datagram = [0; MIN_DATAGRAM_BYTES];
        while let Ok((length, _)) = from.send(&mut datagram) {
            to.recv(&mut datagram[..length], RecvInfo { from: nowhere, to: nowhere })?;
        }
        Ok::<_, quiche::Error>(())
    };
    for _ in 0..FLIGHTS {
        deliver(&mut client, &mut server)?;
        deliver(&mut server, &mut client)?;
        if let Some(ticket) = client.session() {
            return Ok(ticket.to_vec());
        }
    }
    Err(CredentialsError::Unfit("the handshake in memory gave no ticket"))
}

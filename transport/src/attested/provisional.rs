//! The gateway's side of an attestation. Each step has a type, and only the last can carry a secret.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use qfaas_api::confidential::{Claims, MAX_PROVISION_BYTES, Provision};
use qfaas_api::link::{LinkSettings, Transport};
use tokio::time::timeout;

use super::channel::Channel;
use super::standing::Subject;
use super::{ATTEST_PATH, PROVISION_PATH, Record, binding};
use crate::identity::{KeyId, Protocol};
use crate::link::Ticket;
use crate::{Acceptor, Keyring, random_key};

const PROVISION_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttestError {
    #[error("{0}")]
    Refused(String),
    /// It has shown nothing either way, and another try may do better.
    #[error("{0}")]
    Undecided(String),
}

use AttestError::{Refused, Undecided};

/// A connection to a peer that has proved nothing. It can only be asked for a report.
pub struct Provisional {
    channel: Channel,
    record: Arc<Record>,
    generation: u64,
    /// That of the gateway's certificate, which the tickets remember.
    own_expiry: SystemTime,
}

/// What a peer answered, and what its report must say to be for this connection.
#[derive(Clone, Debug)]
pub struct Proof {
    pub evidence: Vec<u8>,
    pub claims: Claims,
    pub report_data: [u8; 64],
}

/// A connection whose proof is yet to be judged. Dropping it is the refusal.
pub struct Challenged {
    pub proof: Proof,
    connection: Provisional,
    key: KeyId,
    asked: Instant,
}

/// A connection whose proof was accepted.
pub struct Attested {
    channel: Channel,
    pub expires: Instant,
}

impl Provisional {
    /// Over QUIC, unless the settings, the network or the record's lack of tickets call for TLS.
    pub async fn open(
        address: SocketAddr,
        record: &Arc<Record>,
        keyring: &Keyring,
        settings: LinkSettings,
    ) -> Result<Self, AttestError> {
        let (keys, generation) = (keyring.keys(), record.pass().generation);
        let tries_quic = match settings.transport {
            Transport::Quic => record.change(|standing| standing.wanted()) != Some(Protocol::Tls),
            Transport::Tls => false,
            Transport::Tcp => {
                let cause = "the tcp transport is plain text: set QFAAS_TRANSPORT to quic or tls";
                return Err(Refused(cause.to_owned()));
            }
        };
        let opened = if tries_quic {
            Channel::by_quic_or_tls(address, &keys, settings.post_quantum).await
        } else {
            let opened = Channel::by_tls(address, &keys, settings.post_quantum).await;
            opened.inspect_err(|_| record.change(|standing| standing.stop_asking(Protocol::Tls)))
        };
        let channel = opened.map_err(|error| {
            let cause = error.to_string();
            let hint =
                if cause.contains("handshake") { ". Check its authority and QFAAS_POST_QUANTUM" } else { "" };
            Undecided(format!("it cannot be reached: {cause}{hint}"))
        })?;
        if tries_quic && channel.protocol() == Protocol::Tls {
            record.change(|standing| standing.found_udp_blocked());
        }
        Ok(Self { channel, record: Arc::clone(record), generation, own_expiry: keys.expires })
    }

    /// Gets a proof, and hangs up.
    pub async fn only_ask(
        address: SocketAddr,
        keyring: &Arc<Keyring>,
        settings: LinkSettings,
        limit: Duration,
    ) -> Result<Proof, AttestError> {
        let unused =
            Record::new(keyring.keys().identity.clone(), &Acceptor::new(Arc::clone(keyring), settings));
        let connection = Self::open(address, &unused, keyring, settings).await?;
        Ok(connection.challenge(random_key().0, limit).await?.proof)
    }

    /// False if it was opened for QUIC tickets alone, and ended up on TLS.
    pub fn brings_missing_tickets(&self) -> bool {
        let protocol = self.channel.protocol();
        self.record.change(|standing| standing.wanted() == Some(protocol) || !standing.has_tickets(protocol))
    }

    /// Reports carry no time, so a random `nonce` and the `limit` on the reply make this one fresh.
    pub async fn challenge(self, nonce: [u8; 32], limit: Duration) -> Result<Challenged, AttestError> {
        let own_view = self.channel.with_tls(|ssl| {
            let key = ssl.peer_certificate()?.public_key().ok()?.public_key_to_der().ok()?;
            Some((binding::export(ssl, &nonce)?, key))
        });
        let (exported, key) = own_view.ok_or_else(|| Undecided("it hung up".to_owned()))?;
        let asked = Instant::now();
        let reply = timeout(limit, self.channel.post(ATTEST_PATH, Bytes::copy_from_slice(&nonce)))
            .await
            .unwrap_or_else(|_| Err(format!("{limit:?} passed")))
            .map_err(|cause| Undecided(format!("it gave no report: {cause}")))?;
        let unreadable =
            || Refused("its reply is unreadable: use a qfaas-handler of this version".to_owned());
        let (claims, evidence) = binding::split_reply(&reply).ok_or_else(unreadable)?;
        let proof = Proof {
            evidence: evidence.to_vec(),
            claims: serde_json::from_slice(claims).map_err(|_| unreadable())?,
            report_data: binding::report_data(&exported, &key, claims),
        };
        Ok(Challenged { proof, connection: self, key: KeyId::of(&key), asked })
    }
}

impl Challenged {
    /// Call it only for a verified report that holds `proof.report_data`. It makes the record live for
    /// `lifetime` from the challenge, or until the gateway's certificate expires.
    pub async fn accept(self, report_id: [u8; 32], lifetime: Duration) -> Result<Attested, AttestError> {
        let Provisional { mut channel, record, generation, own_expiry } = self.connection;
        let tickets = channel.tickets().await;
        if tickets.is_empty() {
            return Err(Undecided("it gave no session ticket".to_owned()));
        }
        let tickets = tickets.into_iter().map(|session| Ticket::new(session, own_expiry)).collect();
        let certified = own_expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let expires = self.asked + lifetime.min(certified);
        if expires <= Instant::now() {
            return Err(Undecided(format!("the check took longer than a record lasts, {lifetime:?}")));
        }
        let subject = Subject { key: self.key, report_id };
        record.grant(generation, subject, expires, channel.protocol(), tickets)?;
        Ok(Attested { channel, expires })
    }
}

impl Attested {
    pub async fn provision(&self, provision: &Provision) -> Result<(), AttestError> {
        let body = serde_json::to_vec(provision).map_err(|error| Refused(error.to_string()))?;
        if body.len() > MAX_PROVISION_BYTES {
            return Err(Refused(format!(
                "its secrets pass {MAX_PROVISION_BYTES} bytes in base64: use fewer"
            )));
        }
        let limit = PROVISION_LIMIT.min(self.expires.saturating_duration_since(Instant::now()));
        if limit.is_zero() {
            return Err(Undecided("its attestation expired before its secrets came".to_owned()));
        }
        timeout(limit, self.channel.post(PROVISION_PATH, body.into()))
            .await
            .unwrap_or_else(|_| Err(format!("{limit:?} passed")))
            .map(drop)
            .map_err(|cause| Undecided(format!("it did not take its secrets: {cause}")))
    }
}

//! The TLS contexts of the internal links. QUIC and its fallback get the same identities, key
//! exchange and resumption.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boring::error::ErrorStack;
use boring::ssl::{SslContextBuilder, SslMethod, SslVerifyMode, SslVersion};
use boring::x509::store::{X509Store, X509StoreBuilder};
use boring::x509::verify::X509VerifyFlags;
use boring::x509::{X509, X509StoreContextRef, X509VerifyError};
use qfaas_api::credentials::{Identity, SymmetricKey};

use super::ticket_keys::TicketKeys;
use super::{Holder, Keys};
use crate::attested::Callers;

/// BoringSSL refuses a ticket from the future, and early data whose age is 60 s off. Minting in the
/// middle of that range lets a worker's clock be 30 s behind or ahead.
const MINT_BACKDATING: Duration = Duration::from_secs(30);

/// The longest that TLS 1.3 allows. The certificates inside a ticket end its use sooner.
const TICKET_LIFETIME_SECONDS: u32 = 7 * 86_400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Quic,
    Tls,
}

impl Keys {
    /// Each connection must also be told whom to expect, with `expect_peer`.
    pub fn client_context(
        &self,
        protocol: Protocol,
        post_quantum: bool,
    ) -> Result<SslContextBuilder, ErrorStack> {
        let mut context = self.context(protocol, post_quantum)?;
        context.set_verify(SslVerifyMode::PEER);
        Ok(context)
    }

    /// Takes calls from the other role only: a worker from gateways, a gateway from workers.
    /// A guest is known by its key alone, which must be among `guests`.
    pub fn server_context(
        &self,
        protocol: Protocol,
        post_quantum: bool,
        guests: &Arc<Callers>,
    ) -> Result<SslContextBuilder, ErrorStack> {
        let is_gateway = self.identity == Identity::Gateway;
        let mut context = self.ticket_issuer(protocol, post_quantum, self.ticket_keys.clone())?;
        let guests = Arc::clone(guests);
        context
            .set_verify_callback(MUTUAL, move |trusted, check| welcomes(trusted, check, is_gateway, &guests));
        Ok(context)
    }

    /// Stands in for the worker that holds `ticket_key`, in a handshake that never leaves memory.
    pub fn minting_context(
        &self,
        protocol: Protocol,
        post_quantum: bool,
        ticket_key: &SymmetricKey,
    ) -> Result<SslContextBuilder, ErrorStack> {
        let mut context = self.ticket_issuer(protocol, post_quantum, TicketKeys::new(ticket_key, None)?)?;
        context.set_verify(MUTUAL);
        // SAFETY: the context is live, and the callback is a plain function with the expected signature.
        unsafe { boring_sys::SSL_CTX_set_current_time_cb(context.as_ptr(), Some(backdated_clock)) };
        Ok(context)
    }

    fn ticket_issuer(
        &self,
        protocol: Protocol,
        post_quantum: bool,
        ticket_keys: TicketKeys,
    ) -> Result<SslContextBuilder, ErrorStack> {
        let mut context = self.context(protocol, post_quantum)?;
        ticket_keys.install(&mut context, protocol, self.is_guest);
        // SAFETY: the context is live, and the call only stores a number in it.
        unsafe { boring_sys::SSL_CTX_set_num_tickets(context.as_ptr(), 1) };
        Ok(context)
    }

    fn context(&self, protocol: Protocol, post_quantum: bool) -> Result<SslContextBuilder, ErrorStack> {
        let mut context = SslContextBuilder::new(SslMethod::tls())?;
        context.set_min_proto_version(Some(SslVersion::TLS1_3))?;
        context.set_curves_list(if post_quantum { "X25519MLKEM768" } else { "X25519" })?;
        context.set_certificate(&self.certificate)?;
        context.set_private_key(&self.private_key)?;
        context.set_verify_cert_store(trust_store(&self.authorities)?)?;
        context.set_session_id_context(&session_context(protocol))?;
        // SAFETY: the context is live, and the call only stores a number in it.
        unsafe { boring_sys::SSL_CTX_set_session_psk_dhe_timeout(context.as_ptr(), TICKET_LIFETIME_SECONDS) };
        Ok(context)
    }
}

const MUTUAL: SslVerifyMode = SslVerifyMode::PEER.union(SslVerifyMode::FAIL_IF_NO_PEER_CERT);

pub(crate) fn trust_store(authorities: &[X509]) -> Result<X509Store, ErrorStack> {
    let mut store = X509StoreBuilder::new()?;
    store.try_set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    for authority in authorities {
        store.add_cert(authority)?;
    }
    Ok(store.build())
}

fn welcomes(trusted: bool, check: &mut X509StoreContextRef, is_gateway: bool, guests: &Callers) -> bool {
    if check.error_depth() > 0 {
        return trusted;
    }
    let welcome = match check.current_cert().and_then(Holder::of) {
        Some(Holder { guest: Some(key), .. }) => is_gateway && guests.knows(&key),
        Some(holder) => trusted && (holder.identity == Identity::Gateway) != is_gateway,
        None => false,
    };
    if trusted && !welcome {
        check.set_error(Err(X509VerifyError::APPLICATION_VERIFICATION));
    }
    welcome
}

/// quiche does not compare the limits that a ticket remembers with the server's own, and early data
/// beyond them kills the connection. With them in here, such a ticket is refused instead.
fn session_context(protocol: Protocol) -> Vec<u8> {
    let limits = format!("{} {}", crate::STREAM_WINDOW_BYTES, crate::MAX_STREAMS);
    let mut context = boring::sha::sha256(limits.as_bytes())[..7].to_vec();
    context.push(protocol as u8);
    context
}

unsafe extern "C" fn backdated_clock(_: *const boring_sys::SSL, clock: *mut boring_sys::timeval) {
    let time = (SystemTime::now() - MINT_BACKDATING).duration_since(UNIX_EPOCH).unwrap_or_default();
    // SAFETY: BoringSSL passes a pointer to a `timeval` of its own, for this function to fill.
    unsafe { clock.write(boring_sys::timeval { tv_sec: time.as_secs() as _, tv_usec: 0 }) };
}

#[cfg(test)]
mod tests {
    use qfaas_api::credentials::Secret;

    use super::*;
    use crate::identity::{TicketKey, pod_ticket_key};

    /// If any of these changed, no released handler could open a minted ticket. They are from Python's hashlib.
    #[test]
    fn tickets_keep_their_keys_and_context() {
        let secret = Secret([7; 32]);
        assert_eq!(TicketKey::new(&secret).unwrap().short_name(), 0x5128_2444_83de_bc99);
        assert_eq!(pod_ticket_key(&secret, "a").unwrap().0[..8], 0x5f2e_cb01_2366_88f2_u64.to_be_bytes());
        assert_eq!(session_context(Protocol::Quic), 0x3c1e_09ed_d31f_8100_u64.to_be_bytes());
        assert_eq!(session_context(Protocol::Tls), 0x3c1e_09ed_d31f_8101_u64.to_be_bytes());
    }
}

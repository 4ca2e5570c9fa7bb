//! Sealing and opening session tickets, under the current key or the one before it.

use boring::error::ErrorStack;
use boring::hash::{MessageDigest, hmac_sha512};
use boring::hmac::HmacCtxRef;
use boring::ssl::{SslContextBuilder, SslRef, TicketKeyCallbackResult};
use boring::symm::{Cipher, CipherCtxRef};
use foreign_types::ForeignTypeRef;
use qfaas_api::credentials::SymmetricKey;

use super::Protocol;

/// A ticket key's name, cipher key and MAC key, of 16, 16 and 32 bytes.
#[derive(Clone)]
pub(crate) struct TicketKey([u8; 64]);

impl TicketKey {
    pub fn new(secret: &SymmetricKey) -> Result<Self, ErrorStack> {
        hmac_sha512(&secret.0, b"qfaas session ticket").map(Self)
    }

    /// No secret: every ticket starts with the name.
    pub fn short_name(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

#[derive(Clone)]
pub(super) struct TicketKeys {
    current: TicketKey,
    previous: Option<TicketKey>,
}

impl TicketKeys {
    pub fn new(secret: &SymmetricKey, replaced: Option<&Self>) -> Result<Self, ErrorStack> {
        let current = TicketKey::new(secret)?;
        Ok(Self { current, previous: replaced.map(|keys| keys.current.clone()) })
    }

    pub fn known(&self) -> impl Iterator<Item = &TicketKey> {
        std::iter::once(&self.current).chain(&self.previous)
    }

    /// A guest's tickets are `used_once`.
    pub fn install(self, context: &mut SslContextBuilder, protocol: Protocol, used_once: bool) {
        // SAFETY: the callback reports success only after it has set up both the cipher and the MAC,
        // and when sealing, the key's name and a fresh IV.
        unsafe {
            context.set_ticket_key_callback(move |ssl, name, iv, cipher, mac, sealing| {
                let outcome = if !sealing {
                    self.open(name, iv, cipher, mac)
                } else if used_once {
                    set_ticket_count(ssl);
                    self.seal(name, iv, cipher, mac)
                } else if ticket_still_serves(ssl, protocol) {
                    Ok(TicketKeyCallbackResult::Noop)
                } else {
                    self.seal(name, iv, cipher, mac)
                };
                outcome.unwrap_or(TicketKeyCallbackResult::Error)
            });
        }
    }

    fn seal(
        &self,
        name: &mut [u8; 16],
        iv: &mut [u8; 16],
        cipher: &mut CipherCtxRef,
        mac: &mut HmacCtxRef,
    ) -> Result<TicketKeyCallbackResult, ErrorStack> {
        let key = &self.current.0;
        name.copy_from_slice(&key[..16]);
        boring::rand::rand_bytes(iv)?;
        cipher.init_encrypt(&Cipher::aes_128_cbc(), &key[16..32], iv)?;
        mac.init(&key[32..], &MessageDigest::sha256())?;
        Ok(TicketKeyCallbackResult::Success)
    }

    fn open(
        &self,
        name: &[u8; 16],
        iv: &[u8; 16],
        cipher: &mut CipherCtxRef,
        mac: &mut HmacCtxRef,
    ) -> Result<TicketKeyCallbackResult, ErrorStack> {
        let Some(TicketKey(key)) = self.known().find(|key| key.0.starts_with(name)) else {
            return Ok(TicketKeyCallbackResult::Noop);
        };
        cipher.init_decrypt(&Cipher::aes_128_cbc(), &key[16..32], iv)?;
        mac.init(&key[32..], &MessageDigest::sha256())?;
        Ok(TicketKeyCallbackResult::Success)
    }
}

/// A full handshake gives a stock of tickets, and a resumption replaces the one that it used. The count
/// is the context's, which has one thread, and BoringSSL reads it anew after each ticket.
fn set_ticket_count(ssl: &SslRef) {
    let count = if ssl.session_reused() { 1 } else { crate::attested::TICKETS };
    // SAFETY: the context is live, no other thread uses it, and the call only stores a number in it.
    unsafe { boring_sys::SSL_CTX_set_num_tickets(ssl.ssl_context().as_ptr(), count) };
}

/// A caller whose ticket did its whole job uses it again, which saves both ends making a new one.
fn ticket_still_serves(ssl: &SslRef, protocol: Protocol) -> bool {
    match protocol {
        // SAFETY: the pointer comes from a live reference, and the call only reads through it.
        Protocol::Quic => unsafe { boring_sys::SSL_early_data_accepted(ssl.as_ptr()) == 1 },
        Protocol::Tls => ssl.session_reused(),
    }
}

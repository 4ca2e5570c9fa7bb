//! What ties a report to one connection, and the form in which it travels.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use boring::sha::Sha384;
use boring::ssl::SslRef;

const EXPORTER_LABEL: &str = "EXPERIMENTAL-qfaas-attest-v1";
const DOMAIN: &[u8] = b"qfaas-attest-v1";

pub(super) type Nonce = [u8; 32];
pub(super) type Exported = [u8; 32];

/// A value that only the two ends of this connection know. Each end takes it from its own side.
pub(super) fn export(ssl: &SslRef, nonce: &Nonce) -> Option<Exported> {
    let mut exported = [0; 32];
    ssl.export_keying_material(&mut exported, EXPORTER_LABEL, Some(nonce)).ok().map(|()| exported)
}

/// It is text because some attestation agents take nothing else. `key` is the guest's SPKI.
pub(super) fn report_data(exported: &Exported, key: &[u8], claims: &[u8]) -> [u8; 64] {
    let mut hash = Sha384::new();
    for part in [DOMAIN, exported, key, claims] {
        hash.update(&(part.len() as u32).to_be_bytes());
        hash.update(part);
    }
    let text = URL_SAFE_NO_PAD.encode(hash.finish());
    std::array::from_fn(|index| text.as_bytes()[index])
}

pub(crate) fn join_reply(claims: &[u8], evidence: &[u8]) -> Vec<u8> {
    [&(claims.len() as u32).to_be_bytes(), claims, evidence].concat()
}

/// The claims and the evidence.
pub(crate) fn split_reply(reply: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = reply.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binding_keeps_its_form() {
        // From Python's hashlib and base64.
        assert_eq!(
            &report_data(&[7; 32], b"key", b"claims"),
            b"lDtKctU9oCW8nfDJ2sHtniCPrzke-XNd7gPNDp0d8Im7nAVBLSkTO40x91INp2R5"
        );
    }

    #[test]
    fn another_connection_key_or_claim_gives_another_binding() {
        let bound = report_data(&[7; 32], b"key", b"claims");
        assert_ne!(bound, report_data(&[8; 32], b"key", b"claims"));
        assert_ne!(bound, report_data(&[7; 32], b"kez", b"claims"));
        assert_ne!(bound, report_data(&[7; 32], b"key", b"claimz"));
        assert_ne!(bound, report_data(&[7; 32], b"keyc", b"laims"));
    }

    #[test]
    fn a_reply_that_is_cut_short_is_no_reply() {
        let reply = join_reply(b"claims", b"evidence");
        assert_eq!(split_reply(&reply), Some((&b"claims"[..], &b"evidence"[..])));
        assert!((0..10).all(|length| split_reply(&reply[..length]).is_none()));
        assert_eq!(split_reply(&[0xff; 8]), None);
    }
}

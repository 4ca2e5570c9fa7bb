//! A webhook's signature: the HMAC-SHA256 of its body.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use serde::Deserialize;
use sha2::Sha256;

use crate::refusal::Refusal;

const DIGEST_BYTES: usize = 32;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Hex,
    Base64,
}

pub struct Scheme {
    pub header: String,
    pub prefix: String,
    pub encoding: Encoding,
    /// Any of them will do, so that a secret can be replaced without a gap.
    pub keys: Vec<Hmac<Sha256>>,
    pub max_body_bytes: usize,
    pub body_timeout: Duration,
}

/// Of one request.
pub struct Check {
    claimed: Vec<u8>,
    digests: Vec<Hmac<Sha256>>,
    seen: usize,
    limit: usize,
}

impl Scheme {
    /// Refuses what the headers already rule out, before any of the body is held.
    pub fn begin(&self, claim: Option<&[u8]>, content_length: Option<u64>) -> Result<Check, Refusal> {
        let text = claim.and_then(|claim| claim.strip_prefix(self.prefix.as_bytes()));
        let claimed = text.and_then(|text| match self.encoding {
            Encoding::Hex => hex::decode(text).ok(),
            Encoding::Base64 => STANDARD.decode(text).ok(),
        });
        let claimed = claimed.filter(|bytes| bytes.len() == DIGEST_BYTES).ok_or(Refusal::BadSignature)?;
        let limit = self.max_body_bytes;
        if content_length.is_some_and(|length| length > limit as u64) {
            return Err(Refusal::BodyTooLarge { limit });
        }
        Ok(Check { claimed, digests: self.keys.clone(), seen: 0, limit })
    }
}

impl Check {
    pub fn seen(&self) -> usize {
        self.seen
    }

    pub fn take(&mut self, part: &[u8]) -> Result<(), Refusal> {
        self.seen = self.seen.saturating_add(part.len());
        if self.seen > self.limit {
            return Err(Refusal::BodyTooLarge { limit: self.limit });
        }
        self.digests.iter_mut().for_each(|digest| digest.update(part));
        Ok(())
    }

    /// `verify_slice` compares in constant time, and every key is tried.
    pub fn finish(self) -> Result<(), Refusal> {
        let matches = self.digests.into_iter().filter_map(|digest| digest.verify_slice(&self.claimed).ok());
        if matches.count() > 0 { Ok(()) } else { Err(Refusal::BadSignature) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RFC 4231, test case 2.
    const BODY: &[u8] = b"what do ya want for nothing?";
    const DIGEST: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

    fn verdict(encoding: Encoding, claim: &str, body: &[u8], length: Option<u64>) -> Result<(), Refusal> {
        let keys = ["newer", "Jefe"].map(|key| Hmac::new_from_slice(key.as_bytes()).unwrap()).to_vec();
        let (header, prefix, body_timeout) = (String::new(), "s=".into(), Duration::ZERO);
        let scheme = Scheme { header, prefix, encoding, keys, max_body_bytes: BODY.len(), body_timeout };
        let mut check = scheme.begin(Some(claim.as_bytes()), length)?;
        body.chunks(5).try_for_each(|part| check.take(part))?;
        check.finish()
    }

    #[test]
    fn the_published_digest_passes_in_either_encoding() {
        assert_eq!(verdict(Encoding::Hex, &format!("s={DIGEST}"), BODY, None), Ok(()));
        let base64 = STANDARD.encode(hex::decode(DIGEST).unwrap());
        assert_eq!(verdict(Encoding::Base64, &format!("s={base64}"), BODY, Some(28)), Ok(()));
    }

    #[test]
    fn nothing_else_does() {
        let whole = format!("s={DIGEST}");
        for claim in ["", "s=", DIGEST, &whole[..34], &format!("{whole}00"), &whole.replace('5', "6"), "s=é"]
        {
            assert_eq!(verdict(Encoding::Hex, claim, BODY, None), Err(Refusal::BadSignature), "{claim}");
        }
        assert_eq!(verdict(Encoding::Hex, &whole, &BODY[1..], None), Err(Refusal::BadSignature));
        let too_large = Err(Refusal::BodyTooLarge { limit: 28 });
        assert_eq!(verdict(Encoding::Hex, &whole, &[0; 29], None), too_large);
        assert_eq!(verdict(Encoding::Hex, &whole, b"", Some(u64::MAX)), too_large);
    }
}

//! What the queue keeps beside a body. It outlives this process, and may meet another version of qfaas.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use qfaas_queue::{Error, Lease, Message};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
const MAX_NOTED_BYTES: usize = 256;

/// Of a call, or of its callback. It may hold credentials, so it has no `Debug`.
pub(super) struct Head {
    /// The function, as the caller spelled it.
    pub name: String,
    /// A call's path and query, or a callback's URL.
    pub target: String,
    pub headers: HeaderMap,
}

/// Each byte of a header's value is one character, since it need not be UTF-8.
type Encoded = (String, String, Vec<(String, String)>);

impl Head {
    /// The version's byte, then JSON.
    pub fn with_body(self, body: Bytes) -> Message {
        let latin1 = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
        let headers = self.headers.iter().map(|(name, value)| (name.to_string(), latin1(value))).collect();
        let encoded: Encoded = (self.name, self.target, headers);
        let json = serde_json::to_vec(&encoded).unwrap_or_default();
        Message { head: [&[VERSION], &json[..]].concat().into(), body }
    }

    pub fn read(stored: &[u8]) -> Result<Self, Error> {
        let damaged = || Error::Damaged("its head is unreadable, or was written by a newer qfaas".to_owned());
        stored.strip_prefix(&[VERSION]).and_then(Self::decode).ok_or_else(damaged)
    }

    fn decode(json: &[u8]) -> Option<Self> {
        let (name, target, fields): Encoded = serde_json::from_slice(json).ok()?;
        let mut headers = HeaderMap::new();
        for (name, value) in fields {
            let value: Vec<u8> = value.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>()?;
            headers.try_append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?).ok()?;
        }
        Some(Self { name, target, headers })
    }
}

/// What a call's status shows beyond the queue's own facts. It is kept after the body has gone.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Note {
    pub call_id: String,
    pub status: Option<u16>,
    pub error: Option<String>,
    /// The last attempt whose end was recorded. A crash cut short those since.
    pub ended: u32,
}

impl Note {
    pub fn read(stored: &str) -> Self {
        serde_json::from_str(stored).unwrap_or_default()
    }

    /// The `X-Call-Id` of a leased call, for the log.
    pub fn call_id(lease: &Lease) -> String {
        Self::read(&lease.call().note).call_id
    }

    pub fn write(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// As much of a header's value as a note has room for.
pub(super) fn noted(value: impl AsRef<[u8]>) -> String {
    let bytes = value.as_ref();
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NOTED_BYTES)]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_stays_readable_byte_for_byte() {
        let stored = "\u{1}[\"echo\",\"/a?b\",[[\"x-tag\",\"p\u{ff}\"],[\"x-tag\",\"q\"]]]".as_bytes();
        let head = Head::read(stored).unwrap();
        let tags: Vec<_> = head.headers.get_all("x-tag").iter().map(HeaderValue::as_bytes).collect();
        assert_eq!((&*head.name, &*head.target, tags), ("echo", "/a?b", vec![&b"p\xff"[..], b"q"]));
        assert_eq!(head.with_body(Bytes::new()).head, stored);
        for damaged in [&b""[..], b"\x02[\"a\",\"/\",[]]", &stored[..20]] {
            assert!(matches!(Head::read(damaged), Err(Error::Damaged(_))));
        }
    }
}

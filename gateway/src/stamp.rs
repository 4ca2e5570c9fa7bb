//! The headers that the gateway takes off a call, and those that it puts on the call and its answer.

use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{EXPECT, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};
use qfaas_transport::headers::{self, CALL_ID, FORWARDED_FOR, FORWARDED_HOST, START_TIME};

const SERVED_BY: HeaderName = HeaderName::from_static("x-served-by");
const THIS_GATEWAY: HeaderValue = HeaderValue::from_static(concat!("qfaas/", env!("CARGO_PKG_VERSION")));

/// Where a call came from.
pub(crate) enum Origin {
    Outside {
        address: HeaderValue,
    },
    /// `name` is missing on the `tcp` transport, which proves nobody's identity.
    Worker {
        name: Option<HeaderValue>,
    },
}

/// What a call and its answer both carry.
pub(crate) struct Stamp {
    call_id: HeaderValue,
    start_time: HeaderValue,
}

impl Stamp {
    pub fn on_request(fields: &mut HeaderMap, origin: Origin) -> Self {
        headers::strip_hop_by_hop(fields);
        headers::strip_platform(fields);
        headers::join_cookies(fields);
        // The listener answers it, when the body is first read.
        fields.remove(EXPECT);
        // Grows the map once for all that follows.
        fields.reserve(if matches!(origin, Origin::Outside { .. }) { 5 } else { 7 });
        if let Origin::Outside { address } = origin {
            fields.entry(FORWARDED_FOR).or_insert(address);
        }
        if let Some(host) = fields.get(HOST).cloned() {
            fields.entry(FORWARDED_HOST).or_insert(host);
        }
        let call_id = fields.entry(CALL_ID).or_insert_with(new_call_id).clone();
        let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let start_time = HeaderValue::from(nanos as u64);
        fields.insert(START_TIME, start_time.clone());
        Self { call_id, start_time }
    }

    pub fn on_response(self, fields: &mut HeaderMap) {
        fields.insert(CALL_ID, self.call_id);
        fields.insert(START_TIME, self.start_time);
        fields.insert(SERVED_BY, THIS_GATEWAY);
    }
}

/// It labels a call in logs and grants nothing, so it need not come from a secure generator.
pub(crate) fn new_call_id() -> HeaderValue {
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid();
    let mut text = uuid::Uuid::encode_buffer();
    HeaderValue::from_str(id.hyphenated().encode_lower(&mut text)).unwrap_or(HeaderValue::from_static(""))
}

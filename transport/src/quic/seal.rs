//! Proof that a body of unknown length has ended, and was not cut.
//!
//! When quiche resets a stream that has unsent data, it also sends a FIN, and that may arrive first: early
//! data carries no resets. So such a message announces a trailer section, and is whole only with it.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};
use quiche::h3::{Header, HeaderRef, NameValue};

const NAME: &str = "x-qfaas-sealed";
const VALUE: &str = "1";

/// For a message that has a body. Adds the announcement if it needs one, and says so.
pub(super) fn announce(headers: &HeaderMap, fields: &mut Vec<HeaderRef<'_>>) -> bool {
    let is_needed = !headers.contains_key(CONTENT_LENGTH);
    if is_needed {
        fields.push(HeaderRef::new(NAME.as_bytes(), VALUE.as_bytes()));
    }
    is_needed
}

/// For a body that has none of its own.
pub(super) fn trailers() -> HeaderMap {
    HeaderMap::from_iter([(HeaderName::from_static(NAME), HeaderValue::from_static(VALUE))])
}

/// True if the section had it.
pub(super) fn remove(section: &mut Vec<Header>) -> bool {
    let fields = section.len();
    section.retain(|field| field.name() != NAME.as_bytes());
    section.len() < fields
}

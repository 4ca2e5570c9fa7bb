//! Agreeing on the protocol's version, with no exchange: a request is in one version, and a receiver
//! that lacks it runs nothing and names its own. That refusal has the same form in every version.

use http::{HeaderMap, HeaderName, HeaderValue, Response};
use qfaas_api::protocol::{CURRENT, FIRST, Mismatch, SPOKEN};

use crate::replay::Refusal;

const VERSION: HeaderName = HeaderName::from_static("x-qfaas-protocol");

const _: () = assert!(CURRENT == FIRST, "from the second version on, each request must carry `VERSION`");

/// Removes the request's version, and says whether this release speaks it.
pub(crate) fn is_spoken(request: &mut HeaderMap) -> bool {
    let version = request.remove(VERSION).map_or(Some(FIRST), |named| named.to_str().ok()?.parse().ok());
    version.is_some_and(|version| SPOKEN.contains(version))
}

pub(crate) fn name_spoken(refusal: &mut HeaderMap) {
    refusal.extend(HeaderValue::try_from(SPOKEN.to_string()).ok().map(|spoken| (VERSION, spoken)));
}

/// What the peer speaks, if this is its refusal of our version.
pub(crate) fn mismatch<B>(response: &Response<B>) -> Option<Mismatch> {
    Refusal::of(response).filter(|refusal| *refusal == Refusal::Version)?;
    response.headers().get(VERSION)?.to_str().ok()?.parse().ok().map(Mismatch)
}

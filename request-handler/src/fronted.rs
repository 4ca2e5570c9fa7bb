//! A standalone handler that stands in for an image's watchdog, behind a worker's handler: in a pod, or in a
//! container whose script starts the watchdog. The one in front is its only caller, vouches for each call,
//! and drains before it is stopped.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use http::{HeaderMap, HeaderName, HeaderValue};
use qfaas_api::pod::{IN_POD, PYTHON_DIR, TOOLS_DIR};
use qfaas_api::watchdog::FRONTED_VARIABLE;
use qfaas_transport::headers;

/// Tells the fronted handler's own errors from those that a function without one has passed on.
const OWN_ERROR: HeaderName = HeaderName::from_static("x-qfaas-inner");

pub fn is_fronted() -> bool {
    env::var_os(FRONTED_VARIABLE).is_some()
}

/// Nobody outside a pod can read its image's own `PYTHONPATH`, which a variable in the pod would replace.
pub fn python_path() -> Option<(&'static str, OsString)> {
    env::var_os(FRONTED_VARIABLE).filter(|place| place == IN_POD)?;
    let mut path = env::var_os("PYTHONPATH").unwrap_or_default();
    if !path.is_empty() {
        path.push(":");
    }
    path.push(Path::new(TOOLS_DIR).join(PYTHON_DIR));
    Some(("PYTHONPATH", path))
}

pub fn vouch_for_error(answer: &mut HeaderMap) {
    if answer.contains_key(headers::ERROR) {
        answer.insert(OWN_ERROR, HeaderValue::from_static("1"));
    }
}

/// At the handler in front.
pub fn strip_claims(answer: &mut HeaderMap) {
    let code = answer.get(headers::ERROR).filter(|_| answer.contains_key(OWN_ERROR)).cloned();
    headers::strip_platform(answer);
    answer.extend(code.map(|code| (headers::ERROR, code)));
}

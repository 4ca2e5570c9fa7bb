//! Keeping other pages out: the requests that are refused, and the headers on every answer.

use http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, ORIGIN};
use http::{HeaderMap, HeaderValue, Response, StatusCode, request};
use qfaas_transport::{Body, platform_error};

use super::{DashboardOrigin, DashboardPlace};
use crate::Guard;

const ALWAYS: [(&str, &str); 8] = [
    ("cache-control", "no-store"),
    // A page that opens the dashboard keeps no handle on it.
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Functions' pages are on the same site, and would share a process of the browser with this one.
    ("origin-agent-cluster", "?1"),
    ("referrer-policy", "same-origin"),
    // nginx would hold back the lines of a log.
    ("x-accel-buffering", "no"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];
const DATA_POLICY: HeaderValue =
    HeaderValue::from_static("sandbox; default-src 'none'; frame-ancestors 'none'");

pub(super) fn protect(fields: &mut HeaderMap) {
    for (name, value) in ALWAYS {
        fields.insert(name, HeaderValue::from_static(value));
    }
    fields.entry(CONTENT_SECURITY_POLICY).or_insert(DATA_POLICY);
}

/// An answer that a script can read, and that no browser shows or runs.
pub(super) fn as_data(status: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    response.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    response
}

/// For all but the page's files.
pub(super) fn refusal(
    head: &request::Parts,
    guard: &Guard,
    place: &DashboardPlace,
) -> Option<Response<Body>> {
    let origin = place.origin.as_ref();
    if is_from_another_page(&head.headers, origin) {
        let message = "The dashboard takes requests from its own page only. If a proxy changes the host's \
                       name, set --dashboard-url to the address that the browser shows.";
        return Some(platform_error(StatusCode::FORBIDDEN, "forbidden", message));
    }
    // A port on the network goes by names that only its operator knows. On loopback, a site that has pointed
    // its name here could guess passwords, and so lock out the operator, whose address it shares.
    if guard.needs_password() && !place.listen.ip().is_loopback() {
        return None;
    }
    let is_own = |host: &String| origin.is_some_and(|origin| origin.host() == host);
    let host = guard.strange_host(&head.uri, &head.headers).filter(|host| !is_own(host))?;
    let message = format_args!(
        "The dashboard does not answer as {host:?}, since another site could be behind that name. \
         If it is yours, set --dashboard-url to the address that the browser shows."
    );
    Some(platform_error(StatusCode::FORBIDDEN, "forbidden", message))
}

/// A function's page is on the same site, so only the same origin will do.
fn is_from_another_page(fields: &HeaderMap, own: Option<&DashboardOrigin>) -> bool {
    if let Some(relation) = fields.get("sec-fetch-site") {
        return relation != "same-origin";
    }
    // Browsers send that only to HTTPS and loopback. With no Origin either, this is a read or no browser.
    let Some(origin) = fields.get(ORIGIN) else { return false };
    let origin = origin.to_str().unwrap_or_default();
    let names_this_host = origin
        .split_once("://")
        .zip(fields.get(HOST))
        .is_some_and(|((_, authority), host)| host.as_bytes().eq_ignore_ascii_case(authority.as_bytes()));
    !names_this_host && own.is_none_or(|own| own.to_string() != origin)
}

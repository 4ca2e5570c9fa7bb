//! The headers that qfaas owns, and the clean-up that each hop owes a message.

use std::time::Duration;

use http::header::{CONNECTION, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::header::{CONTENT_LENGTH, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, Version, request};

pub const TRANSPORT: HeaderName = HeaderName::from_static("x-qfaas-transport");
pub const ATTESTATION: HeaderName = HeaderName::from_static("x-qfaas-attestation");
pub const ERROR: HeaderName = HeaderName::from_static("x-qfaas-error");
pub const CALLER: HeaderName = HeaderName::from_static("x-qfaas-caller");
pub const CHAIN: HeaderName = HeaderName::from_static("x-qfaas-chain");
pub const DEADLINE: HeaderName = HeaderName::from_static("x-qfaas-deadline");
/// From a gateway that has no other replica to try: a full handler may hold the call for a moment.
pub const MAY_WAIT: HeaderName = HeaderName::from_static("x-qfaas-may-wait");
/// Names one queued call. Whoever knows it may see and cancel that call.
pub const ASYNC_ID: HeaderName = HeaderName::from_static("x-qfaas-async-id");
/// Counts the runs of a queued call, from 1.
pub const ATTEMPT: HeaderName = HeaderName::from_static("x-qfaas-attempt");
pub const CALL_ID: HeaderName = HeaderName::from_static("x-call-id");
pub const START_TIME: HeaderName = HeaderName::from_static("x-start-time");
pub const DURATION: HeaderName = HeaderName::from_static("x-duration-seconds");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

/// Removes the headers that describe one connection, and those that `Connection` names.
/// `TE: trailers` stays, because it tells the function that the caller can take them.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(is_hop_by_hop) {
        return;
    }
    let named: Vec<HeaderName> = tokens(headers, &CONNECTION)
        .filter(|token| !token.eq_ignore_ascii_case("keep-alive") && !token.eq_ignore_ascii_case("close"))
        .filter_map(|token| token.parse().ok())
        .collect();
    let takes_trailers = tokens(headers, &TE).any(|token| token.eq_ignore_ascii_case("trailers"));
    if headers.contains_key(TRANSFER_ENCODING) {
        // The chunks framed this message, so a length beside them is not to be trusted.
        headers.remove(CONTENT_LENGTH);
    }
    remove_where(headers, |name| is_hop_by_hop(name) || named.contains(name));
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// Removes every `X-Qfaas-*` header, so that nobody can speak for the platform. The mark of a
/// WebSocket stays: the first hop and the last set or remove that one themselves.
pub fn strip_platform(headers: &mut HeaderMap) {
    strip_platform_but(headers, &[]);
}

/// The same, except for `kept`.
pub fn strip_platform_but(headers: &mut HeaderMap, kept: &[HeaderName]) {
    // CGI and WSGI read `_` as `-`, and some servers any other sign too, so those would pass for it.
    remove_where(headers, |name| {
        matches!(name.as_str().as_bytes(), [b'x', first, b'q', b'f', b'a', b'a', b's', second, ..]
            if !first.is_ascii_alphanumeric() && !second.is_ascii_alphanumeric())
            && *name != crate::upgrade::MARK
            && !kept.contains(name)
    });
}

/// The same, except for the chain and the deadline, which a function passes on and which grant nothing.
pub fn strip_platform_but_context(headers: &mut HeaderMap) {
    strip_platform_but(headers, &[CHAIN, DEADLINE]);
}

/// Reads `X-Qfaas-Deadline`: the whole milliseconds that remain. Any clock can add the result.
pub fn read_deadline(value: &HeaderValue) -> Option<Duration> {
    let millis: u64 = value.to_str().ok()?.parse().ok()?;
    Some(Duration::from_millis(millis.min(u32::MAX.into())))
}

/// `X-Call-Id` for a log: empty if there is none, and cut short, since a caller chooses it.
pub fn call_id(headers: &HeaderMap) -> String {
    const MAX_BYTES: usize = 128;
    let id = headers.get(CALL_ID).map(HeaderValue::as_bytes).unwrap_or_default();
    String::from_utf8_lossy(&id[..id.len().min(MAX_BYTES)]).into_owned()
}

/// Joins the cookies that HTTP/2 and HTTP/3 may split: HTTP/1.1 allows one `Cookie` line.
pub fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_none() {
        return;
    }
    let crumbs: Vec<&[u8]> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
        headers.insert(COOKIE, joined);
    }
}

/// Appends a `Server-Timing` entry, in milliseconds with three decimals.
pub fn add_timing(headers: &mut HeaderMap, name: &str, duration: Duration, description: Option<&str>) {
    let micros = duration.as_micros() as u64;
    let mut entry = String::with_capacity(64);
    entry.extend([name, ";dur=", itoa::Buffer::new().format(micros / 1000), "."]);
    entry.push_str(&itoa::Buffer::new().format(1000 + micros % 1000)[1..]);
    if let Some(description) = description {
        entry.extend([";desc=\"", description, "\""]);
    }
    if let Ok(value) = HeaderValue::try_from(entry) {
        // Only a map that is at its size limit refuses, and the timing is not worth an error.
        let _ = headers.try_append(SERVER_TIMING, value);
    }
}

/// Gives a request that came with an absolute URI the form used everywhere else.
pub fn to_origin_form(head: &mut request::Parts) {
    head.version = Version::HTTP_11;
    let Some(authority) = head.uri.authority() else { return };
    if !head.headers.contains_key(HOST)
        && let Ok(host) = HeaderValue::from_str(authority.as_str())
    {
        let _ = head.headers.try_insert(HOST, host);
    }
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
}

/// The size that HTTP/2 and HTTP/3 hold against their limit on a header section.
pub fn section_size(headers: &HeaderMap) -> usize {
    const FIELD_OVERHEAD: usize = 32;
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + FIELD_OVERHEAD).sum()
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

pub(crate) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let entries =
        headers.get_all(name).into_iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    entries.filter_map(|entry| str::from_utf8(entry.trim_ascii()).ok())
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: Vec<HeaderName> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(fields: &[(&'static str, &'static str)]) -> HeaderMap {
        fields.iter().map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value))).collect()
    }

    #[test]
    fn connection_headers_go_and_the_rest_stay() {
        let mut headers = map(&[
            ("connection", "keep-alive, X-Private, TE"),
            ("x-private", "1"),
            ("keep-alive", "timeout=5"),
            ("te", "gzip, trailers"),
            ("transfer-encoding", "chunked"),
            ("content-length", "3"),
            ("x-tag", "p"),
            ("x-tag", "q"),
        ]);
        strip_hop_by_hop(&mut headers);
        assert_eq!(headers, map(&[("te", "trailers"), ("x-tag", "p"), ("x-tag", "q")]));
    }

    #[test]
    fn an_unreadable_entry_does_not_hide_the_rest_of_its_list() {
        let mut headers = map(&[("x-private", "1"), ("x-tag", "p")]);
        headers.insert(CONNECTION, HeaderValue::from_bytes(b"x-private, \xff").unwrap());
        strip_hop_by_hop(&mut headers);
        assert_eq!(headers, map(&[("x-tag", "p")]));
    }

    #[test]
    fn platform_claims_go_in_either_spelling() {
        let mut headers = map(&[("X-Qfaas-Caller", "a"), ("x_qfaas.caller", "a"), ("x-qfaasy", "b")]);
        strip_platform(&mut headers);
        assert_eq!(headers, map(&[("x-qfaasy", "b")]));
    }

    #[test]
    fn split_cookies_become_one_line() {
        let mut headers = map(&[("cookie", "a=1"), ("cookie", "b=2")]);
        join_cookies(&mut headers);
        assert_eq!(headers, map(&[("cookie", "a=1; b=2")]));
    }

    #[test]
    fn timing_keeps_leading_zeros() {
        let mut headers = HeaderMap::new();
        add_timing(&mut headers, "hop", Duration::from_micros(12_034), Some("tls"));
        assert_eq!(headers, map(&[("server-timing", "hop;dur=12.034;desc=\"tls\"")]));
    }
}

//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use std::mem::discriminant;
use std::time::Instant;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue};

use self::check::text;
pub(crate) use self::check::{Check, check, pairs};
use crate::attested::binding::{join_reply, split_reply};
use crate::headers;
use crate::identity::certificate::{dns_name, parse_name};
use crate::replay::Attempt;
use crate::stats::report::{ROOM_BYTES, passed_on};

pub fn checks() -> Vec<Check> {
    let names =
        ["gateway.qfaas.internal", "r7.a.shop.function.qfaas.internal", "r1.a.b.guest.qfaas.internal"];
    let fields = [
        "connection close, X-A\nx-a 1\nx-b 2\nte gzip,trailers\ntransfer-encoding chunked\ncontent-length 3",
        "x-qfaas-caller a.b\nx_qfaas.chain a\nx-qfaas-deadline 1500\ncookie a=1\ncookie b=2\nupgrade h2c",
    ];
    let mut checks = vec![
        check("attempt-id", attempts, &["1.2.1700000000000.e", "9.0.5.l", "1.2.3.400.77"]),
        check("link-report", link_reports, &["in.copy=2,out.sent=4294967295,in.later=1,in.lost=7,"]),
        check("attestation-reply", attestation_replies, &[b"\0\0\0\x02{}evidence"]),
        check("certificate-name", certificate_names, &names),
        check("header-lists", header_lists, &fields),
    ];
    checks.extend(crate::quic::fuzzing::checks());
    checks.extend(crate::socket::framing::fuzzing::checks());
    checks
}

fn attempts(input: &[u8]) -> Option<()> {
    let attempt = Attempt::parse(&HeaderValue::from_bytes(input).ok()?)?;
    // Writing rounds the lead up, so the very largest does not come back.
    let again = Attempt::parse(&attempt.to_header())?;
    let id = |of: Attempt| (of.sender, of.sequence, of.first_sent, discriminant(&of.sending));
    assert_eq!(id(again), id(attempt));
    let fields = text(input)?.split('.').map(str::parse::<u64>);
    assert!(fields.take(3).eq([attempt.sender, attempt.sequence, attempt.first_sent].map(Ok)));
    Some(())
}

fn link_reports(input: &[u8]) -> Option<()> {
    let written = passed_on(&HeaderValue::from_bytes(input).ok()?)?;
    assert!(written.len() <= ROOM_BYTES);
    assert_eq!(passed_on(&written), Some(written));
    Some(())
}

fn attestation_replies(input: &[u8]) -> Option<()> {
    let (claims, evidence) = split_reply(input)?;
    assert_eq!(join_reply(claims, evidence), input);
    Some(())
}

fn certificate_names(input: &[u8]) -> Option<()> {
    let identity = parse_name(text(input)?)?;
    assert!(input.ends_with(b".qfaas.internal"));
    assert_eq!(parse_name(&dns_name(&identity)), Some(identity));
    Some(())
}

fn header_lists(input: &[u8]) -> Option<()> {
    let field = |(name, value)| HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok());
    let before: HeaderMap = pairs(input).map(field).collect::<Option<_>>()?;
    if let Some(left) = before.get(headers::DEADLINE).and_then(headers::read_deadline) {
        assert!(Instant::now().checked_add(left).is_some());
    }
    let mut after = before.clone();
    headers::strip_hop_by_hop(&mut after);
    headers::strip_platform(&mut after);
    headers::join_cookies(&mut after);

    let lists = before.get_all(CONNECTION).iter();
    let named: Vec<_> = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).collect();
    for name in after.keys().filter(|name| ![TE, crate::upgrade::MARK].contains(name) && *name != "close") {
        assert!(![CONNECTION, TRANSFER_ENCODING, UPGRADE].contains(name));
        assert!(!named.iter().any(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_ref())), "{name}");
        // As a CGI variable.
        assert!(!name.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "_").starts_with("x_qfaas_"));
        assert!(*name == COOKIE || after.get_all(name) == before.get_all(name));
    }
    assert!(!(before.contains_key(TRANSFER_ENCODING) && after.contains_key(CONTENT_LENGTH)));
    assert!(after.get_all(COOKIE).iter().count() <= 1 && after.get(TE).is_none_or(|te| te == "trailers"));
    Some(())
}

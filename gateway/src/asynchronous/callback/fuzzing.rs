//! Properties of the readers of callback URLs, of the list of receivers, and of addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::url::{CallbackUrl, Host, redacted};
use super::{AllowedReceiver, ranges};
use crate::fuzzing::{Check, check, text};

pub(crate) fn checks() -> Vec<Check> {
    let urls =
        ["https://u:p%40@Hooks.test.:8443/a?token=b#c", "http://192.0.2.1", "http://[::ffff:c000:201]:80?a"];
    let entries =
        ["hooks.test:443", "*.a.test", "192.0.2.0/24:80", "2001:db8::/32", "[2001:db8::1]:8", "public"];
    vec![
        check("callback-url", callback_urls, &urls),
        check("callback-receiver", receivers, &entries),
        check("callback-address", addresses, &[[192, 0, 2, 1], [10, 0, 0, 1], [127, 0, 0, 1]]),
    ]
}

fn callback_urls(input: &[u8]) -> Option<()> {
    let url = CallbackUrl::parse(input).ok()?;
    assert!(url.target.path().starts_with('/') && url.target.authority().is_none() && url.port != 0);
    if let Some(name) = url.host.name() {
        // Every form that a resolver reads as an address ends in a number.
        let last = name.rsplit('.').next()?;
        assert!(!last.bytes().all(|byte| byte.is_ascii_digit()), "{name}");
        assert!(url.host_header.to_str().is_ok_and(|server| server.to_lowercase().starts_with(name)));
    }
    let shown = CallbackUrl::parse(redacted(text(input)?).as_bytes());
    // One of the greatest length may have gained a slash.
    let shown = shown.inspect_err(|cause| assert!(cause.contains("longer"), "{cause}")).ok()?;
    assert!(shown.authorization.is_none() && shown.target.query().is_none());
    assert_eq!((shown.https, shown.host, shown.port), (url.https, url.host, url.port));
    Some(())
}

fn receivers(input: &[u8]) -> Option<()> {
    let written = text(input)?.trim();
    let entry: AllowedReceiver = written.parse().ok()?;
    // Only a wildcard or a network allows what it does not name. No entry can spell these two.
    let (name, address) =
        (Host::Name("no name".to_owned()), IpAddr::V6(Ipv4Addr::LOCALHOST.to_ipv6_mapped()));
    assert!(!entry.matches(&name, 80, Some(address)) || written.contains(['*', '/']));
    // It allows the URL that it spells.
    if let Ok(url) = CallbackUrl::parse(format!("http://{written}").as_bytes())
        && !written.contains('/')
    {
        let address = if let Host::Address(address) = url.host { Some(address) } else { None };
        assert!(entry.matches(&url.host, url.port, address));
    }
    Some(())
}

/// No spelling of an IPv4 address in IPv6 is more open than the address itself.
fn addresses(input: &[u8]) -> Option<()> {
    let address = Ipv4Addr::from(*input.first_chunk::<4>()?);
    let is_special = address.is_private() || address.is_loopback() || address.is_link_local();
    assert!(!(ranges::is_public(address.into()) && (is_special || address.is_multicast())));
    let bits = u128::from(address.to_bits());
    let (nat64, six_to_four, teredo) =
        ((0x64_ff9b << 96) | bits, (0x2002 << 112) | (bits << 80), (0x2001 << 112) | (bits << 64));
    for spelling in [address.to_ipv6_mapped().to_bits(), nat64, six_to_four, teredo].map(Ipv6Addr::from_bits)
    {
        assert!(ranges::is_public(address.into()) || !ranges::is_public(spelling.into()), "{spelling}");
        assert!(ranges::forbidden(address.into()).is_none() || ranges::forbidden(spelling.into()).is_some());
    }
    Some(())
}

//! The kinds of value that flags of several commands take.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use qfaas_api::duration;

const UNITS: [(&str, u64); 9] = [
    ("", 1),
    ("k", 1_000),
    ("m", 1_000_000),
    ("g", 1_000_000_000),
    ("t", 1_000_000_000_000),
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("gi", 1 << 30),
    ("ti", 1 << 40),
];

/// As Kubernetes writes them, or with a `B` after.
pub fn bytes(text: &str) -> Option<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit).trim_start();
    let (_, factor) = UNITS.iter().find(|(name, _)| *name == unit)?;
    number.parse::<u64>().ok()?.checked_mul(*factor)
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    bytes(text).filter(|bytes| *bytes > 0).ok_or("write a whole number above 0, such as 65536, 16Mi or 2GB")
}

/// For the `NonZero` types, whose own message speaks of types.
pub fn count<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "write a whole number above 0")
}

/// A bare port is on loopback. Of a name's addresses, IPv4 comes first.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write PORT or HOST:PORT, such as 8080, 0.0.0.0:8080 or [::1]:8080".to_owned())
}

pub fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = duration::parse(text).map_err(|error| error.to_string())?;
    if limit.is_zero() { Err("it must be more than 0s".to_owned()) } else { Ok(limit) }
}

pub fn at_least(least: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let given = duration::parse(text).map_err(|error| error.to_string())?;
        if given < least { Err(format!("it must be at least {least:?}")) } else { Ok(given) }
    }
}

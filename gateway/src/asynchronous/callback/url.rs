//! Reading a callback URL. It is strict, so that no resolver can see another host in it than we did.

use std::net::{IpAddr, Ipv6Addr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

const MAX_URL_BYTES: usize = 8192;
const MAX_NAME_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Host {
    /// In lower case, and with its final dot if it had one.
    Name(String),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address: Ipv6Addr =
                inner.parse().map_err(|_| "its IPv6 address is not valid, or has a zone")?;
            return Ok(Self::Address(address.to_canonical()));
        }
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(IpAddr::V4(address)));
        }
        let name = text.to_ascii_lowercase();
        let mut labels = name.strip_suffix('.').unwrap_or(&name).rsplit('.');
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > MAX_NAME_BYTES || !labels.clone().all(is_label) {
            return Err("its host is no DNS name in ASCII");
        }
        // A resolver reads 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
        if labels.next().is_some_and(is_number) {
            return Err("its IPv4 address is not written as four decimal numbers");
        }
        Ok(Self::Name(name))
    }

    /// Without the final dot.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name.trim_end_matches('.')),
            Self::Address(_) => None,
        }
    }
}

fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// Splits `HOST` or `HOST:PORT`.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    match text.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        None => Ok((text, None)),
        Some((host, digits)) => match digits.parse() {
            Ok(port @ 1..) if !digits.starts_with('+') => Ok((host, Some(port))),
            _ => Err("its port is not a number from 1 to 65535"),
        },
    }
}

pub(super) struct CallbackUrl {
    pub https: bool,
    pub host: Host,
    pub port: u16,
    pub host_header: HeaderValue,
    pub target: Uri,
    /// From `user:password@`.
    pub authorization: Option<HeaderValue>,
}

impl CallbackUrl {
    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        const FORM: &str = "it is not an http:// or https:// URL, percent-encoded";
        if text.len() > MAX_URL_BYTES {
            return Err("it is longer than 8192 bytes");
        }
        let uri = Uri::try_from(text).ok().filter(|_| text.is_ascii()).ok_or(FORM)?;
        let https = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err(FORM),
        };
        let authority = uri.authority().ok_or(FORM)?.as_str();
        let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = split_port(server)?;
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            https,
            host: Host::parse(host)?,
            port: port.unwrap_or(if https { 443 } else { 80 }),
            host_header: server.parse().map_err(|_| FORM)?,
            target: PathAndQuery::try_from(format!("{}{query}", uri.path())).map_err(|_| FORM)?.into(),
            authorization: basic(login),
        })
    }

    /// What the receiver's certificate must hold, if there is to be one.
    pub fn tls_name(&self) -> Option<String> {
        self.https.then(|| match &self.host {
            Host::Name(name) => name.trim_end_matches('.').to_owned(),
            Host::Address(address) => address.to_string(),
        })
    }
}

fn basic(login: &str) -> Option<HeaderValue> {
    if login.is_empty() {
        return None;
    }
    let mut pair: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        pair.push(b':');
    }
    format!("Basic {}", STANDARD.encode(pair)).try_into().ok()
}

/// For logs and status: without the login and the query, where tokens are kept.
pub(crate) fn redacted(url: &str) -> String {
    match CallbackUrl::parse(url.as_bytes()) {
        Ok(url) => {
            let (scheme, server) = (if url.https { "https" } else { "http" }, url.host_header);
            format!("{scheme}://{}{}", server.to_str().unwrap_or_default(), url.target.path())
        }
        Err(_) => "(not a URL)".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<CallbackUrl, &'static str> {
        CallbackUrl::parse(text.as_bytes())
    }

    #[test]
    fn the_parts_are_those_that_a_browser_sees() {
        let url = parsed("HTTPS://a%40b:p%3Aq@Hooks.Example.com./x/../y?k=%2F#part").unwrap();
        assert_eq!((url.port, url.tls_name().as_deref()), (443, Some("hooks.example.com")));
        assert_eq!(url.target, "/x/../y?k=%2F");
        assert_eq!(url.authorization.unwrap(), format!("Basic {}", STANDARD.encode("a@b:p:q")));
        assert_eq!(parsed("http://h?q").unwrap().target, "/?q");
        let url = parsed("http://trusted.example@[::ffff:10.0.0.1]:81").unwrap();
        assert_eq!((url.host, url.port), (Host::Address([10, 0, 0, 1].into()), 81));
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        let hosts = "2130706433 0x7f000001 0x7f.1 0177.0.0.1 127.1 127.0.0.1. 1.2.3.4.5 0 [::1%25lo] [1.2.3.4] \
            ::1 a..b . a:0 a:65536 a:+1 a: :80 a%2eb a\\@b [::1]x é.example";
        for host in hosts.split(' ') {
            assert!(parsed(&format!("http://{host}/")).is_err(), "{host}");
        }
        let long = format!("http://a/{}", "x".repeat(MAX_URL_BYTES));
        for url in ["", "/done", "a:80", "ftp://a/", "file:///etc", "http://", "http://a/b c", &long] {
            assert!(parsed(url).is_err(), "{url}");
        }
    }

    #[test]
    fn tokens_are_left_out_of_what_is_shown() {
        assert_eq!(redacted("https://me:secret@a.example:8/b?token=secret"), "https://a.example:8/b");
        assert!(!redacted("secret").contains("secret"));
    }
}

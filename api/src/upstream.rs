//! `upstream_url`: where a function in `http` mode says that it listens.

use std::net::Ipv6Addr;
use std::str::FromStr;

use http::Uri;
use http::uri::{Authority, Scheme};

/// Of these variables, the first that is set counts.
pub const VARIABLES: [&str; 2] = ["http_upstream_url", "upstream_url"];

#[derive(Debug, PartialEq, Eq)]
pub struct UpstreamUrl {
    pub host: String,
    pub port: u16,
    pub path_prefix: String,
}

impl FromStr for UpstreamUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = || {
            let uri: Uri = text.parse().ok()?;
            let authority = uri.authority()?;
            let port = match authority.as_str().strip_prefix(authority.host())? {
                "" => 80,
                port => port.strip_prefix(':')?.parse().ok()?,
            };
            let host = host_of(authority)?;
            (uri.scheme() == Some(&Scheme::HTTP) && uri.query().is_none() && port != 0).then(|| Self {
                host: host.to_owned(),
                port,
                path_prefix: uri.path().trim_end_matches('/').to_owned(),
            })
        };
        parsed().ok_or_else(|| format!("{text:?} is not a URL like http://127.0.0.1:5000"))
    }
}

/// Without its brackets, which only an IPv6 address may have. `Uri` takes them anywhere, and an empty host.
pub fn host_of(authority: &Authority) -> Option<&str> {
    let host = authority.host();
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().ok().map(|_| address),
        None => Some(host).filter(|name| !name.is_empty() && !name.contains(['[', ']'])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_urls_that_it_would_misread() {
        for text in
            ["127.0.0.1:5000", "https://a", "http://a:99999", "http://a:0", "http://u@a", "http://a/?q"]
        {
            assert!(text.parse::<UpstreamUrl>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_needs_a_host() {
        let host = |text: &str| text.parse::<UpstreamUrl>().ok().map(|url| url.host);
        assert_eq!(
            ["http://:80", "http://[]:80", "http://z[t1]/", "http://[a]", "http://[::1]:80"].map(host),
            [None, None, None, None, Some("::1".into())]
        );
    }
}

//! Where a provider is.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri};
use qfaas_api::upstream::host_of;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderUrl {
    https: bool,
    authority: Authority,
    /// Empty, or a path with no final slash.
    base: String,
}

impl ProviderUrl {
    pub fn is_https(&self) -> bool {
        self.https
    }

    pub fn is_loopback(&self) -> bool {
        self.host().eq_ignore_ascii_case("localhost")
            || self.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub(crate) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.https { 443 } else { 80 })
    }

    pub(crate) fn host_header(&self) -> HeaderValue {
        HeaderValue::from_str(self.authority.as_str()).unwrap_or(HeaderValue::from_static("provider"))
    }

    /// `None` if the target would be too long.
    pub(crate) fn target(&self, path: impl fmt::Display) -> Option<Uri> {
        PathAndQuery::try_from(format!("{}{path}", self.base)).ok().map(Uri::from)
    }
}

impl FromStr for ProviderUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write http://HOST:PORT or https://HOST:PORT, such as http://127.0.0.1:8081/";
        let uri: Uri = text.trim().parse().map_err(|_| FORM)?;
        let authority = uri.authority().filter(|authority| host_of(authority).is_some()).ok_or(FORM)?;
        if authority.as_str().contains('@') {
            return Err("it must not hold credentials: they are files in secret_mount_path");
        }
        let has_bad_port =
            authority.as_str() != authority.host() && matches!(authority.port_u16(), None | Some(0));
        if has_bad_port || uri.query().is_some() || !matches!(uri.scheme_str(), Some("http" | "https")) {
            return Err(FORM);
        }
        Ok(Self {
            https: uri.scheme_str() == Some("https"),
            authority: authority.clone(),
            base: uri.path().trim_end_matches('/').to_owned(),
        })
    }
}

/// With no scheme, since a qfaas provider is reached by TLS under either.
impl fmt::Display for ProviderUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.authority, self.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_brackets_are_no_host() {
        assert!("http://[]:8081".parse::<ProviderUrl>().is_err());
        assert_eq!("http://[::1]:8081".parse::<ProviderUrl>().unwrap().host(), "::1");
    }
}

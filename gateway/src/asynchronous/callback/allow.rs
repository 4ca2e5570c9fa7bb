//! The operator's list of receivers.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

use super::ranges;
use super::url::{Host, split_port};

/// One entry of the list.
#[derive(Clone, Debug)]
pub struct AllowedReceiver {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    Any,
    Public,
    Name(String),
    /// With the dot before it.
    Below(String),
    Address(IpAddr),
    Network(IpNet),
}

impl AllowedReceiver {
    /// With no address, whether it could match once the name is resolved.
    pub(super) fn matches(&self, host: &Host, port: u16, address: Option<IpAddr>) -> bool {
        self.port.is_none_or(|own| own == port)
            && match &self.hosts {
                Hosts::Any => true,
                Hosts::Public => address.is_none_or(ranges::is_public),
                Hosts::Name(name) => host.name() == Some(name),
                Hosts::Below(domain) => host.name().is_some_and(|name| name.ends_with(domain)),
                Hosts::Address(own) => address.is_none_or(|address| address == *own),
                Hosts::Network(network) => address.is_none_or(|address| network.contains(&address)),
            }
    }

    /// Only an address with its port is so deliberate as to open what is closed by default.
    pub(super) fn is_exactly(&self, address: SocketAddr) -> bool {
        matches!(self.hosts, Hosts::Address(own) if own == address.ip()) && self.port == Some(address.port())
    }
}

impl FromStr for AllowedReceiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text.trim()).map_err(|cause| {
            format!(
                "{cause}. Write a name, *.DOMAIN, an address, a network such as 10.0.0.0/8, public or *, \
                 each with :PORT or without"
            )
        })
    }
}

fn parse(text: &str) -> Result<AllowedReceiver, &'static str> {
    if text.contains("://") {
        return Err("it is a URL");
    }
    // These may have colons of their own.
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(AllowedReceiver { hosts: Hosts::Address(address.to_canonical()), port: None });
    }
    let (hosts, port) = if text.parse::<IpNet>().is_ok() { (text, None) } else { split_port(text)? };
    let hosts = match (hosts, hosts.strip_prefix("*.")) {
        ("*", _) => Hosts::Any,
        ("public", _) => Hosts::Public,
        (_, Some(domain)) => Hosts::Below(format!(
            ".{}",
            Host::parse(domain)?.name().ok_or("an address has no names below it")?
        )),
        _ if hosts.contains('/') => Hosts::Network(hosts.parse().map_err(|_| "its network is not valid")?),
        _ => match Host::parse(hosts)? {
            Host::Address(address) => Hosts::Address(address),
            Host::Name(name) => Hosts::Name(name.trim_end_matches('.').to_owned()),
        },
    };
    Ok(AllowedReceiver { hosts, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_matches_what_it_says_and_no_more() {
        for (entry, host, port, address, expected) in [
            ("Hooks.example.com", "hooks.example.com.", 80, "10.0.0.1", true),
            ("example.com", "hooks.example.com", 80, "10.0.0.1", false),
            ("*.example.com", "a.b.example.com", 80, "10.0.0.1", true),
            ("*.example.com", "example.com", 80, "10.0.0.1", false),
            ("*.example.com", "badexample.com", 80, "10.0.0.1", false),
            ("a:443", "a", 80, "10.0.0.1", false),
            (" 10.0.0.0/8:81 ", "a", 81, "10.9.9.9", true),
            ("10.0.0.0/8", "a", 81, "11.0.0.1", false),
            ("fd12::/16", "a", 81, "fd12::1", true),
            ("fd12::/16:80", "a", 81, "fd12::1", false),
            ("::1", "a", 81, "::1", true),
            ("[::1]:81", "a", 81, "::1", true),
            ("public:443", "a", 443, "8.8.8.8", true),
            ("public", "public", 443, "10.0.0.1", false),
            ("*", "a", 1, "10.0.0.1", true),
        ] {
            let allowed: AllowedReceiver = entry.parse().unwrap();
            let matches = allowed.matches(&Host::parse(host).unwrap(), port, address.parse().ok());
            assert_eq!(matches, expected, "{entry} {host}");
        }
    }

    #[test]
    fn a_mistake_is_no_entry() {
        for entry in ["", "https://a", "a/b", "10.0.0.0/33", "a:x", "a*.b", "*.10.0.0.1", "10.1", "a b"] {
            assert!(entry.parse::<AllowedReceiver>().is_err(), "{entry}");
        }
    }
}

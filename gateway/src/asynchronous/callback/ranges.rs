//! What kind of address one is, in whichever way it is spelled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

const fn v4(octets: [u8; 4], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::from_bits(u32::from_be_bytes(octets))), prefix)
}

const fn v6([a, b, c]: [u16; 3], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0)), prefix)
}

const LINK_LOCAL: &str = "a link-local address";
const METADATA: &str = "a cloud's metadata service";
const NO_HOST: &str = "an unspecified, multicast or reserved address";

const FORBIDDEN: [(IpNet, &str); 15] = [
    (v4([169, 254, 0, 0], 16), LINK_LOCAL),
    (v6([0xfe80, 0, 0], 10), LINK_LOCAL),
    (v4([100, 100, 100, 200], 32), METADATA),     // Alibaba
    (v4([168, 63, 129, 16], 32), METADATA),       // Azure
    (v4([192, 0, 0, 0], 24), METADATA),           // Oracle, among the IETF's own
    (v6([0xfd00, 0xec2, 0], 64), METADATA),       // AWS
    (v6([0xfd20, 0xce, 0], 64), METADATA),        // Google
    (v6([0xfd00, 0xc1, 0], 64), METADATA),        // Oracle
    (v6([0xfd00, 0x42, 0], 120), METADATA),       // Scaleway
    (v6([0xfd00, 0xa9fe, 0xa9fe], 64), METADATA), // Akamai
    (v4([0, 0, 0, 0], 8), NO_HOST),
    (v4([224, 0, 0, 0], 3), NO_HOST),
    (v6([0, 0, 0], 128), NO_HOST),
    (v6([0xff00, 0, 0], 8), NO_HOST),
    (v6([0x100, 0, 0], 64), NO_HOST),
];

/// Besides the forbidden ones.
const NOT_PUBLIC: [IpNet; 12] = [
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 2, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v6([0x2001, 0, 0], 23),
    v6([0x2001, 0xdb8, 0], 32),
    v6([0x3fff, 0, 0], 20),
];

const GLOBAL_UNICAST: IpNet = v6([0x2000, 0, 0], 3);
const NAT64: IpNet = v6([0x64, 0xff9b, 0], 96);

/// Why no callback goes there.
pub(super) fn forbidden(address: IpAddr) -> Option<&'static str> {
    let found = FORBIDDEN.iter().find(|(net, _)| meanings(address).any(|meant| net.contains(&meant)));
    found.map(|(_, kind)| *kind)
}

pub(super) fn is_public(address: IpAddr) -> bool {
    forbidden(address).is_none()
        && meanings(address).all(|meant| {
            let is_routed = meant.is_ipv4() || GLOBAL_UNICAST.contains(&meant) || NAT64.contains(&meant);
            is_routed && !NOT_PUBLIC.iter().any(|net| net.contains(&meant))
        })
}

/// The address, and each IPv4 address that a translator or a tunnel may turn it into.
pub(super) fn meanings(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let address = address.to_canonical();
    let inner = match address {
        IpAddr::V6(address) if !address.is_loopback() => embedded(address),
        _ => Vec::new(),
    };
    [address].into_iter().chain(inner.into_iter().map(IpAddr::from))
}

fn embedded(address: Ipv6Addr) -> Vec<[u8; 4]> {
    let octets = address.octets();
    let at = |places: [usize; 4]| places.map(|place| octets[place]);
    let last = at([12, 13, 14, 15]);
    match address.segments() {
        // IPv4-compatible, IPv4-translated, and NAT64's well-known prefix.
        [0, 0, 0, 0, 0 | 0xffff, 0, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => vec![last],
        // NAT64's local prefix, which a site may cut at 96, 64, 56 or 48 bits (RFC 6052). A reading
        // that gives 0.x.x.x is of the padding.
        [0x64, 0xff9b, 1, ..] => {
            let readings = [last, at([9, 10, 11, 12]), at([7, 9, 10, 11]), at([6, 7, 9, 10])];
            readings.into_iter().filter(|reading| reading[0] != 0).collect()
        }
        // 6to4.
        [0x2002, ..] => vec![at([2, 3, 4, 5])],
        // Teredo: its server and its client.
        [0x2001, 0, ..] => vec![at([4, 5, 6, 7]), last.map(|byte| !byte)],
        // ISATAP.
        [_, _, _, _, 0 | 0x200, 0x5efe, ..] => vec![last],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn each(list: &str) -> impl Iterator<Item = IpAddr> {
        list.split_whitespace().map(|text| text.parse().unwrap())
    }

    #[test]
    fn link_local_is_known_in_every_spelling() {
        let spellings = "169.254.0.0 169.254.255.255 fe80::1 febf::1 ::ffff:169.254.7.9 ::169.254.7.9 \
            ::ffff:0:169.254.7.9 64:ff9b::169.254.7.9 64:ff9b:1::169.254.7.9 64:ff9b:1:a9fe:7:900:: \
            64:ff9b:1:a9:fe:709:: 64:ff9b:1:0:a9:fe07:900:0 64:ff9b:1:a9fe:7:900:101:101 2002:a9fe:709::1 \
            2001:0:808:808::5601:f8f6 2600::5efe:169.254.7.9";
        for address in each(spellings) {
            assert_eq!(forbidden(address), Some(LINK_LOCAL), "{address}");
        }
    }

    #[test]
    fn so_are_metadata_services_and_addresses_of_no_host() {
        let services = "100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 \
            fd00:c1::a9fe:a9fe fd00:42::42 fd00:a9fe:a9fe::1 64:ff9b::100.100.100.200 64:ff9b:1::168.63.129.16";
        for address in each(services) {
            assert_eq!(forbidden(address), Some(METADATA), "{address}");
        }
        for address in each("0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0 224.0.0.1 240.0.0.1 255.255.255.255 ff02::1") {
            assert_eq!(forbidden(address), Some(NO_HOST), "{address}");
        }
    }

    #[test]
    fn the_rest_is_public_or_private() {
        let public = "8.8.8.8 169.253.255.255 169.255.0.0 172.32.0.1 223.255.255.255 2606:4700::1111 \
            64:ff9b::8.8.8.8 ::ffff:8.8.8.8";
        for address in each(public) {
            assert!(is_public(address), "{address}");
        }
        let private = "127.0.0.1 ::1 10.0.0.1 172.31.0.1 192.168.1.1 100.100.100.201 fd12::1 fec0::1 \
            64:ff9b::10.0.0.1 2002:a00:1::1 64:ff9b:1::8.8.8.8";
        for address in each(private) {
            assert_eq!((forbidden(address), is_public(address)), (None, false), "{address}");
        }
    }
}

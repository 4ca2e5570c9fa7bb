//! One provider's nftables table, as text. Its workers' links are told from all others by their group.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::super::machine::Instance;
use super::{DOOR_PORT, HANDLER_PORT, LINK_PREFIX};

/// Where unchanged code expects the gateway.
const GATEWAY_PORT: u16 = 8080;
const DNS_PORT: u16 = 53;
/// Gateways get the ports from here on, in the order in which they are first named.
const FIRST_GATEWAY_PORT: u16 = 61_000;
const BOTH: &str = "meta l4proto { tcp, udp }";

pub struct Rules {
    pub instance: Instance,
    /// The address at which workers find all that they may reach on this machine.
    host: Ipv4Addr,
    /// Where each port of that address leads.
    ways: BTreeMap<u16, SocketAddrV4>,
    /// The worker behind each port that other machines can call.
    pub published: BTreeMap<SocketAddrV4, Ipv4Addr>,
}

impl Rules {
    pub fn new(instance: Instance, host: Ipv4Addr, resolver: Ipv4Addr, local_ports: Vec<u16>) -> Self {
        let local = local_ports.into_iter().map(|port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port));
        let ways = local.chain([SocketAddrV4::new(resolver, DNS_PORT)]).map(|to| (to.port(), to));
        Self { instance, host, ways: ways.collect(), published: BTreeMap::new() }
    }

    /// Where workers find this gateway, and whether that is new. Each has its own port, since the kernel
    /// would keep a flow to a shared one with the gateway before.
    pub fn way_to(&mut self, gateway: SocketAddrV4) -> Option<(SocketAddrV4, bool)> {
        let port = (FIRST_GATEWAY_PORT..=u16::MAX)
            .find(|port| self.ways.get(port).is_none_or(|to| *to == gateway))?;
        Some((SocketAddrV4::new(self.host, port), self.ways.insert(port, gateway).is_none()))
    }

    pub fn close(&mut self, port: u16) {
        self.ways.remove(&port);
    }

    /// Replaces the table in one step.
    pub fn script(&self) -> String {
        let (removal, table, host) = (removal(self.instance), self.instance.name(), self.host);
        let [from, to] = ["iifgroup", "oifgroup"].map(|side| format!("meta {side} {}", self.instance.0));
        let way = |(port, way)| format!("{from} ip daddr {host} {BOTH} th dport {port} dnat ip to {way}\n");
        let ways: String = self.ways.iter().map(way).collect();
        let publish = |(at, worker): (&SocketAddrV4, _)| {
            format!("ip daddr {} {BOTH} th dport {} dnat ip to {worker}:{HANDLER_PORT}\n", at.ip(), at.port())
        };
        let published: String = self.published.iter().map(publish).collect();
        format!(
            "{removal}table inet {table} {{
            chain published {{
                {published}
            }}
            chain arriving {{
                type nat hook prerouting priority -101
                # A call to gateway:8080 turns back to the caller's own handler. That could not listen
                # on the port itself, which the function may want.
                {from} ip daddr {host} tcp dport {GATEWAY_PORT} dnat ip to ip saddr : {DOOR_PORT}
                {ways}
                iifname != \"{LINK_PREFIX}*\" jump published
            }}
            chain sent_here {{
                type nat hook output priority -101
                jump published
            }}
            chain to_loopback {{
                type nat hook input priority 100
                {from} ip daddr 127.0.0.0/8 snat ip to 127.0.0.1
            }}
            chain leaving {{
                type nat hook postrouting priority 100
                {from} meta nfproto ipv4 masquerade
            }}
            chain input {{
                type filter hook input priority 0
                {from} ct state established,related accept
                {from} ct status dnat ct original ip daddr {host} accept
                {from} reject with icmpx admin-prohibited
            }}
            chain forward {{
                type filter hook forward priority 0
                {to} ct state established,related accept
                {from} {to} ct original ip daddr {host} tcp dport {DOOR_PORT} accept
                {to} iifname != \"{LINK_PREFIX}*\" ct status dnat {BOTH} th dport {HANDLER_PORT} accept
                {to} reject with icmpx admin-prohibited
            }}
            chain output {{
                type filter hook output priority 0
                {to} ct state established,related accept
                {to} {BOTH} th dport {HANDLER_PORT} accept
                {to} reject with icmpx admin-prohibited
            }}
            }}\n"
        )
    }
}

/// Succeeds whether or not the table exists.
pub fn removal(instance: Instance) -> String {
    format!("add table inet {0}\ndelete table inet {0}\n", instance.name())
}

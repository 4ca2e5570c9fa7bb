//! How names resolve inside a container.

use std::net::Ipv4Addr;

/// In `/etc`.
pub const FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

/// As on faasd, and on Kubernetes.
const GATEWAY_NAMES: &str =
    "gateway gateway.openfaas gateway.openfaas.svc gateway.openfaas.svc.cluster.local";
const HOST_NAME: &str = "host.qfaas.internal";

pub struct Resolver {
    /// Stands for this machine.
    host: Ipv4Addr,
    configuration: String,
    /// This machine's first name server, which is asked through `host`, since it may listen on loopback.
    pub first: Ipv4Addr,
}

impl Resolver {
    pub fn of_this_machine(host: Ipv4Addr) -> Self {
        Self::new(host, &std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default())
    }

    fn new(host: Ipv4Addr, machines: &str) -> Self {
        let server = |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
        let mut servers = machines.lines().filter_map(server);
        // With none named, a resolver asks its own machine.
        let first = servers.next().unwrap_or(Ipv4Addr::LOCALHOST);
        let others = servers.filter(|server: &Ipv4Addr| !server.is_loopback());
        let servers = [host].into_iter().chain(others).map(|server| format!("nameserver {server}\n"));
        let is_setting = |line: &&str| ["search", "domain", "options"].iter().any(|it| line.starts_with(it));
        let settings = machines.lines().filter(is_setting).map(|line| format!("{line}\n"));
        Self { host, configuration: servers.chain(settings).collect(), first }
    }

    /// The texts of [`FILES`].
    pub fn files(&self, hostname: &str, address: Ipv4Addr) -> [String; 3] {
        let host = self.host;
        let hosts = format!(
            "127.0.0.1 localhost\n::1 localhost ip6-localhost\n{address} {hostname}\n{host} {GATEWAY_NAMES} \
             gateway.openfaas.svc.cluster.local. {HOST_NAME}\n"
        );
        [format!("{hostname}\n"), hosts, self.configuration.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_servers_that_a_container_can_reach_are_named() {
        let machines = "# by hand\nnameserver ::1\nnameserver 127.0.0.53\nnameserver 192.0.2.1\nsearch lan\n";
        let resolver = Resolver::new(Ipv4Addr::new(10, 63, 0, 1), machines);
        assert_eq!(resolver.configuration, "nameserver 10.63.0.1\nnameserver 192.0.2.1\nsearch lan\n");
        assert_eq!(resolver.first, Ipv4Addr::new(127, 0, 0, 53));
    }
}

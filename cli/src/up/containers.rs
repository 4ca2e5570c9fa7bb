//! The flags for the levels `container` and `gvisor`.

use std::path::PathBuf;

use ipnet::Ipv4Net;
use qfaas_provider::ContainerOptions;

use crate::flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Containers")]
pub struct ContainerFlags {
    /// The OCI runtime of the level container, by name or path [default: crun, or else runc]
    #[arg(long, env = ContainerOptions::RUNTIME_VARIABLE, value_name = "PROGRAM")]
    container_runtime: Option<PathBuf>,

    /// The IPv4 addresses of containers, four for each
    #[arg(long, env = "QFAAS_CONTAINER_SUBNET", value_name = "CIDR", value_parser = subnet)]
    #[arg(default_value_t = ContainerOptions::DEFAULT_SUBNET)]
    container_subnet: Ipv4Net,

    /// Ports on this machine's loopback that containers reach at host.qfaas.internal
    #[arg(long, env = "QFAAS_CONTAINER_LOCAL_PORT", value_delimiter = ',', value_name = "PORT")]
    #[arg(value_parser = local_port)]
    container_local_port: Vec<u16>,

    /// The most processes and threads in one container
    #[arg(long, env = "QFAAS_CONTAINER_PIDS", value_name = "COUNT")]
    #[arg(default_value_t = ContainerOptions::DEFAULT_PIDS, value_parser = clap::value_parser!(u32).range(16..=1_000_000))]
    container_pids: u32,

    /// The runtime of the level gvisor, by name or path [default: runsc]
    #[arg(long, env = ContainerOptions::GVISOR_RUNTIME_VARIABLE, value_name = "PROGRAM")]
    gvisor_runtime: Option<PathBuf>,

    /// gVisor's own network stack (sandbox), or the kernel's, in the worker's namespace (host)
    #[arg(long, env = "QFAAS_GVISOR_NETWORK", default_value = "sandbox", value_name = "STACK")]
    #[arg(value_parser = ["sandbox", "host"])]
    gvisor_network: String,

    /// How gVisor catches system calls, such as systrap or kvm [default: runsc's own]
    #[arg(long, env = "QFAAS_GVISOR_PLATFORM", value_name = "NAME")]
    gvisor_platform: Option<String>,

    #[command(flatten)]
    images: flags::images::Images,
}

impl ContainerFlags {
    pub fn options(&self) -> ContainerOptions {
        ContainerOptions {
            images: self.images.settings(),
            runtime: self.container_runtime.clone(),
            gvisor_runtime: self.gvisor_runtime.clone(),
            gvisor_network: self.gvisor_network.clone(),
            gvisor_platform: self.gvisor_platform.clone(),
            subnet: self.container_subnet,
            local_ports: self.container_local_port.clone(),
            pids: self.container_pids,
        }
    }
}

fn subnet(text: &str) -> Result<Ipv4Net, &'static str> {
    let is_usable = |net: &Ipv4Net| {
        let first = net.network();
        (8..=28).contains(&net.prefix_len()) && !first.is_loopback() && (1..224).contains(&first.octets()[0])
    };
    text.parse()
        .ok()
        .filter(is_usable)
        .ok_or("write an unused IPv4 network from /8 to /28, like 10.63.0.0/16")
}

fn local_port(text: &str) -> Result<u16, &'static str> {
    match text.trim().parse() {
        Ok(8080) => Err("in a container, that port is the gateway's"),
        Ok(port @ 1..) => Ok(port),
        _ => Err("write a port number"),
    }
}

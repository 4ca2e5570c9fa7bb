//! The operator's choices for the levels `container` and `gvisor`.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;

#[derive(Clone, Debug)]
pub struct ContainerOptions {
    pub images: qfaas_images::Settings,
    /// A name or a path. Without one, crun or else runc.
    pub runtime: Option<PathBuf>,
    pub gvisor_runtime: Option<PathBuf>,
    /// runsc's `--network`.
    pub gvisor_network: String,
    pub gvisor_platform: Option<String>,
    pub subnet: Ipv4Net,
    /// The ports on this machine's loopback that functions may reach.
    pub local_ports: Vec<u16>,
    /// The most processes and threads in one worker.
    pub pids: u32,
}

impl ContainerOptions {
    pub const RUNTIME_VARIABLE: &str = "QFAAS_CONTAINER_RUNTIME";
    pub const GVISOR_RUNTIME_VARIABLE: &str = "QFAAS_GVISOR_RUNTIME";
    /// Beside faasd's 10.62.0.0/16, so that both can run during a migration.
    pub const DEFAULT_SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 63, 0, 0), 16);
    pub const DEFAULT_PIDS: u32 = 2048;

    /// For a check without a provider, which looks at the runtimes alone.
    pub fn from_environment() -> Self {
        let path = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        Self {
            images: qfaas_images::Settings::default(),
            runtime: path(Self::RUNTIME_VARIABLE),
            gvisor_runtime: path(Self::GVISOR_RUNTIME_VARIABLE),
            gvisor_network: String::new(),
            gvisor_platform: None,
            subnet: Self::DEFAULT_SUBNET,
            local_ports: Vec::new(),
            pids: Self::DEFAULT_PIDS,
        }
    }
}

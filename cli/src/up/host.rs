//! Running functions on this machine, as `qfaas up` and `qfaas provider` both do.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use qfaas_api::definition::Definition;
use qfaas_api::isolation::{Isolation, Levels};
use qfaas_api::link::LinkSettings;
use qfaas_api::stack::Stack;
use qfaas_gateway::Gateway;
use qfaas_provider::{DataFolder, HostOptions, LocalProvider, SandboxOptions};

use super::certificates::Signer;
use super::containers::ContainerFlags;
use crate::{files, flags, terminal};

#[derive(clap::Args)]
pub struct HostFlags {
    /// Where keys, the password and deployments are kept [default: ~/.local/state/qfaas]
    #[arg(long, env = "QFAAS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The level of a function without the label com.qfaas.isolation: process, sandbox, container or gvisor.
    /// "process" also runs an image's fprocess on this host [default: process, and container for an image]
    #[arg(long, env = "QFAAS_ISOLATION", value_name = "LEVEL")]
    isolation: Option<Isolation>,

    /// The weakest level that any function may have
    #[arg(long, env = "QFAAS_MIN_ISOLATION", value_name = "LEVEL")]
    min_isolation: Option<Isolation>,

    /// More files or folders that every sandbox may read, such as /opt/tools
    #[arg(long, env = "QFAAS_SANDBOX_PATH", value_delimiter = ',', value_name = "PATH", value_parser = existing)]
    sandbox_path: Vec<PathBuf>,

    /// Ports of this machine that a sandboxed function may name in com.qfaas.sandbox.egress
    #[arg(long, env = "QFAAS_SANDBOX_LOCAL_PORT", value_delimiter = ',', value_name = "PORT")]
    sandbox_local_port: Vec<u16>,

    /// Where workers listen
    #[arg(long, env = "QFAAS_WORKER_HOST", hide = true)]
    worker_host: Option<IpAddr>,

    /// The network namespace to start workers in
    #[arg(long, env = "QFAAS_WORKER_NETNS", hide = true)]
    worker_netns: Option<PathBuf>,

    #[command(flatten)]
    signing: flags::Signing,

    #[command(flatten)]
    containers: ContainerFlags,
}

fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::metadata(path).and_then(|_| std::path::absolute(path))
}

impl HostFlags {
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        let chosen = files::data_dir(self.data_dir.as_deref());
        chosen.context("there is no home folder to keep data in: pass --data-dir")
    }
}

/// It holds the data folder, and has stored and started nothing yet.
pub struct Host<'a> {
    flags: &'a HostFlags,
    levels: Levels,
    pub data: DataFolder,
    pub signer: Signer,
}

pub struct Functions {
    pub provider: Arc<LocalProvider>,
    /// Those of the stack file come first, in its order.
    pub definitions: Vec<Definition>,
    pub levels: Levels,
}

impl<'a> Host<'a> {
    pub fn open(flags: &'a HostFlags) -> anyhow::Result<Self> {
        let levels = Levels::new(flags.isolation, flags.min_isolation).map_err(anyhow::Error::msg)?;
        let data = DataFolder::open(&flags.data_dir()?, "--data-dir")?;
        Ok(Self { flags, levels, signer: Signer::load(&flags.signing, &data)?, data })
    }

    /// `gateway` takes the workers' calls. Workers listen on `worker_host`, unless the flags say otherwise.
    pub async fn start(
        self,
        stack: Option<Stack>,
        link: LinkSettings,
        worker_host: IpAddr,
        gateway: Option<SocketAddr>,
    ) -> anyhow::Result<Functions> {
        let order: Vec<_> = stack.iter().flat_map(|stack| &stack.functions).map(|f| f.id.clone()).collect();
        let (folder, stack) = match stack {
            Some(stack) => (stack.folder, Some(stack.functions)),
            None => (std::env::current_dir().context("cannot find the working folder")?, None),
        };
        let host = HostOptions {
            levels: self.levels,
            container: self.flags.containers.options(),
            host: self.flags.worker_host.unwrap_or(worker_host),
            network_namespace: self.flags.worker_netns.clone(),
            sandbox: SandboxOptions {
                paths: self.flags.sandbox_path.clone(),
                local_ports: self.flags.sandbox_local_port.clone(),
                private: self.flags.signing.ca_key.iter().cloned().collect(),
            },
        };
        let (provider, mut definitions) = LocalProvider::start(qfaas_provider::Config {
            data: self.data,
            authority: self.signer.authority,
            certificate_lifetime: self.signer.lifetime,
            link,
            gateway,
            stack,
            folder,
            host,
            echo: Arc::new(terminal::relay),
        })
        .await?;
        definitions.sort_by_cached_key(|f| order.iter().position(|id| *id == f.id).unwrap_or(usize::MAX));
        Ok(Functions { provider: Arc::new(provider), definitions, levels: self.levels })
    }
}

impl Functions {
    /// Workers stop last, since a call from outside may still need any of them.
    pub async fn drain(&self, gateway: &Gateway) {
        gateway.stop(self.provider.drain_grace().await + gateway.longest_wait()).await;
        self.provider.stop();
        self.provider.stopped().await;
    }

    pub async fn kill(&self) {
        self.provider.kill();
        self.provider.stopped().await;
    }
}

//! What every worker needs of this machine, whatever its level of isolation.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use qfaas_api::isolation::Levels;

use super::bundle::Bundle;
use super::container_options::ContainerOptions;
use super::pacing::Pacer;
use super::runtime_dir::RuntimeRoot;
use crate::data_folder::DataFolder;
use crate::error::{Attempt, SetupError};

const HANDLER: &str = "qfaas-handler";

pub struct HostOptions {
    pub levels: Levels,
    pub container: ContainerOptions,
    /// Where workers listen.
    pub host: IpAddr,
    /// The network namespace to start handlers in.
    pub network_namespace: Option<PathBuf>,
    pub sandbox: SandboxOptions,
}

pub struct SandboxOptions {
    /// What every sandbox sees besides the system's folders. Absolute.
    pub paths: Vec<PathBuf>,
    /// The ports of this machine that a function may name as its destinations.
    pub local_ports: Vec<u16>,
    /// Keys outside the data folder.
    pub private: Vec<PathBuf>,
}

pub struct Host {
    pub options: HostOptions,
    pub handler: PathBuf,
    pub network_namespace: Option<File>,
    pub bundle: Bundle,
    /// The data folder.
    pub data: PathBuf,
    pub cache: PathBuf,
    pub pacer: Pacer,
    /// The folder of the stack file, if there is one.
    pub stack_folder: Option<PathBuf>,
    runtime_root: RuntimeRoot,
    /// Made for the first confidential worker.
    memory_root: OnceCell<RuntimeRoot>,
}

impl Host {
    pub fn set_up(
        options: HostOptions,
        data: &DataFolder,
        stack_folder: Option<PathBuf>,
    ) -> Result<Self, SetupError> {
        let open = |path: &Path| File::open(path).to("open the network namespace", path);
        let cache = data.cache();
        Ok(Self {
            handler: find_handler()?,
            network_namespace: options.network_namespace.as_deref().map(open).transpose()?,
            bundle: Bundle::unpack(&cache).to("unpack the runtimes in", &cache)?,
            runtime_root: RuntimeRoot::create()?,
            memory_root: OnceCell::new(),
            pacer: Pacer::for_this_machine(),
            data: cache.parent().unwrap_or(&cache).to_owned(),
            stack_folder,
            options,
            cache,
        })
    }

    pub fn runtime_root(&self, confidential: bool) -> io::Result<&RuntimeRoot> {
        match self.memory_root.get() {
            _ if !confidential => Ok(&self.runtime_root),
            Some(root) => Ok(root),
            None => RuntimeRoot::in_memory().map(|root| self.memory_root.get_or_init(|| root)),
        }
    }
}

pub fn find_handler() -> Result<PathBuf, SetupError> {
    let beside = std::env::current_exe().ok().map(|program| program.with_file_name(HANDLER));
    let beside = beside.filter(|place| place.is_file());
    beside.or_else(|| find_program(HANDLER)).ok_or_else(|| {
        SetupError(format!(
            "{HANDLER} is neither beside qfaas nor on PATH: install the two programs together"
        ))
    })
}

/// On the `PATH` of qfaas. The result is absolute.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH")?;
    let mut places = std::env::split_paths(&search_path).map(|folder| folder.join(name));
    places.find(|place| place.is_file()).and_then(|place| std::path::absolute(place).ok())
}

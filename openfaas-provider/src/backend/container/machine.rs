//! What one provider's containers share on this machine, and how the remains of an earlier run are found.
//!
//! Mounts and links belong to namespaces that end with their worker, even after `kill -9`. The firewall's
//! table, the cgroups and the folders outlive a provider, and are named after its data folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cgroup::Cgroup;
use super::network::{self, Network};
use crate::backend::availability::Unavailable;
use crate::backend::container_options::ContainerOptions;
use crate::backend::os::open_to_all;
use crate::data_folder::CONTAINERS;
use crate::error::{Attempt, SetupError};

/// Exists from before the first rule until after the last cgroup.
const IN_USE: &str = "running";

pub struct Machine {
    pub network: Arc<Network>,
    pub handler: PathBuf,
    /// The libraries that ship with qfaas.
    pub python: PathBuf,
    pub node: PathBuf,
    pub state: State,
}

/// The folder of all workers. Dropping it removes whatever they have left.
pub struct State {
    pub folder: PathBuf,
    pub instance: Instance,
}

/// Tells one data folder's containers from another's.
#[derive(Clone, Copy)]
pub struct Instance(pub u32);

impl Instance {
    /// By inode, which a renamed folder keeps and a copy does not.
    fn of(data: &Path) -> io::Result<Self> {
        let found = fs::metadata(data)?;
        let [a, b, c, d, ..] =
            boring::sha::sha256(&[found.dev().to_le_bytes(), found.ino().to_le_bytes()].concat());
        // It is also a link group, which is positive.
        Ok(Self((u32::from_le_bytes([a, b, c, d]) >> 1).max(1)))
    }

    pub fn name(self) -> String {
        format!("qfaas-{:08x}", self.0)
    }
}

impl Machine {
    pub fn set_up(
        data: &Path,
        options: &ContainerOptions,
        worker_host: IpAddr,
        handler: &Path,
        [python, node]: [PathBuf; 2],
    ) -> Result<Self, SetupError> {
        let instance = Instance::of(data).to("look at", data)?;
        let folder = folder(data).join(IN_USE);
        make_private(&folder).to("create", &folder)?;
        let state = State { folder, instance };
        for library in [&python, &node] {
            open_to_all(library).to("open the library in", library)?;
        }
        let handler = static_handler(handler).map_err(|lack| SetupError(lack.to_string()))?;
        let network = Network::set_up(instance, options, worker_host)
            .map_err(|error| SetupError(format!("cannot set up the containers' network: {error}")))?;
        Ok(Self { network, handler, python, node, state })
    }
}

impl Drop for State {
    fn drop(&mut self) {
        Cgroup::remove_all(&format!("{}-", self.instance.name()));
        network::remove_rules(self.instance);
        if let Err(error) = fs::remove_dir_all(&self.folder) {
            tracing::warn!("cannot remove {}: {error}", self.folder.display());
        }
    }
}

/// It exists once this data folder has needed an image.
pub fn folder(data: &Path) -> PathBuf {
    data.join(CONTAINERS)
}

pub fn sweep(data: &Path) {
    let folder = folder(data).join(IN_USE);
    if let (true, Ok(instance)) = (folder.exists(), Instance::of(data)) {
        tracing::info!("removing what the containers of an earlier run have left");
        drop(State { folder, instance });
    }
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A handler that needs no library of the image's. A debug build has it as a second file.
pub fn static_handler(handler: &Path) -> Result<PathBuf, Unavailable> {
    let copy = handler.with_file_name("qfaas-handler-static");
    let handler = if copy.is_file() { copy } else { handler.to_owned() };
    let mut head = Vec::new();
    let read = File::open(&handler).and_then(|file| file.take(4096).read_to_end(&mut head));
    // The loader's path follows the program headers.
    if read.is_err() || head.windows(4).any(|bytes| bytes == b"/ld-") {
        return Err(Unavailable::new(
            format!("{} is not linked statically, as it must be to run in any image", handler.display()),
            "use the release archive, or `make install` where libc.a and libstdc++.a are installed: \
             `cargo install` links it dynamically",
        ));
    }
    if fs::metadata(&handler).is_ok_and(|found| found.mode() & 0o005 != 0o005) {
        let reason = format!("an image's user may not run {}", handler.display());
        return Err(Unavailable::new(reason, "give it mode 755"));
    }
    Ok(handler)
}

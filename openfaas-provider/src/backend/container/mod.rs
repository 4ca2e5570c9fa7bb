//! Workers as OCI containers: under crun or runc, or behind gVisor's kernel.
//!
//! The handler is each container's first process, and its standard input is the control socket. All that
//! blocks, which is most of a start and all of a clean-up, happens on tokio's blocking threads.

mod cgroup;
mod launcher;
mod machine;
mod network;
mod program;
mod pull;
mod runtime;
mod spec;
mod syscalls;
pub mod user;
mod watchdog;
mod worker;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use parking_lot::Mutex;
use qfaas_api::confidential;
use qfaas_api::definition::Definition;
use qfaas_api::isolation::Isolation;
use qfaas_api::settings::Settings;
use qfaas_images::{Holder, Images};
use tokio::sync::OnceCell;

use self::launcher::ContainerLauncher;
use self::machine::Machine;
use self::runtime::Runtime;
use super::Launcher;
use super::availability::Unavailable;
use super::container_options::ContainerOptions;
use super::host::{Host, find_handler};
use crate::rollout::Shape;

/// Functions, each with a revision.
type Revisions = BTreeSet<(String, u64)>;

pub struct ContainerBackend {
    shared: Rc<Shared>,
    /// The revisions that have a launcher.
    live: RefCell<Vec<Weak<Holder>>>,
    /// Those whose images must stay.
    kept: Arc<Mutex<Option<Revisions>>>,
}

/// What the launchers have in common.
struct Shared {
    host: Rc<Host>,
    images: Images,
    /// Set up for the first worker.
    machine: OnceCell<Arc<Machine>>,
}

impl ContainerBackend {
    /// Removes what a killed provider has left.
    pub fn new(host: Rc<Host>) -> Self {
        machine::sweep(&host.data);
        let images = Images::new(host.options.container.images.clone());
        let shared = Rc::new(Shared { host, images, machine: OnceCell::new() });
        Self { shared, live: RefCell::default(), kept: Arc::default() }
    }

    pub fn prepare(
        &self,
        level: Isolation,
        definition: &Definition,
        revision: u64,
        settings: &Settings,
        secrets: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String> {
        if confidential::is_marked(&definition.spec) {
            return Err(format!(
                "it is confidential, and at the level {level} its handler could get no attestation report: \
                 run the image in a guest, and give its address in the annotation {}",
                confidential::ADDRESS_ANNOTATION
            ));
        }
        let host = &self.shared.host;
        let runtime = requirements(level, &host.options.container, &host.handler).map_err(|lack| {
            let hint =
                definition.command().map(|_| ", or to run its command on this host, leave out the image");
            format!(
                "it needs the image {}, and {}{}",
                definition.spec.image,
                lack.problem(level),
                hint.unwrap_or("")
            )
        })?;
        let holder =
            Rc::new(Holder { owner: host.data.clone(), function: definition.id.to_string(), revision });
        self.live.borrow_mut().retain(|holder| holder.strong_count() > 0);
        self.live.borrow_mut().push(Rc::downgrade(&holder));
        let launcher = ContainerLauncher::new(self.shared.clone(), runtime, holder, definition, secrets)?;
        Ok((Box::new(launcher), Shape { replicas: settings.min_replicas(), single: false, exclusive: false }))
    }

    /// Lets the cache drop every image but those of these revisions, and of the ones that still run.
    pub fn keep_images(&self, stored: &mut dyn Iterator<Item = (String, u64)>) {
        let owner = self.shared.host.data.clone();
        if !machine::folder(&owner).exists() {
            return;
        }
        let live = self.live.borrow();
        let live = live.iter().filter_map(Weak::upgrade).map(|it| (it.function.clone(), it.revision));
        let wanted: Revisions = stored.chain(live).collect();
        let mut kept = self.kept.lock();
        let has_lost_none = kept.as_ref().is_some_and(|before| before.is_subset(&wanted));
        *kept = Some(wanted);
        if has_lost_none {
            return;
        }
        let (images, kept) = (self.shared.images.clone(), self.kept.clone());
        tokio::task::spawn_local(async move {
            // By the latest list, since a revision may be deployed while this runs.
            let keep = move |function: &str, revision| {
                kept.lock().as_ref().is_none_or(|kept| kept.contains(&(function.to_owned(), revision)))
            };
            if let Err(error) = images.retain(&owner, keep).await {
                tracing::warn!("cannot release the images of removed functions: {error}");
            }
        });
    }
}

/// What the level is built on here. It starts nothing.
pub fn availability(level: Isolation) -> Result<String, Unavailable> {
    let handler =
        find_handler().map_err(|error| Unavailable::new("the handler is missing", error.to_string()))?;
    let runtime = requirements(level, &ContainerOptions::from_environment(), &handler)?;
    Ok(format!(
        "{}, with cgroup {}",
        runtime.program.display(),
        if cgroup::is_unified() { "v2" } else { "v1" }
    ))
}

fn requirements(
    level: Isolation,
    options: &ContainerOptions,
    handler: &Path,
) -> Result<Runtime, Unavailable> {
    if !rustix::process::geteuid().is_root() {
        return Err(Unavailable::new("containers need root", "run qfaas as root"));
    }
    let runtime = Runtime::find(level, options)?;
    network::find_nft()?;
    cgroup::check()?;
    machine::static_handler(handler)?;
    Ok(runtime)
}

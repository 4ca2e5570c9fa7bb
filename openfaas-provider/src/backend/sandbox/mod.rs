//! Workers in sandboxes: the host's programs, with namespaces of their own and few system calls.
//!
//! The handler is inside with its function, as the first process, and closes its memory to it. The network
//! inside leads nowhere: the handler's links use sockets that the provider opens outside and hands in.

mod bubblewrap;
mod cgroup;
mod egress;
mod files;
mod install;
mod launcher;
mod syscalls;
mod view;
mod worker;

use std::cell::{LazyCell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use qfaas_api::confidential;
use qfaas_api::definition::Definition;
use qfaas_api::isolation::Isolation;
use qfaas_api::settings::Settings;

pub use self::bubblewrap::trial;
use self::bubblewrap::{Bubblewrap, HOME};
use self::cgroup::{Limits, Parents};
use self::egress::Egress;
use self::install::Installer;
use self::launcher::SandboxLauncher;
use self::view::View;
use super::host::Host;
use super::source::{Interpreter, Runtimes};
use super::{Launcher, memory_limit, os};
use crate::rollout::Shape;
use crate::secret_files::STACK_SECRETS;

/// The handler folders of the functions at every level.
type Sources = Rc<RefCell<BTreeSet<PathBuf>>>;

pub struct SandboxBackend {
    host: Rc<Host>,
    runtimes: Rc<Runtimes>,
    sources: Sources,
    /// Set up for the first sandbox.
    machine: OnceCell<Rc<Machine>>,
}

/// What all sandboxes share.
struct Machine {
    host: Rc<Host>,
    runtimes: Rc<Runtimes>,
    sources: Sources,
    bubblewrap: Bubblewrap,
    cgroups: LazyCell<Parents>,
    has_compiled_runtime: OnceCell<()>,
}

impl SandboxBackend {
    pub fn new(host: Rc<Host>, runtimes: Rc<Runtimes>) -> Self {
        cgroup::sweep();
        Self { host, runtimes, sources: Sources::default(), machine: OnceCell::new() }
    }

    /// Keeps a function's code out of the sandboxes of others, wherever it lies.
    pub fn conceal(&self, definition: &Definition) {
        self.sources.borrow_mut().extend(definition.source.iter().map(|source| source.handler.clone()));
    }

    pub fn prepare(
        &self,
        definition: &Definition,
        settings: &Settings,
        secrets: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String> {
        if confidential::is_marked(&definition.spec) {
            return Err("it is confidential, and a sandbox reaches no attester: use another level".to_owned());
        }
        if self.host.network_namespace.is_some() {
            return Err("a sandbox has its own network, and cannot join --worker-netns".to_owned());
        }
        let (machine, id) = (self.machine()?, &definition.id);
        if machine.bubblewrap.changes_user {
            os::open_to_all(secrets)
                .map_err(|error| format!("cannot share its secrets with its user: {error}"))?;
        }
        let resources = definition.spec.limits.clone().unwrap_or_default();
        let limits = Limits { memory_bytes: memory_limit(&resources)?, cpu_millis: resources.cpu_millis()? };
        if limits.cpu_millis.is_some() && machine.cgroups.cpu.is_none() {
            tracing::warn!("function {id}: limits.cpu is not enforced, since qfaas may make no cgroup here");
        }
        let egress = Egress::new(id, &settings.openings.egress, &self.host.options.sandbox.local_ports);
        let launcher = SandboxLauncher {
            installer: Rc::new(Installer { machine, definition: definition.clone(), egress }),
            pacer: self.host.pacer.lane(),
            settings: settings.clone(),
            secrets: secrets.to_owned(),
            limits,
        };
        // Each has its own ports, so a fixed one stands in no replica's way.
        Ok((Box::new(launcher), Shape { replicas: settings.min_replicas(), single: false, exclusive: false }))
    }

    fn machine(&self) -> Result<Rc<Machine>, String> {
        if let Some(machine) = self.machine.get() {
            return Ok(machine.clone());
        }
        let bubblewrap =
            Bubblewrap::find(self.host.handler.clone()).map_err(|it| it.problem(Isolation::Sandbox))?;
        if bubblewrap.changes_user {
            os::open_to_all(self.host.bundle.root())
                .map_err(|error| format!("cannot share the runtimes: {error}"))?;
        }
        let machine = Machine {
            host: self.host.clone(),
            runtimes: self.runtimes.clone(),
            sources: self.sources.clone(),
            bubblewrap,
            cgroups: LazyCell::new(Parents::find),
            has_compiled_runtime: OnceCell::new(),
        };
        Ok(self.machine.get_or_init(|| Rc::new(machine)).clone())
    }
}

impl Machine {
    /// What no sandbox sees, whatever it names.
    fn private(&self, definition: &Definition) -> impl Iterator<Item = PathBuf> {
        let keys = self.host.options.sandbox.private.clone();
        [self.host.data.clone(), definition.folder.join(STACK_SECRETS)].into_iter().chain(keys)
    }

    /// What every sandbox has. Its home and its `/tmp` each hold `bytes`.
    fn view(&self, definition: &Definition, bytes: u64) -> View {
        let others = self.sources.borrow().clone().into_iter().chain(self.host.stack_folder.clone());
        // Workers without isolation have their sockets in the folder for temporary files.
        let mut view = View::of_system(self.private(definition).chain(others).chain([std::env::temp_dir()]));
        for place in ["/tmp", "/dev/shm", HOME] {
            view.scratch(place, bytes);
        }
        view.link("../tmp".as_ref(), "/var/tmp".as_ref());
        self.host.options.sandbox.paths.iter().for_each(|path| view.show(path));
        view
    }
}

/// Its prefix may be the operator's home, so this shows only the parts that an interpreter has.
fn show_interpreter(view: &mut View, interpreter: &Interpreter, more: &[&str]) {
    for prefix in &interpreter.prefixes {
        for part in ["bin", "lib", "lib64", "ssl", "pyvenv.cfg"].iter().chain(more) {
            view.show(&prefix.join(part));
        }
    }
    view.show_program(&interpreter.program);
}

/// The operator's `PATH`, as far as the sandbox sees it.
fn search_path(view: &View, first: Option<&Path>) -> OsString {
    let operators = std::env::var_os("PATH").unwrap_or_default();
    let usual = ["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from);
    let seen = std::env::split_paths(&operators).chain(usual).filter(|folder| view.shows(folder));
    let mut known = BTreeSet::new();
    let folders =
        first.map(Path::to_owned).into_iter().chain(seen).filter(|folder| known.insert(folder.clone()));
    std::env::join_paths(folders).unwrap_or_default()
}

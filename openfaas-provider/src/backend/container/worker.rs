//! One container, from its folder to its removal.

use std::fs::{self, Permissions};
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::cgroup::Cgroup;
use super::machine::{Machine, make_private};
use super::network::Attachment;
use super::runtime::{self, PID_FILE, ROOTFS};
use super::spec::Blueprint;
use crate::backend::os::open_to_all;
use crate::backend::{Probe, Process, killed_for_memory};

const QUOTED_BYTES: u64 = 2048;

/// All that a container holds on this machine. Dropping it blocks until that is gone.
pub struct Container {
    pub id: String,
    pub hostname: String,
    pub folder: PathBuf,
    pub link: Attachment,
    pub blueprint: Arc<Blueprint>,
    cgroup: Cgroup,
    /// Last, since the last container takes the firewall with it.
    pub machine: Arc<Machine>,
}

pub struct Started {
    pub container: Container,
    /// A pidfd of the handler, or of gVisor's kernel.
    pub first_process: OwnedFd,
    pub control: UnixStream,
    pub output: PipeReader,
}

impl Container {
    pub fn start(
        machine: Arc<Machine>,
        blueprint: Arc<Blueprint>,
        serial: u64,
        hostname: String,
    ) -> Result<Started, String> {
        let link = machine.network.attach().map_err(|error| format!("cannot give it a network: {error}"))?;
        // Of one length, since runsc takes a prefix of an id for the whole.
        let id = format!("{}-{serial:010}", machine.state.instance.name());
        let (folder, cgroup) = (machine.state.folder.join(&id), Cgroup::named(&id));
        let container = Self { id, hostname, folder, link, blueprint, cgroup, machine };
        container
            .lay_out()
            .map_err(|error| format!("cannot write in {}: {error}", container.folder.display()))?;
        match container.run() {
            Ok((first_process, control, output)) => Ok(Started { container, first_process, control, output }),
            Err(_) if container.cgroup.kills_for_memory() > 0 => {
                Err(format!("it was {}", killed_for_memory(container.blueprint.limits.memory_bytes)))
            }
            Err(error) => {
                Err(format!("{} could not start it: {error}", container.blueprint.runtime.program.display()))
            }
        }
    }

    fn lay_out(&self) -> io::Result<()> {
        let folder = &self.folder;
        for name in [&*ROOTFS.to_string_lossy(), "upper", "work"] {
            make_private(&folder.join(name))?;
        }
        // The container's root gets this mode.
        fs::set_permissions(folder.join("upper"), Permissions::from_mode(0o755))?;
        // Short names keep the mount's options within a page, and free of characters that need escaping.
        for (number, layer) in self.blueprint.image.layers().iter().enumerate() {
            symlink(layer, folder.join(number.to_string()))?;
        }
        for (name, text) in self.link.files(&self.hostname) {
            fs::write(folder.join(name), text)?;
            open_to_all(&folder.join(name))?;
        }
        fs::write(folder.join("config.json"), self.blueprint.spec(self).to_string())
    }

    fn run(&self) -> io::Result<(OwnedFd, UnixStream, PipeReader)> {
        let (control, handlers_end) = UnixStream::pair()?;
        let (output, writer) = io::pipe()?;
        control.set_nonblocking(true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let Blueprint { runtime, image, program, .. } = &*self.blueprint;
        // Or the function could not open `/dev/stdout`.
        std::os::unix::fs::fchown(&writer, Some(program.user.uid), None)?;
        let streams = [handlers_end.into(), writer.into()];
        let status =
            runtime.start(&self.runtime_state(), &self.id, &self.folder, image.layers().len(), streams)?;
        let first_process = || {
            let id = fs::read_to_string(self.folder.join(PID_FILE)).ok()?.trim().parse().ok()?;
            pidfd_open(Pid::from_raw(id)?, PidfdFlags::empty()).ok()
        };
        match status.success().then(first_process).flatten() {
            Some(first_process) => Ok((first_process, control, output)),
            None => Err(io::Error::other(last_words(output).unwrap_or_else(|| status.to_string()))),
        }
    }

    fn runtime_state(&self) -> PathBuf {
        self.machine.state.folder.join(if self.blueprint.runtime.is_gvisor { "gvisor" } else { "runtime" })
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.cgroup.remove();
        runtime::forget(&self.runtime_state(), &self.id);
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn last_words(output: PipeReader) -> Option<String> {
    let mut said = Vec::new();
    let _ = output.take(QUOTED_BYTES).read_to_end(&mut said);
    let mut said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
    if said.contains("root network namespace") {
        said.push_str(". This runsc is too old for this kernel: upgrade it, or pass --gvisor-network host");
    }
    Some(said).filter(|said| !said.is_empty())
}

pub struct Running {
    /// `None` only while it is dropped.
    container: Option<Arc<Container>>,
    cgroup: Cgroup,
    first_process: AsyncFd<OwnedFd>,
}

impl Running {
    pub fn new(container: Container, first_process: OwnedFd) -> io::Result<Self> {
        // SAFETY: it owns the descriptor, which so stays open and the same.
        let first_process = unsafe { AsyncFd::register_with_interest(first_process, Interest::READABLE) }?;
        Ok(Self { first_process, cgroup: container.cgroup.clone(), container: Some(Arc::new(container)) })
    }
}

impl Process for Running {
    fn terminate(&self) {
        match self.container.clone().filter(|it| it.blueprint.runtime.is_gvisor) {
            Some(it) => drop(tokio::task::spawn_blocking(move || {
                it.blueprint.runtime.terminate(&it.runtime_state(), &it.id)
            })),
            None => pidfd_send_signal(&self.first_process, Signal::TERM).unwrap_or_default(),
        }
    }

    /// A PID namespace ends with its first process.
    fn kill(&self) {
        let _ = pidfd_send_signal(&self.first_process, Signal::KILL);
    }

    fn probe(&self) -> Probe {
        let cgroup = self.cgroup.clone();
        Arc::new(move || cgroup.usage())
    }

    /// Its status is its parent's to know, which is the machine's init.
    fn exited(&self) -> LocalBoxFuture<'_, String> {
        self.first_process.readable().map(|_| "ended with its container".to_owned()).boxed_local()
    }

    fn memory_limit(&self) -> Option<u64> {
        self.container.as_ref()?.blueprint.limits.memory_bytes
    }

    fn memory_kills(&self) -> u64 {
        self.cgroup.kills_for_memory()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
        let container = self.container.take();
        // A runtime that shuts down waits for this, or drops the closure, which does the same.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(container));
        }
    }
}

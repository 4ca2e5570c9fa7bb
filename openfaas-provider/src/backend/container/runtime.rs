//! Runs crun, runc or runsc. Each starts its container and exits, so a worker costs no process beside its own.

use std::ffi::{CStr, CString};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use qfaas_api::isolation::Isolation;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::backend::availability::Unavailable;
use crate::backend::container_options::ContainerOptions;
use crate::backend::host::find_program;
use crate::backend::os;

const COMMAND_WAIT: Duration = Duration::from_secs(60);
/// In a worker's folder.
pub const ROOTFS: &CStr = c"rootfs";
pub const PID_FILE: &str = "pid";

#[derive(Clone)]
pub struct Runtime {
    pub program: PathBuf,
    pub is_gvisor: bool,
    flags: Vec<String>,
}

impl Runtime {
    pub fn find(level: Isolation, options: &ContainerOptions) -> Result<Self, Unavailable> {
        let is_gvisor = level == Isolation::Gvisor;
        let (chosen, usual, flag): (_, &[_], _) = match is_gvisor {
            true => (&options.gvisor_runtime, &["runsc"], "--gvisor-runtime"),
            false => (&options.runtime, &["crun", "runc"], "--container-runtime"),
        };
        let chosen = chosen.as_ref().map(|name| name.to_string_lossy());
        let names = chosen.as_deref().map_or(usual.to_vec(), |name| vec![name]);
        let program = names.iter().find_map(|name| find_tool(name)).ok_or_else(|| {
            let remedy = format!("install it (apt-get install {}), or give its path in {flag}", usual[0]);
            Unavailable::new(format!("there is no {} on this machine", names.join(" or ")), remedy)
        })?;
        let mut flags = Vec::new();
        if is_gvisor {
            flags.push(format!("--network={}", options.gvisor_network));
            flags.extend(options.gvisor_platform.iter().map(|platform| format!("--platform={platform}")));
        }
        Ok(Self { program, is_gvisor, flags })
    }

    /// `state` is the runtime's own folder.
    fn command(&self, state: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // NOTIFY_SOCKET and LISTEN_FDS, which systemd sets for qfaas, would be passed into the container.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.arg("--root").arg(state).args(&self.flags);
        os::start_session(&mut command);
        os::signal_when_this_thread_ends(&mut command, Signal::KILL);
        command
    }

    /// Starts the container that `folder` describes, whose `layers` are links in it that are named by number.
    pub fn start(
        &self,
        state: &Path,
        id: &str,
        folder: &Path,
        layers: usize,
        [input, output]: [OwnedFd; 2],
    ) -> io::Result<ExitStatus> {
        let lower: Vec<_> = (0..layers).map(|layer| layer.to_string()).collect();
        let lasting = format!("lowerdir={},upperdir=upper,workdir=work,index=off", lower.join(":"));
        let options = [CString::new(format!("{lasting},volatile"))?, CString::new(lasting)?];
        let hides_unified = self.program.ends_with("crun") && !super::cgroup::is_unified();

        let mut command = self.command(state);
        command.args(["run", "--detach", "--bundle"]).arg(folder);
        command.arg("--pid-file").arg(folder.join(PID_FILE)).arg(id).current_dir(folder);
        command.stdin(input).stdout(output.try_clone()?).stderr(output);
        // SAFETY: the closure only makes system calls, with strings that were made before the fork.
        unsafe { command.pre_exec(move || Ok(mount_root(&options, hides_unified)?)) };
        run(command).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::INVAL | Errno::NODEV) => io::Error::other(format!(
                "its root can't be mounted ({error}): the kernel needs overlayfs, and --data-dir must be on \
                 a file system that can hold an overlay's changes, such as ext4 or XFS"
            )),
            _ => error,
        })
    }

    /// gVisor's processes are not the host's to signal.
    pub fn terminate(&self, state: &Path, id: &str) -> io::Result<ExitStatus> {
        let mut command = self.command(state);
        command.args(["kill", id, "TERM"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        run(command)
    }
}

/// In a mount namespace of the runtime's own, so that the host never has a mount to clean up.
fn mount_root([volatile, lasting]: &[CString; 2], hides_unified: bool) -> Result<(), Errno> {
    // SAFETY: this leaves the table of descriptors alone.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    if hides_unified {
        // crun refuses a hybrid host whose version 2 tree has a controller, and needs only version 1.
        let _ = unmount(c"/sys/fs/cgroup/unified", UnmountFlags::DETACH);
    }
    let overlay = |options: &CStr| mount(c"overlay", ROOTFS, c"overlay", MountFlags::NODEV, options);
    // Unless it is volatile, which takes Linux 5.10, a worker's end syncs the whole file system.
    overlay(volatile).or_else(|_| overlay(lasting))
}

/// Waits for the command, for a bounded time.
pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    let mut child = command.spawn()?;
    let limit = Timespec { tv_sec: COMMAND_WAIT.as_secs() as i64, tv_nsec: 0 };
    let ended = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).and_then(|process| {
        retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit)))
    });
    if ended != Ok(1) {
        let _ = child.kill();
    }
    let status = child.wait()?;
    match ended? {
        0 => Err(io::Error::other(format!("it did not finish within {COMMAND_WAIT:?}"))),
        _ => Ok(status),
    }
}

/// By its path, on `PATH`, or in the folders that a user's `PATH` often lacks.
pub fn find_tool(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return std::path::absolute(name).ok().filter(|path| path.is_file());
    }
    let in_sbin = || ["/usr/sbin", "/sbin"].iter().map(|it| Path::new(it).join(name)).find(|it| it.is_file());
    find_program(name).or_else(in_sbin)
}

/// Removes a runtime's records of a container whose processes are gone.
pub fn forget(state: &Path, id: &str) {
    for entry in fs::read_dir(state).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().contains(id) {
            let _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
        }
    }
}

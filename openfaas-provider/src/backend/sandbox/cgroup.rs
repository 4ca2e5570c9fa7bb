//! A cgroup for a sandbox that has `limits`, where the provider may make one.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};

const ROOT: &str = "/sys/fs/cgroup";
/// The provider's process id and the worker's serial follow.
const PREFIX: &str = "qfaas-sandbox-";
const PERIOD_MICROS: u64 = 100_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    pub cpu_millis: Option<u64>,
}

/// Where cgroups can be made, for each controller.
pub struct Parents {
    pub memory: Option<PathBuf>,
    pub cpu: Option<PathBuf>,
    unified: bool,
}

impl Parents {
    pub fn find() -> Self {
        let unified = is_unified();
        let find = |controller| {
            let folder = own_cgroup(controller)?;
            let folder = match unified {
                // Root's login session is not its to divide, so its sandboxes go where containers do.
                true => [folder, ROOT.into()].into_iter().find_map(|it| with_controller(it, controller))?,
                false => folder,
            };
            rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).ok().map(|()| folder)
        };
        Self { memory: find("memory"), cpu: find("cpu"), unified }
    }

    /// Enforces the limits that it can on the command, and on all that it starts.
    pub fn confine(&self, command: &mut Command, serial: u64, limits: Limits) -> io::Result<Cgroup> {
        let mut cgroup = Cgroup::default();
        let mut make = |parent: &Path| {
            let folder = parent.join(format!("{PREFIX}{}-{serial}", std::process::id()));
            if !cgroup.folders.contains(&folder) {
                fs::create_dir_all(&folder)?;
                cgroup.folders.push(folder.clone());
            }
            Ok::<_, io::Error>(folder)
        };
        if let Some((parent, millis)) = self.cpu.as_ref().zip(limits.cpu_millis) {
            // The kernel takes no quota below 1 ms.
            let quota = millis.clamp(10, 1 << 24) * PERIOD_MICROS / 1000;
            match self.unified {
                true => fs::write(make(parent)?.join("cpu.max"), format!("{quota} {PERIOD_MICROS}"))?,
                false => fs::write(make(parent)?.join("cpu.cfs_quota_us"), quota.to_string())?,
            }
        }
        if let Some((parent, bytes)) = self.memory.as_ref().zip(limits.memory_bytes) {
            let folder = make(parent)?;
            let (limit, swap, most_swap, events) = match self.unified {
                true => ("memory.max", "memory.swap.max", 0, "memory.events"),
                false => {
                    ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes, "memory.oom_control")
                }
            };
            fs::write(folder.join(limit), bytes.to_string())?;
            if folder.join(swap).exists() {
                fs::write(folder.join(swap), most_swap.to_string())?;
            }
            cgroup.memory_events = Some(folder.join(events));
        }
        for folder in &cgroup.folders {
            // A new process has one thread, and moving just that takes no machine-wide lock.
            let members = folder.join(if self.unified { "cgroup.procs" } else { "tasks" });
            let members = File::options().write(true).open(members)?;
            // SAFETY: the closure makes one system call, and neither allocates nor locks.
            unsafe { command.pre_exec(move || Ok(rustix::io::write(&members, b"0").map(drop)?)) };
        }
        Ok(cgroup)
    }
}

fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn own_cgroup(controller: &str) -> Option<PathBuf> {
    let unified = is_unified();
    fs::read_to_string("/proc/self/cgroup").ok()?.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let fits =
            if unified { controllers.is_empty() } else { controllers.split(',').any(|it| it == controller) };
        fits.then(|| Path::new(ROOT).join(controllers).join(path.trim_start_matches('/')))
    })
}

/// Removes what killed providers have left.
pub fn sweep() {
    for own in ["memory", "cpu"].into_iter().filter_map(own_cgroup) {
        remove_abandoned(&own);
        own.parent().into_iter().chain([ROOT.as_ref()]).filter(|_| is_unified()).for_each(remove_abandoned);
    }
}

/// In version 2, a cgroup that holds processes can give its children no controller. So it must be the root,
/// or else a leaf of one that systemd has delegated.
fn with_controller(own: PathBuf, controller: &str) -> Option<PathBuf> {
    let is_delegated = |folder: &&Path| {
        ["user.delegate", "trusted.delegate"]
            .iter()
            .any(|name| rustix::fs::getxattr(*folder, *name, &mut [0u8; 8]).is_ok())
    };
    let folder = own.parent().filter(is_delegated).unwrap_or(&own);
    let is_root = !folder.join("cgroup.type").exists();
    let is_empty = || fs::read(folder.join("cgroup.procs")).is_ok_and(|members| members.is_empty());
    let enable = || fs::write(folder.join("cgroup.subtree_control"), format!("+{controller}")).is_ok();
    ((is_root || is_empty()) && enable()).then(|| folder.to_owned())
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let owner = |name: &str| Pid::from_raw(name.strip_prefix(PREFIX)?.split('-').next()?.parse().ok()?);
        let is_gone = |owner| test_kill_process(owner) == Err(rustix::io::Errno::SRCH);
        if entry.file_name().to_str().and_then(owner).is_some_and(is_gone) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Removed when dropped.
#[derive(Default)]
pub struct Cgroup {
    folders: Vec<PathBuf>,
    memory_events: Option<PathBuf>,
}

impl Cgroup {
    pub fn limits_memory(&self) -> bool {
        self.memory_events.is_some()
    }

    pub fn kills_for_memory(&self) -> u64 {
        let events = self.memory_events.as_ref().and_then(|file| fs::read_to_string(file).ok());
        let count = |line: &str| line.strip_prefix("oom_kill ")?.parse().ok();
        events.unwrap_or_default().lines().find_map(count).unwrap_or(0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for folder in self.folders.drain(..).filter(|folder| fs::remove_dir(folder).is_err()) {
            // Its processes were killed just now.
            let _ = std::thread::Builder::new().spawn(move || {
                (0..50).any(|_| {
                    std::thread::sleep(Duration::from_millis(100));
                    fs::remove_dir(&folder).is_ok()
                })
            });
        }
    }
}

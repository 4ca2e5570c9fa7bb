//! A container's cgroup. The runtime makes it and sets its limits; this reads it, and removes it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use qfaas_api::scaling::Usage;
use rustix::process::{Pid, Signal, kill_process};

use crate::backend::availability::Unavailable;

const ROOT: &str = "/sys/fs/cgroup";
/// Only a process that is stuck in the kernel outlasts SIGKILL for this long.
const REMOVAL_WAIT: Duration = Duration::from_secs(10);

pub fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// A runtime may skip a limit whose controller is missing.
pub fn check() -> Result<(), Unavailable> {
    let listed = fs::read_to_string(Path::new(ROOT).join("cgroup.controllers"));
    let has = |controller: &&str| match &listed {
        Ok(listed) => listed.split_whitespace().any(|it| it == *controller),
        Err(_) => Path::new(ROOT).join(controller).join("tasks").exists(),
    };
    match ["cpu", "memory", "pids"].into_iter().find(|controller| !has(controller)) {
        Some(missing) => Err(Unavailable::new(
            format!("{ROOT} lacks the {missing} controller"),
            format!("mount it, or boot with cgroup_enable={missing}"),
        )),
        None => Ok(()),
    }
}

pub fn can_limit_swap() -> bool {
    is_unified() || Path::new(ROOT).join("memory/memory.memsw.limit_in_bytes").exists()
}

#[derive(Clone)]
pub struct Cgroup {
    root: PathBuf,
    name: String,
    unified: bool,
}

impl Cgroup {
    pub fn named(name: &str) -> Self {
        Self { root: ROOT.into(), name: name.to_owned(), unified: is_unified() }
    }

    /// Memory is the working set, as Kubernetes counts it: without the cache that the kernel would drop first.
    pub fn usage(&self) -> Usage {
        let (cpu, charged, idle) = if self.unified {
            let cpu = Duration::from_micros(self.read("", "cpu.stat", "usage_usec "));
            (cpu, self.read("", "memory.current", ""), self.read("", "memory.stat", "inactive_file "))
        } else {
            let cpu = Duration::from_nanos(self.read("cpuacct", "cpuacct.usage", ""));
            let idle = self.read("memory", "memory.stat", "total_inactive_file ");
            (cpu, self.read("memory", "memory.usage_in_bytes", ""), idle)
        };
        Usage { cpu, memory_bytes: charged.saturating_sub(idle) }
    }

    pub fn kills_for_memory(&self) -> u64 {
        match self.unified {
            true => self.read("", "memory.events", "oom_kill "),
            false => self.read("memory", "memory.oom_control", "oom_kill "),
        }
    }

    /// The number after `key`, or 0.
    fn read(&self, hierarchy: &str, file: &str, key: &str) -> u64 {
        let text =
            fs::read_to_string(self.root.join(hierarchy).join(&self.name).join(file)).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
    }

    /// Kills its processes, and waits for them.
    pub fn remove(&self) {
        hierarchies().iter().for_each(|hierarchy| remove(&hierarchy.join(&self.name)));
    }

    pub fn remove_all(prefix: &str) {
        for entry in hierarchies().iter().flat_map(fs::read_dir).flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                remove(&entry.path());
            }
        }
    }
}

fn hierarchies() -> Vec<PathBuf> {
    if is_unified() {
        return vec![ROOT.into()];
    }
    fs::read_dir(ROOT).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn remove(folder: &Path) {
    let deadline = Instant::now() + REMOVAL_WAIT;
    while let Err(error) = fs::remove_dir(folder) {
        if error.kind() != ErrorKind::ResourceBusy {
            return;
        }
        if Instant::now() > deadline {
            return tracing::warn!("{} still has processes {REMOVAL_WAIT:?} after SIGKILL", folder.display());
        }
        let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        for member in members.lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
            let _ = kill_process(member, Signal::KILL);
        }
        // crun may keep the processes one level down.
        let below = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        below.filter(|path| path.is_dir()).for_each(|path| remove(&path));
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_is_read_from_its_own_files() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("w")).unwrap();
        for (file, text) in [
            ("cpu.stat", "usage_usec 2500\nuser_usec 2000\n"),
            ("memory.current", "9000\n"),
            ("memory.stat", "active_file 7\ninactive_file 1000\n"),
            ("memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n"),
        ] {
            fs::write(root.path().join("w").join(file), text).unwrap();
        }
        let cgroup = Cgroup { root: root.path().into(), name: "w".into(), unified: true };
        let Usage { cpu, memory_bytes } = cgroup.usage();
        assert_eq!((cpu.as_micros(), memory_bytes, cgroup.kills_for_memory()), (2500, 8000, 2));
    }
}

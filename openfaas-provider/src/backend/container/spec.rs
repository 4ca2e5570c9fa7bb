//! The `config.json` that a runtime starts a worker from.

use std::path::{Path, PathBuf};

use qfaas_api::container::DOOR_VARIABLE;
use qfaas_api::control::CONTROL_FD_FLAG;
use qfaas_api::openfaas::FunctionSpec;
use qfaas_api::secret::SECRETS_FOLDER;
use qfaas_images::Image;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::network::FILES;
use super::program::Program;
use super::runtime::{ROOTFS, Runtime};
use super::worker::Container;
use super::{cgroup, syscalls};
use crate::backend::memory_limit;

/// Holds what qfaas brings into a container.
pub const OWN_FOLDER: &str = ".qfaas";
const HANDLER: &str = "/.qfaas/handler";
pub const PYTHON_LIBRARIES: &str = "/.qfaas/python";
pub const RUNTIME_DIR: &str = "/.qfaas/run";
/// The last place where both `require` and `import` look.
const NODE_LIBRARY: &str = "/node_modules/qfaas";

const CPU_PERIOD_MICROS: u64 = 100_000;
const MOST_DESCRIPTORS: u64 = 1 << 20;
/// gVisor needs threads of its own, and several on the host for each process inside.
const GVISOR_TASKS: u32 = 256;
const GVISOR_TASKS_EACH: u32 = 4;

/// What a server that starts as root needs to own its files and become another user: half of Docker's default.
const ROOTS_CAPABILITIES: [&str; 7] =
    ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID"];
const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware";
const READ_ONLY: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// What the workers of one revision are made from.
pub struct Blueprint {
    pub runtime: Runtime,
    pub image: Image,
    pub program: Program,
    pub limits: Limits,
    pub secrets: PathBuf,
    pub read_only: bool,
}

#[derive(Clone)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    cpu_millis: Option<u64>,
    pids: u32,
}

impl Limits {
    pub fn read(spec: &FunctionSpec, pids: u32) -> Result<Self, String> {
        let limits = spec.limits.clone().unwrap_or_default();
        Ok(Self { memory_bytes: memory_limit(&limits)?, cpu_millis: limits.cpu_millis()?, pids })
    }

    fn resources(&self, is_gvisor: bool) -> Value {
        let pids = if is_gvisor { GVISOR_TASKS + GVISOR_TASKS_EACH * self.pids } else { self.pids };
        let mut resources = json!({"pids": {"limit": pids}, "devices": [{"allow": false, "access": "rwm"}]});
        if let Some(bytes) = self.memory_bytes.map(|bytes| bytes.min(i64::MAX as u64)) {
            resources["memory"] = json!({"limit": bytes});
            if cgroup::can_limit_swap() {
                // It counts memory and swap together.
                resources["memory"]["swap"] = bytes.into();
            }
        }
        if let Some(millis) = self.cpu_millis {
            // The kernel takes no quota below 1 ms.
            let quota = millis.clamp(10, 1 << 24) * CPU_PERIOD_MICROS / 1000;
            resources["cpu"] = json!({"quota": quota, "period": CPU_PERIOD_MICROS});
        }
        resources
    }
}

impl Blueprint {
    pub fn spec(&self, container: &Container) -> Value {
        let mut namespaces = ["pid", "ipc", "uts", "mount"].map(|kind| json!({"type": kind})).to_vec();
        namespaces.push(json!({"type": "network", "path": container.link.namespace_path()}));
        let mut linux = json!({
            "cgroupsPath": format!("/{}", container.id),
            "resources": self.limits.resources(self.runtime.is_gvisor),
        });
        // gVisor has a kernel and a /proc of its own, and confines itself with a stricter filter.
        if !self.runtime.is_gvisor {
            namespaces.extend(cgroup::is_unified().then(|| json!({"type": "cgroup"})));
            linux["seccomp"] = syscalls::profile();
            linux["maskedPaths"] = MASKED.split_whitespace().collect();
            linux["readonlyPaths"] = json!(READ_ONLY);
        }
        linux["namespaces"] = namespaces.into();
        json!({
            "ociVersion": "1.0.2",
            "hostname": container.hostname,
            "root": {"path": ROOTFS.to_string_lossy(), "readonly": self.read_only},
            "process": self.process(container),
            "mounts": self.mounts(container),
            "linux": linux,
        })
    }

    fn process(&self, container: &Container) -> Value {
        let Program { user, workdir, variables, .. } = &self.program;
        let mut variables = variables.clone();
        variables.entry("HOSTNAME".into()).or_insert_with(|| container.hostname.clone());
        variables.insert(DOOR_VARIABLE.into(), container.link.door().to_string());
        let capabilities: &[_] = if user.uid == 0 { &ROOTS_CAPABILITIES } else { &[] };
        let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS);
        let mut limits = vec![
            json!({"type": "RLIMIT_NOFILE", "soft": descriptors.min(65_536), "hard": descriptors}),
            json!({"type": "RLIMIT_CORE", "soft": 0, "hard": 0}),
        ];
        // On the host's kernel this would count the user's processes in all containers together.
        if self.runtime.is_gvisor {
            limits.push(json!({"type": "RLIMIT_NPROC", "soft": self.limits.pids, "hard": self.limits.pids}));
        }
        json!({
            "args": [HANDLER, CONTROL_FD_FLAG, "0"],
            "cwd": workdir,
            "env": variables.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>(),
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "noNewPrivileges": true,
            "rlimits": limits,
        })
    }

    fn mounts(&self, container: &Container) -> Vec<Value> {
        let fresh = |kind: &str, place: &str, options: &str| {
            let options: Vec<_> = options.split(',').collect();
            json!({"type": kind, "source": kind, "destination": place, "options": options})
        };
        let shown = |source: &Path, place: &Path| {
            let (source, place) = (source.to_string_lossy(), place.to_string_lossy());
            json!({"type": "bind", "source": source, "destination": place, "options": ["bind", "ro", "nosuid", "nodev"]})
        };
        let machine = &container.machine;
        let mut mounts = vec![
            fresh("proc", "/proc", "nosuid,noexec,nodev"),
            fresh("tmpfs", "/dev", "nosuid,mode=755,size=65536k"),
            fresh("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
            fresh("tmpfs", "/dev/shm", "nosuid,noexec,nodev,mode=1777,size=65536k"),
            fresh("sysfs", "/sys", "nosuid,noexec,nodev,ro"),
            fresh("tmpfs", RUNTIME_DIR, "nosuid,noexec,nodev,mode=1777,size=1024k"),
            shown(&machine.handler, HANDLER.as_ref()),
            shown(&machine.python, PYTHON_LIBRARIES.as_ref()),
            shown(&machine.node, NODE_LIBRARY.as_ref()),
            shown(&self.secrets, SECRETS_FOLDER.as_ref()),
        ];
        // The JVM, Node and Go size themselves by the limits that they find there.
        if !self.runtime.is_gvisor {
            mounts.push(fresh("cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev,ro"));
        }
        if self.read_only {
            mounts.insert(0, fresh("tmpfs", "/tmp", "nosuid,nodev,mode=1777"));
        }
        mounts.extend(FILES.map(|name| shown(&container.folder.join(name), &Path::new("/etc").join(name))));
        mounts.extend(self.program.watchdogs.iter().map(|place| shown(&machine.handler, place)));
        mounts
    }
}

//! The system calls that the standard library lacks.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};

pub use self::platform::{join_network_namespace, kill_session, signal_when_this_thread_ends};

/// Each worker takes several descriptors, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    /// What macOS grants where the hard limit is "unlimited".
    const OPEN_MAX: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(OPEN_MAX);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!("cannot raise the limit on open files to {wanted}: {error}; see ulimit -n");
    }
}

/// Lets every user who gets to see this tree read it, whatever the umask was. It follows no link.
pub fn open_to_all(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    let wanted = found.mode() | if found.is_dir() { 0o555 } else { 0o444 };
    if wanted != found.mode() {
        fs::set_permissions(path, fs::Permissions::from_mode(wanted))?;
    }
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| open_to_all(&entry?.path()))?;
    }
    Ok(())
}

pub fn start_session(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| setsid().map(drop).map_err(io::Error::from)) };
}

/// Leaves a descriptor open, under its own number, in this child and no other.
pub fn pass_descriptor(command: &mut Command, descriptor: OwnedFd) {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

#[cfg(target_os = "linux")]
mod platform {
    use std::collections::HashSet;
    use std::os::fd::AsFd;

    use rustix::process::{Pid, Signal, kill_process, kill_process_group, set_parent_process_death_signal};
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    use super::*;

    /// A member may fork between the listing and the signal, so the listing is repeated.
    const MAX_SWEEPS: usize = 16;

    pub fn kill_session(leader: Pid) {
        let _ = kill_process_group(leader, Signal::KILL);
        let mut killed = HashSet::new();
        for _ in 0..MAX_SWEEPS {
            let before = killed.len();
            for member in members(leader).filter(|member| killed.insert(*member)) {
                let _ = kill_process(member, Signal::KILL);
            }
            if killed.len() == before {
                break;
            }
        }
    }

    fn members(leader: Pid) -> impl Iterator<Item = Pid> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            // SAFETY: getsid takes no pointer. rustix's cannot return the session 0 of kernel threads.
            .filter(move |id| unsafe { libc::getsid(*id) } == leader.as_raw_pid())
            .filter_map(Pid::from_raw)
    }

    /// Stands for the provider's death, so the calling thread must outlive the child's work.
    pub fn signal_when_this_thread_ends(command: &mut Command, signal: Signal) {
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(set_parent_process_death_signal(Some(signal))?)) };
    }

    pub fn join_network_namespace(command: &mut Command, namespace: OwnedFd) {
        let join =
            move || Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(join) };
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use rustix::process::{Pid, Signal, kill_process_group};

    use super::*;

    /// A session's members cannot be listed here, so this reaches the leader's group alone.
    pub fn kill_session(leader: Pid) {
        let _ = kill_process_group(leader, Signal::KILL);
    }

    /// There is no parent-death signal here: the child runs to its own end.
    pub fn signal_when_this_thread_ends(_: &mut Command, _: Signal) {}

    pub fn join_network_namespace(command: &mut Command, _: OwnedFd) {
        // SAFETY: the closure neither allocates nor locks.
        unsafe { command.pre_exec(|| Err(rustix::io::Errno::NOSYS.into())) };
    }
}

//! What Linux offers to keep keys from a function, and to keep its processes from escaping.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{FileType, fchown, fstat};
use rustix::process::{
    DumpableBehavior, Gid, Pid, Signal, Uid, getpid, getppid, set_child_subreaper, set_dumpable_behavior,
    set_parent_process_death_signal,
};
use rustix::stdio;
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::User;

/// From <asm-generic/fcntl.h>. The libc crate lacks it for some targets.
const F_SETSIG: libc::c_int = 10;

/// Closes this process's memory and descriptors to others of the same user, and makes it the
/// parent of every orphan below it.
pub fn take_charge() -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    match set_child_subreaper(Some(getpid())) {
        // An older gVisor lacks it. Orphans go to the container's first process then.
        Err(rustix::io::Errno::INVAL) => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Has the command run as this user, in no further group.
pub fn assume(user: User, command: &mut Command) {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    let change = move || {
        set_thread_groups(&[])?;
        // Or the function could not open `/dev/stdin` and its like.
        for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
            if fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo) {
                let _ = fchown(stream, Some(uid), None);
            }
        }
        set_thread_res_gid(gid, gid, gid)?;
        Ok(set_thread_res_uid(uid, uid, uid)?)
    };
    // SAFETY: between fork and exec there is one thread, and the closure only makes system calls.
    unsafe { command.pre_exec(change) };
}

/// Has the kernel kill a process group when the handler dies, even by SIGKILL.
///
/// The parent-death signal reaches only the leader. So the handler also holds both ends of a pipe,
/// each set to send the group SIGKILL when the other closes.
pub struct Lifeline(PipeReader, PipeWriter);

impl Lifeline {
    pub fn new(command: &mut Command) -> io::Result<Self> {
        let handler = getpid();
        let die_with_handler = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(handler) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        // SAFETY: between fork and exec, the closure makes two system calls and allocates nothing.
        unsafe { command.pre_exec(die_with_handler) };
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    pub fn tie(&self, leader: Pid) -> io::Result<()> {
        // The owner comes last: gVisor signals at once that a pipe can be written to.
        let settings = [
            (libc::F_SETFL, libc::O_ASYNC),
            (F_SETSIG, libc::SIGKILL),
            (libc::F_SETOWN, -leader.as_raw_pid()),
        ];
        for (setting, value) in settings {
            for end in [self.0.as_raw_fd(), self.1.as_raw_fd()] {
                // SAFETY: the descriptor is open, and each of these settings takes one integer.
                if unsafe { libc::fcntl(end, setting, value) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(())
    }
}

/// The handler's own children. Their numbers can't be reused until it reaps them.
pub fn children() -> Vec<Pid> {
    let handler = getpid().as_raw_pid();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (parent(&std::fs::read(entry.path().join("stat")).ok()?)? == handler).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// Reads `PID (NAME) STATE PARENT ...`, where the name may hold any bytes.
fn parent(stat: &[u8]) -> Option<i32> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_the_parent() {
        assert_eq!(parent(b"12 (a) S 1 \xff) S 77 12 12 0"), Some(77));
    }
}

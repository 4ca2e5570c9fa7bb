//! The system calls that a sandbox may make. Any other fails as if the kernel lacked it, so that
//! programs fall back to older ones: from `clone3` to `clone`, and from io_uring to epoll.
//!
//! Left out on purpose: mounts and namespaces, other processes' memory and descriptors, BPF, perf,
//! io_uring, userfaultfd, keyrings, file handles, modules, System V IPC, and all that sets up a machine.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[rustfmt::skip]
const EVERYWHERE: &[c_long] = &[
    // Descriptors
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_flock, SYS_pipe2,
    SYS_sendfile, SYS_copy_file_range,
    // Files
    SYS_openat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_faccessat2,
    SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat,
    SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_readlinkat, SYS_fchmod, SYS_fchmodat, SYS_fchown,
    SYS_fchownat, SYS_umask, SYS_utimensat, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_fsync,
    SYS_fdatasync, SYS_memfd_create,
    // Without these, `ls` and Python's `shutil` fail instead of finding no attributes.
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr,
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_membarrier,
    // Processes and threads
    SYS_execve, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_pidfd_open, SYS_futex,
    SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid,
    SYS_setpgid, SYS_getsid, SYS_setsid, SYS_prctl, SYS_prlimit64, SYS_getrusage, SYS_getpriority,
    SYS_setpriority, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler,
    SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_getcpu,
    // Identity. The first process gives up root with these, and nobody can get it back.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups,
    SYS_setresuid, SYS_setresgid, SYS_setgroups, SYS_capget, SYS_capset,
    // Signals
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigpending,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_kill, SYS_tkill, SYS_tgkill, SYS_restart_syscall,
    // Time and waiting
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_times, SYS_nanosleep, SYS_clock_nanosleep,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_delete, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime, SYS_eventfd2, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_ppoll, SYS_pselect6,
    // Sockets
    SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom,
    SYS_recvmsg, SYS_recvmmsg,
    // The machine
    SYS_uname, SYS_sysinfo, SYS_getrandom,
];

/// Older forms of the above, which arm64 never had.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ON_THIS_ARCHITECTURE: &[c_long] = &[
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_getdents, SYS_mkdir, SYS_rmdir, SYS_unlink,
    SYS_rename, SYS_link, SYS_symlink, SYS_readlink, SYS_chmod, SYS_chown, SYS_lchown, SYS_dup2, SYS_pipe,
    SYS_fork, SYS_vfork, SYS_getpgrp, SYS_getrlimit, SYS_setrlimit, SYS_arch_prctl, SYS_time, SYS_alarm,
    SYS_pause, SYS_poll, SYS_select, SYS_epoll_create, SYS_epoll_wait,
];

#[cfg(target_arch = "aarch64")]
const ON_THIS_ARCHITECTURE: &[c_long] = &[SYS_getrlimit, SYS_setrlimit];

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ON_THIS_ARCHITECTURE: &[c_long] = &[];

const NEW_NAMESPACES: c_int =
    CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
/// The rest of a socket's type is flags.
const SOCKET_TYPE: u64 = 0xF;

/// The filter, as bubblewrap reads it. A call in another architecture's convention kills its process.
pub fn filter() -> Result<Vec<u8>, BackendError> {
    let mut allowed: BTreeMap<_, _> =
        EVERYWHERE.iter().chain(ON_THIS_ARCHITECTURE).map(|call| (*call, Vec::new())).collect();
    let unix = rule(&[(0, Eq, AF_UNIX)])?;
    // Programs list the network's interfaces by netlink.
    let mut sockets = vec![unix.clone(), rule(&[(0, Eq, AF_NETLINK), (2, Eq, NETLINK_ROUTE)])?];
    for family in [AF_INET, AF_INET6] {
        for (kind, protocol) in [(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)] {
            for protocol in [0, protocol] {
                sockets.push(rule(&[(0, Eq, family), (1, MaskedEq(SOCKET_TYPE), kind), (2, Eq, protocol)])?);
            }
        }
    }
    allowed.extend([
        (SYS_socket, sockets),
        (SYS_socketpair, vec![unix]),
        (SYS_clone, vec![rule(&[(0, MaskedEq(NEW_NAMESPACES as u64), 0)])?]),
        // These two type into a terminal.
        (SYS_ioctl, vec![rule(&[(1, Ne, TIOCSTI as c_int), (1, Ne, TIOCLINUX as c_int)])?]),
    ]);
    let (absent, architecture) = (SeccompAction::Errno(ENOSYS as u32), std::env::consts::ARCH.try_into()?);
    let program =
        BpfProgram::try_from(SeccompFilter::new(allowed, absent, SeccompAction::Allow, architecture)?)?;
    let bytes = |step: &seccompiler::sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(program.iter().flat_map(bytes).collect())
}

/// Matches when each argument, by its position, compares so with the value.
fn rule(conditions: &[(u8, SeccompCmpOp, c_int)]) -> Result<SeccompRule, BackendError> {
    let condition = |(argument, comparison, value): &(u8, SeccompCmpOp, c_int)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, comparison.clone(), *value as u64)
    };
    SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)
}

//! The system calls that a container may make. Any other fails as if the kernel lacked it, so that
//! libraries fall back: from `clone3` and io_uring, for two. A runtime skips names that its machine lacks.

use serde_json::{Value, json};

const FILES: &str = "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat \
    faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr \
    flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 \
    getxattr ioctl lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir \
    mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev \
    pwritev2 read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile \
    setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink \
    unlinkat utime utimensat utimes write writev";
const MEMORY: &str = "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap \
    mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect";
const PROCESSES: &str = "arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu \
    getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid \
    getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset \
    landlock_restrict_self pidfd_open prctl prlimit64 rseq sched_get_priority_max sched_get_priority_min \
    sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity \
    sched_setattr sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_tid_address \
    setfsgid setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit \
    setsid setuid sysinfo times uname vfork wait4 waitid";
const SIGNALS_AND_TIME: &str = "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill \
    nanosleep pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask \
    rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack \
    signalfd signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime \
    timerfd_create timerfd_gettime timerfd_settime tkill";
const WAITING: &str = "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd \
    eventfd2 futex futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel \
    io_destroy io_getevents io_setup io_submit poll ppoll pselect6 select";
const TALKING: &str = "accept accept4 bind connect getpeername getsockname getsockopt listen mq_getsetattr \
    mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd recvfrom recvmmsg \
    recvmsg semctl semget semop semtimedop sendmmsg sendmsg sendto setsockopt shmat shmctl shmdt shmget \
    shutdown socketpair";

const NEW_NAMESPACES: libc::c_int = libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET;

pub fn profile() -> Value {
    let groups = [FILES, MEMORY, PROCESSES, SIGNALS_AND_TIME, WAITING, TALKING];
    let names: Vec<_> = groups.iter().flat_map(|group| group.split_whitespace()).collect();
    let only_if =
        |name: &str, test: Value| json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [test]});
    let mut rules = vec![
        json!({"names": names, "action": "SCMP_ACT_ALLOW"}),
        only_if(
            "clone",
            json!({"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_NAMESPACES, "valueTwo": 0}),
        ),
    ];
    for family in [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK] {
        rules.push(only_if("socket", json!({"index": 0, "op": "SCMP_CMP_EQ", "value": family})));
    }
    json!({"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": libc::ENOSYS, "syscalls": rules})
}

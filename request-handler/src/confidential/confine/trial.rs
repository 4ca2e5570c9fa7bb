//! Proves the confinement: a child is set up as the function will be, and tries each way to a report.

use std::ffi::CString;
use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};
use rustix::process::{DumpableBehavior, dumpable_behavior};

use super::Ways;
use crate::process::User;

/// The child answers by failing to start: with this code, which is no errno, plus the number of its finding.
const FIRST_CODE: i32 = 10_000;

pub enum Finding {
    SameUser(io::Error),
    Open(String),
}

/// What it would mean, and the test for it. That runs between fork and exec, so it must not allocate.
type Attempt = (String, Box<dyn Fn() -> bool + Send + Sync>);

pub fn run(ways: &Ways, user: User, try_agent: bool) -> Result<(), Finding> {
    let mut attempts = privileges();
    attempts.extend([&ways.device, &ways.tsm_dir].into_iter().flatten().map(|path| file(path, user)));
    attempts.extend(ways.agent.filter(|_| try_agent).map(agent));
    let (mut findings, tests): (Vec<_>, Vec<_>) = attempts.into_iter().unzip();

    let mut command = Command::new("/");
    user.assume_in(&mut command);
    let try_all = move || {
        let first_open = tests.iter().position(|succeeds| succeeds()).unwrap_or(tests.len());
        Err(io::Error::from_raw_os_error(FIRST_CODE + first_open as i32))
    };
    // SAFETY: the tests make system calls on values prepared beforehand, and neither allocate nor lock.
    let Err(error) = unsafe { command.pre_exec(try_all) }.spawn() else {
        return Err(Finding::Open("the trial of its confinement was killed".to_owned()));
    };
    match error.raw_os_error().and_then(|code| usize::try_from(code - FIRST_CODE).ok()) {
        Some(number) if number < findings.len() => Err(Finding::Open(findings.swap_remove(number))),
        Some(_) => Ok(()),
        None => Err(Finding::SameUser(error)),
    }
}

fn privileges() -> Vec<Attempt> {
    let memory = CString::new(format!("/proc/{}/mem", std::process::id())).unwrap_or_default();
    let has_any = || {
        !rustix::thread::capabilities(None).is_ok_and(|sets| sets.permitted.is_empty())
            || rustix::thread::no_new_privs() != Ok(true)
    };
    let reads_memory = move || rustix::fs::open(memory.as_c_str(), OFlags::RDONLY, Mode::empty()).is_ok();
    // Until its exec, each child holds a copy of the handler's memory.
    let is_traceable = || dumpable_behavior() == Ok(DumpableBehavior::Dumpable);
    vec![
        ("it keeps capabilities, or can gain them".to_owned(), Box::new(has_any)),
        ("it can read the handler's memory".to_owned(), Box::new(reads_memory)),
        ("it can trace the handler's children: set fs.suid_dumpable=0".to_owned(), Box::new(is_traceable)),
    ]
}

/// A device serves whoever can open it in any way, and configfs whoever can make a folder in it.
fn file(path: &Path, user: User) -> Attempt {
    let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default();
    let is_folder = path.is_dir();
    let is_open = move || {
        let may = |access| rustix::fs::access(name.as_c_str(), access).is_ok();
        let owns = rustix::fs::stat(name.as_c_str()).is_ok_and(|found| found.st_uid == user.uid);
        owns || may(Access::WRITE_OK) || (!is_folder && may(Access::READ_OK))
    };
    (format!("it can use {}: close that to user {}", path.display(), user.uid), Box::new(is_open))
}

/// Only the kernel's refusal counts. An agent that does not listen yet may do so later.
fn agent(address: SocketAddr) -> Attempt {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let is_open = move || {
        [None, Some(ipproto::MPTCP)].into_iter().any(|protocol| {
            let socket =
                rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, protocol);
            socket.and_then(|socket| rustix::net::connect(socket, &address)) != Err(Errno::ACCESS)
        })
    };
    (format!("it can connect to the attestation agent at {address}"), Box::new(is_open))
}

//! The handler as the first process of a sandbox, where it finishes what bubblewrap has begun.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};

use qfaas_api::sandbox::Entry;
use qfaas_transport::outside;
use rustix::fs::Mode;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{
    DumpableBehavior, Gid, Resource, Rlimit, Uid, getrlimit, set_dumpable_behavior, setrlimit, umask,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};

const MAX_ENTRY_BYTES: u64 = 64 << 20;

/// Call it while the process has one thread. `None` means that it is to serve a function.
pub fn enter(channel: RawFd) -> io::Result<Option<ExitCode>> {
    let mut channel =
        crate::control::inherit(channel).map_err(|failure| io::Error::other(failure.to_string()))?;
    channel.set_nonblocking(false)?;
    let mut length = [0; 4];
    channel.read_exact(&mut length)?;
    let mut text = Vec::new();
    (&channel).take(MAX_ENTRY_BYTES.min(u32::from_be_bytes(length).into())).read_to_end(&mut text)?;
    let entry: Entry = serde_json::from_slice(&text)?;

    keep_descriptors_from_children()?;
    give_up_privileges(&entry)?;
    for (name, value) in &entry.variables {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(name, value) };
    }
    for _ in 0..entry.listeners {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        outside::send(&channel, 0, Some(socket.as_fd()))?;
    }
    outside::send(&channel, 0, None)?;
    if entry.listeners > 0 {
        outside::receive(&channel)?;
    }
    match entry.command.split_first() {
        Some((program, arguments)) => run(program, arguments, channel).map(Some),
        None => outside::borrow_from(channel).map(|()| None),
    }
}

/// Whatever the operator's shell left open has come all the way in.
fn keep_descriptors_from_children() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Some(descriptor @ 3..) =
            entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok())
        {
            // SAFETY: this sets a flag, and fails harmlessly on a number that is not an open descriptor.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

fn give_up_privileges(entry: &Entry) -> io::Result<()> {
    if let Some(user) = entry.user {
        let (uid, gid) = (Uid::from_raw(user), Gid::from_raw(user));
        set_thread_groups(&[])?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    umask(Mode::from_raw_mode(0o022));
    // One byte means no core dump, even where the kernel would pipe it to a program of the host.
    for (resource, most) in [(Resource::Core, Some(1)), (Resource::Nproc, entry.most_tasks)] {
        let most = most.into_iter().chain(getrlimit(resource).maximum).min();
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    Ok(())
}

/// All that the command has started ends with this process, and this process with its provider.
fn run(program: &OsString, arguments: &[OsString], mut provider: UnixStream) -> io::Result<ExitCode> {
    std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut provider, &mut io::sink());
        std::process::exit(1);
    })?;
    let status = Command::new(program).args(arguments).status();
    let status = status.map_err(|error| io::Error::other(format!("cannot run {program:?}: {error}")))?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

//! Other systems have process groups and no more: a daemon that leaves its group is out of reach,
//! and a handler that is killed leaves its function running.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

/// Keeps the keys out of core files.
pub fn take_charge() -> io::Result<()> {
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?)
}

pub fn assume(user: super::User, command: &mut Command) {
    command.uid(user.uid).gid(user.gid);
}

pub struct Lifeline;

impl Lifeline {
    pub fn new(_command: &mut Command) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn tie(&self, _leader: Pid) -> io::Result<()> {
        Ok(())
    }
}

pub fn children() -> Vec<Pid> {
    Vec::new()
}

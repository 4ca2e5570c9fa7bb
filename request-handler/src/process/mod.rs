//! The function's processes. Each is the leader of a group that ends with it, and with the handler.

mod descriptors;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod os;
mod reaper;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use qfaas_api::container::{DOOR_VARIABLE, FRONT_VARIABLE};
use qfaas_api::watchdog::UPSTREAM_VARIABLE;
use rustix::fs::Access;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, kill_process, waitid};
use tokio::time::{Instant, sleep};

pub use self::descriptors::set_descriptor_limit;
pub use self::os::take_charge;
use self::reaper::Watched;
pub use self::reaper::{Exit, Reaper};
use crate::failure::{Failure, while_trying};
use crate::settings::{CommandLine, LogSettings};

/// Only a process that is stuck in the kernel outlasts SIGKILL for this long.
const KILL_WAIT: Duration = Duration::from_secs(2);

/// Another user than the handler's, for the function.
#[derive(Clone, Copy, Debug)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub fn assume_in(self, command: &mut Command) {
        os::assume(self, command);
    }
}

/// Starts the function's command.
pub struct Launcher {
    command: CommandLine,
    executable: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    pub logs: LogSettings,
    user: Option<User>,
    reaper: Rc<Reaper>,
}

impl Launcher {
    /// Fails if there is no such program, so that a wrong command shows before the first call.
    pub fn new(
        command: CommandLine,
        variables: Vec<(&'static str, OsString)>,
        logs: LogSettings,
        user: Option<User>,
        reaper: Rc<Reaper>,
    ) -> Result<Self, Failure> {
        let executable =
            locate(&command.program).map_err(while_trying(format!("run {:?}", command.program)))?;
        Ok(Self { command, executable, variables, logs, user, reaper })
    }

    pub fn program(&self) -> &str {
        &self.command.program
    }

    /// `prepare` adds the variables and pipes of the mode.
    pub fn spawn(&self, prepare: impl FnOnce(&mut Command)) -> io::Result<Group> {
        let mut command = Command::new(&self.executable);
        command.arg0(self.program()).args(&self.command.arguments).process_group(0);
        command.env_remove(FRONT_VARIABLE).env_remove(DOOR_VARIABLE);
        command.env_remove(UPSTREAM_VARIABLE).envs(self.variables.iter().map(|(name, value)| (name, value)));
        prepare(&mut command);
        // Before the lifeline, since a change of user cancels the parent-death signal.
        if let Some(user) = self.user {
            user.assume_in(&mut command);
        }
        let lifeline = os::Lifeline::new(&mut command)?;
        let leader = Pid::from_child(&command.spawn()?);
        let group = Group { watched: self.reaper.watch(leader), lifeline };
        group.lifeline.tie(leader)?;
        Ok(group)
    }
}

fn locate(program: &str) -> Result<PathBuf, &'static str> {
    let runnable = |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if !program.contains('/') {
        let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        return std::env::split_paths(&folders)
            .map(|folder| Path::new(".").join(folder).join(program).components().collect::<PathBuf>())
            .find(|path| runnable(path))
            .ok_or("it is not found on PATH: install it, or give its path in fprocess");
    }
    match Path::new(program) {
        path if runnable(path) => Ok(path.to_owned()),
        path if path.exists() => Err("it is not an executable file: see `chmod +x`"),
        _ => Err("it is not found: a relative path in fprocess starts at the function's working folder"),
    }
}

/// A process and all that it starts. Dropping it kills them.
pub struct Group {
    watched: Rc<Watched>,
    lifeline: os::Lifeline,
}

impl Group {
    /// Waits for the leader alone.
    pub async fn exited(&self) -> Exit {
        self.watched.exited().await
    }

    /// Waits for the last member.
    pub async fn ended(&self) {
        self.watched.ended().await;
    }

    pub fn signal(&self, signal: Signal) {
        self.watched.signal(signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Asks the processes that left their group to end, and waits until they have.
pub async fn terminate_daemons() {
    let any_child =
        || waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok();
    if any_child() {
        signal_children(Signal::TERM);
    }
    while any_child() {
        sleep(Duration::from_millis(5)).await;
    }
}

fn signal_children(signal: Signal) {
    if getpid().is_init() {
        // All that lives in a PID namespace ends with its first process. It may have no /proc, or another's.
        // SAFETY: this only sends a signal, to every other process of that namespace.
        unsafe { libc::kill(-1, signal.as_raw()) };
    } else {
        for child in os::children() {
            let _ = kill_process(child, signal);
        }
    }
}

/// Kills and reaps whatever is left, daemons that left their group included. Each process that
/// dies hands its children to the handler, so this works down the tree.
pub async fn end_descendants() {
    let deadline = Instant::now() + KILL_WAIT;
    while Instant::now() < deadline {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => {
                signal_children(Signal::KILL);
                sleep(Duration::from_millis(1)).await;
            }
            Err(_) => return,
        }
    }
    tracing::warn!("some of the function's processes outlasted SIGKILL by {KILL_WAIT:?}");
}

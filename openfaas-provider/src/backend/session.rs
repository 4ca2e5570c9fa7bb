//! A child in a session of its own. The terminal's signals miss it, and all that it starts can be
//! found and ended, whatever process groups it makes.

use std::cell::Cell;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::Mutex;

use super::os;

/// Dropping it kills every process in it.
pub struct Session {
    child: Mutex<Child>,
    /// `None` once the leader is reaped, when its id may come to name a stranger.
    leader: Cell<Option<Pid>>,
}

impl Session {
    /// The pipe carries both standard output and standard error.
    pub fn start(mut command: Command) -> io::Result<(Self, pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        os::start_session(&mut command);
        let child = tokio::process::Command::from(command).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((Self { child: Mutex::new(child), leader: Cell::new(leader) }, output))
    }

    pub fn leader(&self) -> Option<Pid> {
        self.leader.get()
    }

    pub fn terminate_leader(&self) {
        if let Some(leader) = self.leader.get() {
            let _ = kill_process(leader, Signal::TERM);
        }
    }

    pub fn kill(&self) {
        if let Some(leader) = self.leader.get() {
            os::kill_session(leader);
        }
    }

    /// Waits for the leader, then kills the rest. An error reads like "exited with status 3".
    pub async fn wait(&self) -> Result<(), String> {
        let status = self.child.lock().await.wait().await;
        // The id stays reserved for as long as the session has a member.
        self.kill();
        self.leader.set(None);
        let status = status.map_err(|error| format!("cannot be waited for: {error}"))?;
        match (status.code(), status.signal()) {
            (Some(0), _) => Ok(()),
            (Some(code), _) => Err(format!("exited with status {code}")),
            (None, signal) => Err(format!("was killed by signal {}", signal.unwrap_or_default())),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.kill();
    }
}

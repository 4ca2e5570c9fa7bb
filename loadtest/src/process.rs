//! Child processes and a scratch folder that do not outlive this process, however it ends.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};

const STOP_PATIENCE: Duration = Duration::from_secs(10);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits for the end of its input. The second try is for a dying process that was still writing.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }"#;

/// A temporary folder. A shell removes it once every holder of its pipe is gone, even by `kill -9`.
pub struct Scratch {
    path: PathBuf,
    lifeline: Option<PipeWriter>,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("qfaas-").tempdir();
        let folder = folder.context("cannot make a temporary folder; TMPDIR says where")?;
        let path = folder.path().canonicalize()?;
        let (input, lifeline) = io::pipe()?;
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", JANITOR]).arg(&path).current_dir("/").process_group(0);
        let janitor = janitor.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let janitor = janitor.context("cannot start /bin/sh")?;
        let _ = folder.keep();
        Ok(Self { path, lifeline: Some(lifeline), janitor })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// An unused standard input, which keeps the folder for as long as the child that has it lives.
    pub fn lifeline(&self) -> io::Result<Stdio> {
        self.lifeline.as_ref().map_or(Ok(Stdio::null()), |pipe| pipe.try_clone().map(Stdio::from))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.lifeline = None;
        wait_or_kill(&mut self.janitor);
    }
}

/// A child that stops when this is dropped, and dies with the thread that started it.
pub struct Owned(Child);

impl Owned {
    pub fn spawn(command: &mut Command) -> anyhow::Result<Self> {
        #[cfg(target_os = "linux")]
        die_with_parent(command);
        command.spawn().map(Self).with_context(|| format!("cannot start {}", command.get_program().display()))
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            wait_or_kill(&mut self.0);
        }
    }
}

pub fn wait_or_kill(child: &mut Child) {
    let deadline = Instant::now() + STOP_PATIENCE;
    while matches!(child.try_wait(), Ok(None)) {
        if Instant::now() > deadline {
            let _ = child.kill();
        }
        std::thread::sleep(STOP_POLL_INTERVAL);
    }
}

#[cfg(target_os = "linux")]
fn die_with_parent(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before that took effect.
        if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: `arm` only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) };
}

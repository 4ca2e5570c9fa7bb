//! Has bubblewrap make a sandbox, whose first process is always `qfaas-handler`.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use qfaas_api::sandbox::{Entry, SANDBOX_FD_FLAG};
use qfaas_transport::outside;
use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::egress::Egress;
use super::syscalls;
use super::view::View;
use crate::backend::availability::Unavailable;
use crate::backend::host::{find_handler, find_program};
use crate::backend::os;
use crate::backend::session::Session;
use crate::logs::excerpt_of;

pub const HOME: &str = "/home/app";
const HANDLER: &str = "/opt/qfaas/qfaas-handler";
const HOST_NAME: &str = "sandbox";
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);
/// Processes and threads, in one sandbox.
const MOST_TASKS: u64 = 1024;
/// 2^24 ids from here on are in no range that distributions, systemd or `useradd` hand out.
const FIRST_SPARE_USER: u32 = 0x7100_0000;
const NEEDS: &str = "it takes bubblewrap 0.8 or later, and root or user namespaces (see the sysctls \
    user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, or a container's own limits)";

pub struct Bubblewrap {
    program: PathBuf,
    handler: PathBuf,
    filter: Vec<u8>,
    /// Root owns the host's files even without capabilities, so its sandboxes get users of their own.
    pub changes_user: bool,
    /// Before Linux 5.14, the limit on tasks would count those of the operator's user outside too.
    counts_tasks: bool,
}

/// Who runs inside one sandbox.
#[derive(Clone, Copy)]
pub struct User(pub u32);

impl Bubblewrap {
    pub fn find(handler: PathBuf) -> Result<Self, Unavailable> {
        let program = find_program("bwrap")
            .ok_or_else(|| Unavailable::new("bwrap is not on PATH", "install the package bubblewrap"))?;
        let filter = syscalls::filter().map_err(|error| {
            Unavailable::new(format!("there is no system-call filter ({error})"), "use x86-64 or arm64")
        })?;
        let has_every_id = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
        let changes_user =
            geteuid().is_root() && fs::read_to_string("/proc/self/uid_map").map_or(true, has_every_id);
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        let counts_tasks = changes_user || version[..] >= [5, 14][..];
        Ok(Self { program, handler, filter, changes_user, counts_tasks })
    }

    pub fn user(&self) -> User {
        let [a, b, c, ..] = qfaas_transport::random_key().0;
        match geteuid().as_raw() {
            _ if self.changes_user => User(FIRST_SPARE_USER + u32::from_le_bytes([a, b, c, 0])),
            0 => User(1000),
            own => User(own),
        }
    }

    /// The handler's arguments may follow.
    pub fn command(&self, mut view: View, User(user): User, egress: &Egress) -> io::Result<Command> {
        view.add([
            "--unshare-pid",
            "--unshare-net",
            "--unshare-ipc",
            "--unshare-uts",
            "--unshare-cgroup-try",
        ]);
        view.add(["--as-pid-1", "--die-with-parent", "--hostname", HOST_NAME, "--cap-drop", "ALL"]);
        if self.changes_user {
            view.add(["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]);
        } else {
            view.add(["--unshare-user", "--uid", &user.to_string(), "--gid", &user.to_string()]);
        }
        let filter = view.pass(&self.filter)?;
        view.add(["--seccomp", &filter]);
        view.show_at(&self.handler, HANDLER.as_ref());
        for (file, text) in [
            ("/etc/passwd", format!("app:x:{user}:{user}::{HOME}:/bin/sh\n")),
            ("/etc/group", format!("app:x:{user}:\n")),
            ("/etc/hosts", format!("127.0.0.1 localhost {HOST_NAME}\n{}", egress.hosts())),
            ("/etc/nsswitch.conf", "hosts: files\n".to_owned()),
        ] {
            view.file(Path::new(file), text.as_bytes())?;
        }
        let (options, descriptors) = view.finish()?;
        let mut command = Command::new(&self.program);
        command.env_clear().args(["--args", &options]);
        descriptors.into_iter().for_each(|descriptor| os::pass_descriptor(&mut command, descriptor));
        Ok(command)
    }

    /// Returns once the first process has given up its privileges. It is called with `arguments` too.
    pub async fn start(
        &self,
        mut command: Command,
        arguments: &[&str],
        mut entry: Entry,
        User(user): User,
        egress: Egress,
    ) -> Result<(Sandbox, pipe::Receiver), String> {
        entry.user = self.changes_user.then_some(user);
        entry.most_tasks = self.counts_tasks.then_some(MOST_TASKS);
        entry.listeners = egress.listeners();
        let spawn = || {
            let (channel, far_end) = std::os::unix::net::UnixStream::pair()?;
            let (report, reporter) = io::pipe()?;
            command.args(["--info-fd", &reporter.as_raw_fd().to_string(), HANDLER]);
            command.args([SANDBOX_FD_FLAG, &far_end.as_raw_fd().to_string()]).args(arguments);
            os::pass_descriptor(&mut command, far_end.into());
            os::pass_descriptor(&mut command, reporter.into());
            channel.set_nonblocking(true)?;
            let (session, output) = Session::start(command)?;
            // Or the function could not open /dev/stdout.
            std::os::unix::fs::fchown(&output, entry.user, None)?;
            Ok((
                session,
                output,
                UnixStream::from_std(channel)?,
                pipe::Receiver::from_owned_fd(report.into())?,
            ))
        };
        let (session, output, mut channel, report) =
            spawn().map_err(|error: io::Error| format!("cannot run {}: {error}", self.program.display()))?;
        let mut tasks = JoinSet::new();
        let set_up = async {
            let text = serde_json::to_vec(&entry)?;
            channel.write_all(&[&(text.len() as u32).to_be_bytes()[..], &text].concat()).await?;
            let first = first_process(report).await?;
            let mut sockets = Vec::new();
            while let (_, Some(socket)) =
                channel.async_io(Interest::READABLE, || outside::receive(&channel)).await?
            {
                sockets.push(socket);
            }
            if !sockets.is_empty() {
                egress.serve(sockets, &mut tasks)?;
                channel.write_all(&[0]).await?;
            }
            Ok::<_, io::Error>(first)
        };
        let cause = match timeout(SETUP_TIMEOUT, set_up).await {
            Ok(Ok((pid, first))) => {
                tasks.spawn_local(async move {
                    while channel.async_io(Interest::READABLE, || outside::lend(&channel)).await.is_ok() {}
                });
                return Ok((Sandbox { session, pid, first, _tasks: tasks }, output));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it took more than {SETUP_TIMEOUT:?}"),
        };
        drop(channel);
        // Its last words come after it has closed its sockets.
        let last_words = timeout(Duration::from_secs(2), excerpt_of(output)).await.unwrap_or_default();
        Err(format!("cannot make its sandbox ({cause}): {NEEDS}{last_words}"))
    }
}

async fn first_process(mut report: pipe::Receiver) -> io::Result<(Pid, AsyncFd<OwnedFd>)> {
    let mut text = Vec::new();
    while !text.contains(&b'}') {
        if report.read_buf(&mut text).await? == 0 {
            return Err(io::Error::other("bubblewrap has exited"));
        }
    }
    let report: serde_json::Value = serde_json::from_slice(&text)?;
    let pid = report["child-pid"].as_i64().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let pid = pid.ok_or_else(|| io::Error::other("bubblewrap named no process"))?;
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing replaces or closes it.
    Ok((pid, unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) }?))
}

/// Dropping it kills all that runs inside.
pub struct Sandbox {
    session: Session,
    pub pid: Pid,
    /// The kernel ends every other process of the sandbox before this one is gone.
    first: AsyncFd<OwnedFd>,
    _tasks: JoinSet<()>,
}

impl Sandbox {
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(self.first.get_ref(), signal);
    }

    /// Resolves when no process is left. An error reads like "exited with status 3".
    pub async fn wait(&self) -> Result<(), String> {
        let outcome = self.session.wait().await;
        self.signal(Signal::KILL);
        let _ = self.first.readable().await;
        outcome
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Makes a sandbox like any other, in which the handler only prints its version.
pub fn trial() -> Result<String, Unavailable> {
    let handler = find_handler().map_err(|_| {
        Unavailable::new("qfaas-handler is neither beside qfaas nor on PATH", "install the two together")
    })?;
    let bubblewrap = Bubblewrap::find(handler)?;
    let mut view = View::of_system([]);
    view.scratch("/tmp", 1 << 20);
    let outcome = bubblewrap
        .command(view, bubblewrap.user(), &Egress::default())
        .and_then(|mut command| command.args([HANDLER, "--version"]).stdin(Stdio::null()).output());
    let cause = match outcome {
        Ok(output) if output.status.success() => {
            return Ok(format!("bubblewrap ({}) and seccomp", bubblewrap.program.display()));
        }
        Ok(output) => format!("{}, {}", output.status, String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => error.to_string(),
    };
    Err(Unavailable::new(format!("a trial sandbox failed ({cause})"), NEEDS))
}

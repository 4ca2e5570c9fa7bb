//! Furnishes a sandbox for one worker, and starts its handler there.

use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use qfaas_api::control::CONTROL_FD_FLAG;
use qfaas_api::definition::{Source, Template};
use qfaas_api::guest;
use qfaas_api::sandbox::Entry;
use qfaas_api::secret::SECRETS_FOLDER;
use qfaas_api::settings::Settings;

use super::bubblewrap::HOME;
use super::cgroup::{Cgroup, Limits};
use super::install::Installer;
use super::view::View;
use super::worker::Worker;
use super::{search_path, show_interpreter};
use crate::backend::bundle::Bundle;
use crate::backend::environment::Environment;
use crate::backend::pacing::Pacer;
use crate::backend::session::Session;
use crate::backend::source::{Interpreter, Venue};
use crate::backend::{Instance, Launcher, Site, os};

const BUNDLE: &str = "/opt/qfaas/bundle";
const SOCKETS: &str = "/run/qfaas";
/// For each folder that can be written, unless the function has a memory limit.
const SCRATCH_BYTES: u64 = 128 << 20;

pub struct SandboxLauncher {
    pub installer: Rc<Installer>,
    pub pacer: Pacer,
    pub settings: Settings,
    pub secrets: PathBuf,
    pub limits: Limits,
}

impl Launcher for SandboxLauncher {
    fn launch(&self, serial: u64) -> LocalBoxFuture<'_, Result<Instance, String>> {
        async move {
            let Installer { machine, definition, egress } = &*self.installer;
            let (view, environment) = self.furnish(serial).await?;
            let mut egress = egress.clone();
            // The handler and the function send their spans to the operator's collector.
            for (name, value) in environment.variables() {
                let is_operators = name.to_str().is_some_and(|name| {
                    name.starts_with("OTEL_")
                        && name.ends_with("_ENDPOINT")
                        && !definition.spec.env_vars.contains_key(name)
                });
                if is_operators {
                    egress.trust(&value.to_string_lossy());
                }
            }
            // It would write the handler's keys where the function can read them.
            let variables =
                environment.variables().clone().into_iter().filter(|(name, _)| name != "SSLKEYLOGFILE");
            let entry = Entry { variables: variables.collect(), ..Entry::default() };

            let turn = self.pacer.turn().await;
            let user = machine.bubblewrap.user();
            let prepare = || {
                let mut command = machine.bubblewrap.command(view, user, &egress)?;
                let cgroup = match self.limits == Limits::default() {
                    true => Cgroup::default(),
                    false => machine.cgroups.confine(&mut command, serial, self.limits)?,
                };
                let (control, handlers_end) = UnixStream::pair()?;
                control.set_nonblocking(true)?;
                let number = handlers_end.as_raw_fd().to_string();
                os::pass_descriptor(&mut command, handlers_end.into());
                Ok((command, cgroup, tokio::net::UnixStream::from_std(control)?, number))
            };
            let (command, cgroup, control, number) = prepare().map_err(unprepared)?;
            let (sandbox, output) =
                machine.bubblewrap.start(command, &[CONTROL_FD_FLAG, &number], entry, user, egress).await?;
            let listen = SocketAddr::new(machine.host.options.host, 0);
            Ok(Instance {
                process: Box::new(Worker::new(sandbox, cgroup, self.limits.memory_bytes)),
                control,
                output: Box::new(output),
                site: Site {
                    passage: None,
                    listen,
                    runtime_dir: SOCKETS.into(),
                    configuration: String::new(),
                },
                turn,
            })
        }
        .boxed_local()
    }
}

impl SandboxLauncher {
    async fn furnish(&self, serial: u64) -> Result<(View, Environment), String> {
        let Installer { machine, definition, .. } = &*self.installer;
        let mut view = machine.view(definition, self.limits.memory_bytes.unwrap_or(SCRATCH_BYTES));
        let describes_sandbox = |name: &OsStr, value: &OsStr| match name.to_str() {
            Some("PATH" | "HOME" | "TMPDIR") => false,
            Some("SSL_CERT_FILE" | "SSL_CERT_DIR") => view.shows(value.as_ref()),
            _ => true,
        };
        let operators = std::env::vars_os().filter(|(name, value)| describes_sandbox(name, value));
        let mut environment = Environment::new(definition, operators.chain([("HOME".into(), HOME.into())]));
        if let Some(probes) = self.settings.probes.as_ref().and_then(|it| serde_json::to_string(it).ok()) {
            environment.set(qfaas_api::probes::VARIABLE, probes);
        }
        environment.set(guest::SECRETS_DIR, SECRETS_FOLDER);
        view.show_at(&self.secrets, SECRETS_FOLDER.as_ref());
        view.scratch(SOCKETS, 1 << 20);
        view.show_at(machine.host.bundle.root(), BUNDLE.as_ref());
        let bundle = Bundle::seen_at(BUNDLE.into());

        if let Some(source) = &definition.source {
            machine.show_source(&mut view, definition)?;
            let provided =
                machine.runtimes.provide(source, serial, &bundle, self.installer.clone(), &mut environment);
            let provided = provided.await?;
            show_interpreter(&mut view, &provided.interpreter, &[]);
            // Each whole, since an installer may have left any link inside.
            provided.packages.iter().for_each(|set| view.show_at(set, &self.installer.packages(set)));
            view.copy(provided.home.path(), HOME.as_ref()).map_err(unprepared)?;
            self.compile_runtime(source, &provided.interpreter);
        }
        let way = definition.place(machine.host.options.levels)?.way;
        machine.show_named(&mut view, definition, way, &self.settings.openings)?;
        if definition.spec.read_only_root_filesystem {
            view.seal(HOME);
        }
        view.add(["--chdir", HOME]);
        if !definition.spec.env_vars.contains_key("PATH") {
            environment.set("PATH", search_path(&view, None));
        }
        environment.prepend_path("PYTHONPATH", vec![bundle.python_libraries()])?;
        environment.prepend_path("NODE_PATH", vec![bundle.node_libraries()])?;
        Ok((view, environment))
    }

    /// Python can't keep compiled files inside, and would compile the runtime and `qfaas` at every start.
    fn compile_runtime(&self, source: &Source, python: &Interpreter) {
        let machine = self.installer.machine.clone();
        let is_python = matches!(source.template, Template::Python3Http | Template::Python3Flask);
        if !is_python || machine.has_compiled_runtime.set(()).is_err() {
            return;
        }
        let mut command = Command::new(&python.program);
        command
            .args(["-I", "-m", "compileall", "-q"])
            .arg(machine.host.bundle.root())
            .current_dir(Path::new("/"));
        os::signal_when_this_thread_ends(&mut command, rustix::process::Signal::KILL);
        tokio::task::spawn_local(async move {
            // A failure only costs time.
            if let Ok((compiler, _output)) = Session::start(command) {
                let _ = compiler.wait().await;
                let _ = os::open_to_all(machine.host.bundle.root());
            }
        });
    }
}

fn unprepared(error: io::Error) -> String {
    format!("cannot prepare its sandbox: {error}")
}

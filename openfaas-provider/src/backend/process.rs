//! Workers as plain processes of the operator's user, with no isolation.

use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use qfaas_api::control::CONTROL_FD_FLAG;
use qfaas_api::definition::Definition;
use qfaas_api::settings::Settings;
use qfaas_api::{confidential, guest};
use qfaas_attestation::configuration_digest;

use super::environment::Environment;
use super::host::Host;
use super::pacing::{Pacer, Turn};
use super::runtime_dir::RuntimeDir;
use super::session::Session;
use super::source::{Home, OnHost, Runtimes};
use super::{Instance, Launcher, Probe, Process, Site, os, usage};
use crate::rollout::Shape;

pub struct ProcessBackend {
    host: Rc<Host>,
    runtimes: Rc<Runtimes>,
}

impl ProcessBackend {
    pub fn new(host: Rc<Host>, runtimes: Rc<Runtimes>) -> Self {
        Self { host, runtimes }
    }

    pub fn prepare(
        &self,
        definition: &Definition,
        settings: &Settings,
        secrets: &Path,
    ) -> (Box<dyn Launcher>, Shape) {
        let id = &definition.id;
        let exclusive = settings.fixed_port && definition.source.is_none();
        if exclusive && settings.min_replicas() > 1 {
            tracing::warn!(
                "function {id} gets one replica, since its upstream_url fixes its port: use $PORT instead"
            );
        }
        let shape = Shape {
            replicas: if exclusive { 1 } else { settings.min_replicas() },
            single: exclusive,
            exclusive,
        };
        let (host, runtimes, pacer) = (self.host.clone(), self.runtimes.clone(), self.host.pacer.lane());
        (
            Box::new(ProcessLauncher {
                host,
                runtimes,
                pacer,
                definition: definition.clone(),
                secrets: secrets.to_owned(),
                probes: settings.probes.as_ref().and_then(|probes| serde_json::to_string(probes).ok()),
            }),
            shape,
        )
    }
}

struct ProcessLauncher {
    host: Rc<Host>,
    runtimes: Rc<Runtimes>,
    pacer: Pacer,
    definition: Definition,
    secrets: PathBuf,
    /// As JSON.
    probes: Option<String>,
}

impl Launcher for ProcessLauncher {
    fn launch(&self, serial: u64) -> LocalBoxFuture<'_, Result<Instance, String>> {
        async move {
            let Self { host, runtimes, pacer, .. } = self;
            let folder =
                self.definition.source.as_ref().map_or(&self.definition.folder, |source| &source.handler);
            if !folder.is_dir() {
                return Err(format!(
                    "its folder {} is gone: restore it, or deploy it again",
                    folder.display()
                ));
            }
            let mut environment = Environment::new(&self.definition, std::env::vars_os());
            self.probes.iter().for_each(|probes| environment.set(qfaas_api::probes::VARIABLE, probes));
            let Definition { spec, source, .. } = &self.definition;
            let confidential = confidential::is_marked(spec);
            if !confidential {
                environment.set(guest::SECRETS_DIR, &self.secrets);
            } else if source.is_some() && !spec.env_vars.contains_key(guest::FUNCTION_USER) {
                // Its runtime is in the data folder, which no other user can enter.
                environment.set(guest::FUNCTION_USER, rustix::process::geteuid().as_raw().to_string());
            }
            let mut home = None;
            if let Some(source) = &self.definition.source {
                home = Some(
                    runtimes
                        .provide(source, serial, &host.bundle, Rc::new(OnHost), &mut environment)
                        .await?
                        .home,
                );
            }
            environment.prepend_path("PYTHONPATH", vec![host.bundle.python_libraries()])?;
            environment.prepend_path("NODE_PATH", vec![host.bundle.node_libraries()])?;
            let turn = pacer.turn().await;
            start_handler(host, serial, confidential, folder, home, &environment, turn).map_err(|error| {
                let place =
                    host.options.network_namespace.as_ref().map(|path| format!(" in {}", path.display()));
                format!("cannot start {}{}: {error}", host.handler.display(), place.unwrap_or_default())
            })
        }
        .boxed_local()
    }
}

fn start_handler(
    host: &Host,
    serial: u64,
    confidential: bool,
    folder: &Path,
    home: Option<Home>,
    environment: &Environment,
    turn: Turn,
) -> io::Result<Instance> {
    let runtime_dir = host.runtime_root(confidential)?.make_dir(serial)?;
    let (control, handlers_end) = UnixStream::pair()?;
    control.set_nonblocking(true)?;
    let mut command = Command::new(&host.handler);
    command.args([CONTROL_FD_FLAG, &handlers_end.as_raw_fd().to_string()]);
    command.current_dir(home.as_ref().map_or(folder, Home::path)).env_clear().envs(environment.variables());
    // No parent-death signal: the handler must outlive a killed provider to end its function. It
    // learns of the death from this socket.
    os::pass_descriptor(&mut command, handlers_end.into());
    // A handler cleans up when its control socket closes, but a stopped one must be woken to see that.
    os::signal_when_this_thread_ends(&mut command, rustix::process::Signal::CONT);
    if let Some(namespace) = &host.network_namespace {
        os::join_network_namespace(&mut command, namespace.try_clone()?.into());
    }
    let (session, output) = Session::start(command)?;
    let site = Site {
        passage: None,
        listen: SocketAddr::new(host.options.host, 0),
        runtime_dir: runtime_dir.path().to_owned(),
        configuration: configuration_digest(|name| environment.variables().get(OsStr::new(name)).cloned()),
    };
    Ok(Instance {
        process: Box::new(Handler { session, _runtime_dir: runtime_dir, _home: home }),
        control: tokio::net::UnixStream::from_std(control)?,
        output: Box::new(output),
        site,
        turn,
    })
}

struct Handler {
    session: Session,
    _runtime_dir: RuntimeDir,
    _home: Option<Home>,
}

impl Process for Handler {
    fn terminate(&self) {
        self.session.terminate_leader();
    }

    fn kill(&self) {
        self.session.kill();
    }

    fn probe(&self) -> Probe {
        let handler = self.session.leader();
        Arc::new(move || handler.map(|it| usage::of_tree(it.as_raw_pid())).unwrap_or_default())
    }

    fn exited(&self) -> LocalBoxFuture<'_, String> {
        self.session.wait().map(|outcome| outcome.err().unwrap_or_else(|| "exited".to_owned())).boxed_local()
    }
}

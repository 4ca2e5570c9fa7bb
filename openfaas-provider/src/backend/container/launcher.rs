//! Starts the containers of one revision. What they share is worked out for the first.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use qfaas_api::definition::Definition;
use qfaas_api::settings::Settings;
use qfaas_images::{Holder, Request};
use tokio::net::unix::pipe;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::Shared;
use super::machine::{self, Machine};
use super::program::Program;
use super::pull::{self, Pull};
use super::runtime::Runtime;
use super::spec::{Blueprint, Limits, RUNTIME_DIR};
use super::worker::{Container, Running, Started};
use crate::backend::pacing::Pacer;
use crate::backend::{Instance, Launcher, Site, os};
use crate::logs::instance_name;

/// One label of DNS. The kernel takes 64.
const HOST_NAME_CHARS: usize = 63;

pub struct ContainerLauncher {
    shared: Rc<Shared>,
    runtime: Runtime,
    holder: Rc<Holder>,
    definition: Definition,
    limits: Limits,
    secrets: PathBuf,
    pacer: Pacer,
    pull: Pull,
    blueprint: OnceCell<Arc<Blueprint>>,
}

impl ContainerLauncher {
    pub fn new(
        shared: Rc<Shared>,
        runtime: Runtime,
        holder: Rc<Holder>,
        definition: &Definition,
        secrets: &Path,
    ) -> Result<Self, String> {
        qfaas_images::check_reference(&definition.spec.image).map_err(|error| error.to_string())?;
        let limits = Limits::read(&definition.spec, shared.host.options.container.pids)?;
        pull::set_logins_aside(secrets)
            .and_then(|()| os::open_to_all(secrets))
            .and_then(|()| machine::make_private(&machine::folder(&shared.host.data)))
            .map_err(|error| format!("cannot write in the data folder: {error}"))?;
        Ok(Self {
            pacer: shared.host.pacer.lane(),
            definition: definition.clone(),
            secrets: secrets.to_owned(),
            pull: Pull::default(),
            blueprint: OnceCell::new(),
            shared,
            runtime,
            holder,
            limits,
        })
    }

    async fn draw_blueprint(&self) -> Result<Arc<Blueprint>, String> {
        let (progress, _pulling) = self.pull.begin();
        let request = Request {
            reference: self.definition.spec.image.clone(),
            holder: Some(Holder::clone(&self.holder)),
            secrets: pull::logins(&self.secrets),
            progress: Some(progress),
        };
        let image = self.shared.images.acquire(request).await.map_err(|error| error.to_string())?;
        let Self { definition, runtime, limits, secrets, .. } = self;
        let (definition, runtime, limits, secrets) =
            (definition.clone(), runtime.clone(), limits.clone(), secrets.clone());
        off_thread(move || {
            let program = Program::of(&image, &definition)?;
            let read_only = definition.spec.read_only_root_filesystem;
            Ok(Arc::new(Blueprint { runtime, image, program, limits, secrets, read_only }))
        })
        .await
    }

    /// On this thread, so that no cancelled start leaves one half made while another begins.
    fn set_up_machine(&self) -> Result<Arc<Machine>, String> {
        let host = &self.shared.host;
        let libraries = [host.bundle.python_libraries(), host.bundle.node_libraries().join("qfaas")];
        let machine =
            Machine::set_up(&host.data, &host.options.container, host.options.host, &host.handler, libraries);
        machine.map(Arc::new).map_err(|error| error.to_string())
    }
}

impl Launcher for ContainerLauncher {
    fn launch(&self, serial: u64) -> LocalBoxFuture<'_, Result<Instance, String>> {
        async move {
            let blueprint = self.blueprint.get_or_try_init(|| self.draw_blueprint()).await?.clone();
            let machine = self.shared.machine.get_or_try_init(async || self.set_up_machine()).await?.clone();
            let turn = self.pacer.turn().await;
            let hostname = format!("{:.HOST_NAME_CHARS$}", instance_name(&self.definition.id, serial));
            let Started { container, first_process, control, output } =
                off_thread(move || Container::start(machine, blueprint, serial, hostname)).await?;
            let machine = container.machine.clone();
            spawn_blocking(move || machine.network.make_spares());
            let site = Site {
                listen: container.link.listen(),
                runtime_dir: RUNTIME_DIR.into(),
                configuration: String::new(),
                passage: Some(container.link.passage()),
            };
            let in_runtime = || {
                Ok(Instance {
                    process: Box::new(Running::new(container, first_process)?),
                    control: tokio::net::UnixStream::from_std(control)?,
                    output: Box::new(pipe::Receiver::from_owned_fd(output.into())?),
                    site,
                    turn,
                })
            };
            in_runtime().map_err(|error: std::io::Error| format!("cannot watch its container: {error}"))
        }
        .boxed_local()
    }

    fn settings(&self) -> Option<&Settings> {
        self.blueprint.get().map(|blueprint| &blueprint.program.settings)
    }

    fn activity(&self) -> Option<String> {
        self.pull.describe(&self.definition.spec.image)
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    spawn_blocking(work).await.map_err(|error| format!("its start was cut short: {error}"))?
}

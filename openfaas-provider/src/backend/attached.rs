//! Confidential workers that something else has started, such as Kubernetes. Nothing here contacts
//! one: the gateways get its address, and believe only its report.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use qfaas_api::control::FromHandler;
use qfaas_api::definition::Definition;
use qfaas_api::isolation::Levels;
use qfaas_api::scaling::Usage;
use qfaas_api::settings::Settings;
use qfaas_attestation::configuration_digest;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Backend, Instance, Launcher, Probe, Process, Site, Turn};
use crate::rollout::Shape;

/// Leaves every function without a guest's address to the back end inside.
pub struct Attaching<B>(pub B);

impl<B: Backend> Backend for Attaching<B> {
    fn levels(&self) -> Levels {
        self.0.levels()
    }

    fn prepare(
        &self,
        definition: &Definition,
        revision: u64,
        settings: &Settings,
        secrets: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String> {
        let Some(address) = settings.guest_address else {
            return self.0.prepare(definition, revision, settings, secrets);
        };
        let configuration = configuration_digest(|name| match name {
            "fprocess" => definition.command().map(Into::into),
            _ => definition.spec.env_vars.get(name).map(Into::into),
        });
        let shape = Shape { replicas: settings.min_replicas().min(1), single: true, exclusive: false };
        Ok((Box::new(Guest { address, configuration }), shape))
    }

    fn keep_only(&self, stored: &mut dyn Iterator<Item = (String, u64)>) {
        self.0.keep_only(stored);
    }
}

struct Guest {
    address: SocketAddr,
    configuration: String,
}

impl Launcher for Guest {
    fn launch(&self, _serial: u64) -> LocalBoxFuture<'_, Result<Instance, String>> {
        async { self.attach().map_err(|error| format!("cannot open a socket: {error}")) }.boxed_local()
    }
}

impl Guest {
    /// Speaks for a handler that is ready as soon as it is attested, and ignores what it is told.
    fn attach(&self) -> std::io::Result<Instance> {
        let Self { address, ref configuration } = *self;
        let (control, mut far_end) = UnixStream::pair()?;
        for message in [FromHandler::Listening { address }, FromHandler::Ready { address }] {
            writeln!(far_end, "{}", serde_json::to_string(&message)?)?;
        }
        let in_runtime = |socket: UnixStream| {
            socket.set_nonblocking(true)?;
            tokio::net::UnixStream::from_std(socket)
        };
        let mut far_end = in_runtime(far_end)?;
        let ignoring = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = tokio::io::copy(&mut far_end, &mut tokio::io::sink()).await;
        }));
        Ok(Instance {
            process: Box::new(Attachment { released: CancellationToken::new(), _ignoring: ignoring }),
            control: in_runtime(control)?,
            output: Box::new(tokio::io::empty()),
            site: Site {
                listen: address,
                runtime_dir: PathBuf::new(),
                configuration: configuration.clone(),
                passage: None,
            },
            turn: Turn::free(),
        })
    }
}

/// Ending it leaves the guest running.
struct Attachment {
    released: CancellationToken,
    _ignoring: AbortOnDropHandle<()>,
}

impl Process for Attachment {
    fn terminate(&self) {
        self.released.cancel();
    }

    fn kill(&self) {
        self.released.cancel();
    }

    /// What it uses is its host's to know.
    fn probe(&self) -> Probe {
        Arc::new(Usage::default)
    }

    fn exited(&self) -> LocalBoxFuture<'_, String> {
        self.released.cancelled().map(|()| "is no longer called".to_owned()).boxed_local()
    }
}

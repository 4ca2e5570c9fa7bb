//! Hands each function to the back end of its level. No level ever stands in for another.

use std::path::Path;
use std::rc::Rc;

use qfaas_api::definition::{Definition, Placement};
use qfaas_api::isolation::{Isolation, Levels};
use qfaas_api::settings::Settings;

use super::availability::on_kubernetes_only;
use super::container::ContainerBackend;
use super::host::Host;
use super::process::ProcessBackend;
use super::sandbox::SandboxBackend;
use super::source::Runtimes;
use super::{Backend, Launcher};
use crate::rollout::Shape;

pub struct Dispatch {
    levels: Levels,
    container: ContainerBackend,
    process: ProcessBackend,
    sandbox: SandboxBackend,
}

impl Dispatch {
    pub fn new(host: Host) -> Self {
        let host = Rc::new(host);
        let runtimes = Rc::new(Runtimes::new(&host.cache));
        Self {
            levels: host.options.levels,
            container: ContainerBackend::new(host.clone()),
            sandbox: SandboxBackend::new(host.clone(), runtimes.clone()),
            process: ProcessBackend::new(host.clone(), runtimes),
        }
    }
}

impl Backend for Dispatch {
    fn levels(&self) -> Levels {
        self.levels
    }

    fn keep_only(&self, stored: &mut dyn Iterator<Item = (String, u64)>) {
        self.container.keep_images(stored);
    }

    fn prepare(
        &self,
        definition: &Definition,
        revision: u64,
        settings: &Settings,
        secrets: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String> {
        self.sandbox.conceal(definition);
        let Placement { level, .. } = definition.place(self.levels)?;
        let level = level.ok_or("its guest's address is not valid")?;
        match level {
            Isolation::Process => Ok(self.process.prepare(definition, settings, secrets)),
            Isolation::Sandbox => self.sandbox.prepare(definition, settings, secrets),
            Isolation::Container | Isolation::Gvisor => {
                self.container.prepare(level, definition, revision, settings, secrets)
            }
            Isolation::Kata | Isolation::KataFirecracker => Err(on_kubernetes_only().problem(level)),
        }
    }
}

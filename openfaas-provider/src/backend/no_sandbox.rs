//! The sandbox level on a system that lacks it.

use std::path::Path;
use std::rc::Rc;

use qfaas_api::definition::Definition;
use qfaas_api::isolation::Isolation;
use qfaas_api::settings::Settings;

use super::Launcher;
use super::availability::Unavailable;
use super::host::Host;
use super::source::Runtimes;
use crate::rollout::Shape;

pub struct SandboxBackend;

impl SandboxBackend {
    pub fn new(_: Rc<Host>, _: Rc<Runtimes>) -> Self {
        Self
    }

    pub fn conceal(&self, _: &Definition) {}

    pub fn prepare(
        &self,
        _: &Definition,
        _: &Settings,
        _: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String> {
        Err(lacking().problem(Isolation::Sandbox))
    }
}

pub fn trial() -> Result<String, Unavailable> {
    Err(lacking())
}

fn lacking() -> Unavailable {
    Unavailable::new("it needs Linux", "run qfaas in a Linux virtual machine")
}

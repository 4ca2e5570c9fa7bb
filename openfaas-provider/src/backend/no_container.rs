//! Stands in for the container back end on systems other than Linux.

use std::path::Path;
use std::rc::Rc;

use qfaas_api::definition::Definition;
use qfaas_api::isolation::Isolation;
use qfaas_api::settings::Settings;

use super::Launcher;
use super::availability::Unavailable;
use super::host::Host;
use crate::rollout::Shape;

pub struct ContainerBackend;

impl ContainerBackend {
    pub fn new(_: Rc<Host>) -> Self {
        Self
    }

    pub fn prepare(
        &self,
        level: Isolation,
        _: &Definition,
        _: u64,
        _: &Settings,
        _: &Path,
    ) -> Result<(Box<dyn Launcher>, Shape), String> {
        Err(not_linux().problem(level))
    }

    pub fn keep_images(&self, _: &mut dyn Iterator<Item = (String, u64)>) {}
}

pub fn availability(_: Isolation) -> Result<String, Unavailable> {
    Err(not_linux())
}

fn not_linux() -> Unavailable {
    Unavailable::new("containers need Linux", "run qfaas in a Linux virtual machine")
}

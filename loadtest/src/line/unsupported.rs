//! Stands where there are no network namespaces. No line can be made, so none can be used.

use std::path::PathBuf;

use super::{LineReport, LineSettings};

/// No rights would help here, so it is for `Line::new` to refuse.
pub fn obtain_rights() -> anyhow::Result<()> {
    Ok(())
}

pub enum Line {}

impl Line {
    pub fn new(_: LineSettings) -> anyhow::Result<Self> {
        anyhow::bail!("the delay line needs Linux: use --rtt 0, without --loss or --mtu")
    }

    pub fn on_gateway_side<T>(&self, _: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        match *self {}
    }

    pub fn worker_namespace(&self) -> PathBuf {
        match *self {}
    }

    pub fn set_losing(&self, _: bool) {
        match *self {}
    }

    pub fn probe(&self) -> anyhow::Result<()> {
        match *self {}
    }

    pub fn finish(self) -> anyhow::Result<LineReport> {
        match self {}
    }
}

//! Where a lone gateway keeps the built-in queue.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use qfaas_provider::DataFolder;

use super::Options;
use crate::flags::QueueHome;

/// It is made only if it is needed, and stays locked while any clone lives.
#[derive(Clone)]
pub struct QueueFolder {
    path: Option<PathBuf>,
    held: Arc<OnceLock<Result<DataFolder, String>>>,
}

impl QueueFolder {
    /// A folder that the operator has named must be usable. The default need not be: a gateway whose
    /// file system is read-only still carries synchronous calls.
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let in_data_dir = || Some(options.data_dir()?.join(DataFolder::GATEWAY));
        let folder = Self { path: options.queue_dir.clone().or_else(in_data_dir), held: Arc::default() };
        if options.queue_dir.is_some() {
            folder.take().map_err(|why| anyhow!(why))?;
        }
        Ok(folder)
    }
}

impl QueueHome for QueueFolder {
    fn file(&self) -> Option<PathBuf> {
        self.path.as_deref().map(DataFolder::database_in)
    }

    fn take(&self) -> Result<PathBuf, String> {
        let held = self.held.get_or_init(|| {
            let path = self.path.as_ref().ok_or("there is no home folder for the queue: pass --queue-dir")?;
            DataFolder::open(path, "--queue-dir").map_err(|error| error.to_string())
        });
        held.as_ref().map(DataFolder::database_file).map_err(Clone::clone)
    }
}

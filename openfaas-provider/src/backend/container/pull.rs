//! A revision's pull: its logins, and how far it has come.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use qfaas_images::{Progress, Stage, is_pull_secret};

use super::machine::make_private;
use crate::secret_files::logins_folder;

const MIB: f64 = (1 << 20) as f64;

/// The latest word on each layer. `None` while nothing is pulled.
#[derive(Clone, Default)]
pub struct Pull(Arc<Mutex<Option<BTreeMap<String, Progress>>>>);

pub struct Pulling(Pull);

impl Pull {
    pub fn begin(&self) -> (Arc<dyn Fn(Progress) + Send + Sync>, Pulling) {
        *self.0.lock() = Some(BTreeMap::new());
        let layers = self.0.clone();
        let observer = move |progress: Progress| {
            if let Some(layers) = &mut *layers.lock() {
                layers.insert(progress.layer.to_string(), progress);
            }
        };
        (Arc::new(observer), Pulling(self.clone()))
    }

    pub fn describe(&self, image: &str) -> Option<String> {
        let layers = self.0.lock();
        let layers = layers.as_ref()?;
        if layers.is_empty() {
            return Some(format!("pulling {image}: asking the registry"));
        }
        let is_done = |it: &&Progress| matches!(it.stage, Stage::Done | Stage::Cached);
        let fetched = |it: &Progress| match it.stage {
            Stage::Waiting => 0,
            Stage::Downloading => it.done,
            _ => it.total,
        };
        Some(format!(
            "pulling {image}: {:.1} of {:.1} MiB, {} of {} layers ready",
            layers.values().map(fetched).sum::<u64>() as f64 / MIB,
            layers.values().map(|it| it.total).sum::<u64>() as f64 / MIB,
            layers.values().filter(is_done).count(),
            layers.len()
        ))
    }
}

impl Drop for Pulling {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

/// Takes the pull secrets out of the folder that the function sees.
pub fn set_logins_aside(secrets: &Path) -> io::Result<()> {
    let aside = logins_folder(secrets);
    make_private(&aside)?;
    for entry in fs::read_dir(secrets)? {
        let entry = entry?;
        if is_pull_secret(&fs::read(entry.path())?) {
            fs::rename(entry.path(), aside.join(entry.file_name()))?;
        }
    }
    Ok(())
}

pub fn logins(secrets: &Path) -> Vec<Vec<u8>> {
    let files = fs::read_dir(logins_folder(secrets)).into_iter().flatten().flatten();
    files.filter_map(|entry| fs::read(entry.path()).ok()).collect()
}

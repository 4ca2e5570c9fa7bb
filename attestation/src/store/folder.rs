//! Certificates and revocation lists on disk, under any names.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::Store;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The size and date of each file when it was last read.
#[derive(Default)]
pub(super) struct Seen(Mutex<HashMap<PathBuf, (u64, Option<SystemTime>)>>);

impl Store {
    /// Reads the files that are new or changed. Each place is a file or a folder, and may be absent.
    pub fn read(&self, places: &[PathBuf]) {
        // Held throughout, so that nobody takes a file for read before its content is in.
        let mut seen = self.seen.0.lock();
        for path in places.iter().flat_map(|place| files_at(place)) {
            let Some(file) = fs::metadata(&path).ok().filter(Metadata::is_file) else { continue };
            let stamp = (file.len(), file.modified().ok());
            if seen.insert(path.clone(), stamp) != Some(stamp)
                && let Err(cause) = self.read_file(&path, file.len())
            {
                tracing::warn!("{} is ignored: {cause}", path.display());
            }
        }
    }

    fn read_file(&self, path: &Path, size: u64) -> Result<(), String> {
        if size > MAX_FILE_BYTES {
            return Err(format!("it has more than {MAX_FILE_BYTES} bytes"));
        }
        self.add(&fs::read(path).map_err(|error| error.to_string())?)
    }
}

fn files_at(place: &Path) -> Vec<PathBuf> {
    let Ok(entries) = place.read_dir() else { return vec![place.to_owned()] };
    let visible = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    visible.map(|entry| entry.path()).collect()
}

/// Other gateways may share the folder, so a file appears whole or not at all.
pub(super) fn keep(folder: &Path, name: &str, content: &[u8]) -> std::io::Result<()> {
    let mut tag = [0; 8];
    boring::rand::rand_bytes(&mut tag)?;
    let unfinished = folder.join(format!(".{}", hex::encode(tag)));
    fs::create_dir_all(folder)?;
    let kept = fs::write(&unfinished, content).and_then(|()| fs::rename(&unfinished, folder.join(name)));
    kept.inspect_err(|_| drop(fs::remove_file(&unfinished)))
}

//! Private folders for workers' Unix sockets. They are not in the data folder, whose path may be
//! longer than a socket's can be.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use qfaas_api::guest::MEMORY_FOLDER;
use tempfile::TempDir;

use crate::error::{Attempt, SetupError};

const PREFIX: &str = "qfaas-run-";
/// Written once the folder is locked. An unlocked folder that has it was left by a killed process.
const CLAIMED: &str = "claimed";
/// A socket's path holds 103 bytes on macOS and 107 on Linux; the rest is for what lies below.
const MAX_BASE_BYTES: usize = 56;

/// Holds the folders of one provider's workers, and is removed when dropped.
pub struct RuntimeRoot {
    folder: TempDir,
    /// Also keeps systemd-tmpfiles from clearing the folder as old.
    _lock: File,
}

impl RuntimeRoot {
    pub fn create() -> Result<Self, SetupError> {
        // Not XDG_RUNTIME_DIR, which vanishes when the operator logs out.
        let preferred = std::env::temp_dir();
        let usable =
            preferred.is_absolute() && preferred.is_dir() && preferred.as_os_str().len() <= MAX_BASE_BYTES;
        let base = if usable { preferred } else { PathBuf::from("/tmp") };
        remove_abandoned(&base);
        Self::create_in(&base)
            .map_err(|error| format!("{error}; set TMPDIR to a writable folder with a short path"))
            .to("make a folder for sockets in", &base)
    }

    /// For confidential workers, whose folders also hold secrets and whose functions run as another user.
    pub fn in_memory() -> io::Result<Self> {
        // Only a simulated guest runs where there is none.
        let base = Path::new(if cfg!(target_os = "linux") { MEMORY_FOLDER } else { "/tmp" });
        remove_abandoned(base);
        let root = Self::create_in(base).to("make a folder in", base).map_err(io::Error::other)?;
        fs::set_permissions(root.folder.path(), Permissions::from_mode(0o711))?;
        Ok(root)
    }

    fn create_in(base: &Path) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(base)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        File::create(folder.path().join(CLAIMED))?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn make_dir(&self, serial: u64) -> io::Result<RuntimeDir> {
        let path = self.folder.path().join(serial.to_string());
        DirBuilder::new().mode(0o700).create(&path).to("create", &path).map_err(io::Error::other)?;
        Ok(RuntimeDir(path))
    }
}

fn remove_abandoned(base: &Path) {
    for entry in fs::read_dir(base).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_ours =
            |found: fs::Metadata| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_ours)
            && path.join(CLAIMED).exists()
            && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}

/// One worker's folder, removed when dropped.
pub struct RuntimeDir(PathBuf);

impl RuntimeDir {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for RuntimeDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folder_of_a_dead_provider_is_removed() {
        let base = tempfile::tempdir().unwrap();
        let live = RuntimeRoot::create_in(base.path()).unwrap();
        let dead = RuntimeRoot::create_in(base.path()).unwrap().folder.keep();
        let unclaimed = base.path().join(format!("{PREFIX}new"));
        fs::create_dir(&unclaimed).unwrap();
        remove_abandoned(base.path());
        assert_eq!([live.folder.path(), &unclaimed, &dead].map(Path::exists), [true, true, false]);
    }
}

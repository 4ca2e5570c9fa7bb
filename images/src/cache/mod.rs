//! The folder that a machine's processes share.
//!
//! | Entry | Holds |
//! |---|---|
//! | `format` | The version of this layout |
//! | `index.json` | The images, their names, and the deployments that use them |
//! | `images/ID/` | A configuration, and perhaps a top layer. A shared lock on it is a [`Lease`] |
//! | `layers/DIFF-ID/` | A whole layer. It comes and goes by one rename |
//! | `work/DIGEST/` | What one process is making. A lock on it is a [`Draft`] |
//! | `trash/` | What is being deleted |
//!
//! A lock on the folder itself guards the index, the taking of leases and each collection. It is never
//! held over a download. Every lock is a `flock`, so a process that dies leaves none.

mod collect;
mod index;
mod names;

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use self::collect::{Freed, Summary, no_such_image};
pub use self::index::{Holder, Named};
use crate::digest::Digest;
use crate::error::{At, Error, Result, bail};
use crate::job::Job;
use crate::layer::{self, Layer, overlay};

const FORMAT: &str = "1";
const FOLDERS: [&str; 4] = ["images", "layers", "work", "trash"];

pub(crate) struct Cache<'a> {
    job: &'a Job,
    root: PathBuf,
}

/// Keeps an image and its layers in the cache.
#[derive(Debug)]
pub(crate) struct Lease {
    pub id: Digest,
    _lock: File,
}

/// The sole right to make one thing. What is not published is deleted.
pub(crate) struct Draft {
    /// An empty folder.
    pub path: PathBuf,
    lock: File,
}

impl<'a> Cache<'a> {
    pub fn existing(job: &'a Job) -> Result<Option<Self>> {
        let root = std::path::absolute(&job.settings.cache).at(&job.settings.cache)?;
        let format = match fs::read_to_string(root.join("format")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("only root can use the image cache {}: run this with sudo", root.display())
            }
            read => read.at(&root)?,
        };
        if format.trim() != FORMAT {
            bail!(
                "the image cache {} has format {:?}, and this qfaas reads format {FORMAT}. \
                 Use a later qfaas, or another --image-cache",
                root.display(),
                format.trim()
            );
        }
        check_owner(&root)?;
        Ok(Some(Self { job, root }))
    }

    pub fn create(job: &'a Job) -> Result<Self> {
        if !cfg!(target_os = "linux") || !rustix::process::geteuid().is_root() {
            bail!("only root on Linux can unpack an image, since its files have owners: run this with sudo");
        }
        if let Some(cache) = Self::existing(job)? {
            return Ok(cache);
        }
        let cache = Self { job, root: std::path::absolute(&job.settings.cache)? };
        let root = &cache.root;
        fs::create_dir_all(root).at(root)?;
        check_owner(root)?;
        let _lock = cache.lock()?;
        if Self::existing(job)?.is_some() {
            return Ok(cache);
        }
        // Collection deletes whatever it does not know, so nobody else's files may be here.
        for entry in fs::read_dir(root).at(root)? {
            let entry = entry?;
            let is_empty_folder = fs::read_dir(entry.path()).is_ok_and(|mut inside| inside.next().is_none());
            if !is_empty_folder && entry.file_name() != "format.new" {
                bail!("{} has other files in it: give --image-cache a new or empty folder", root.display());
            }
        }
        // Layers hold set-user-id programs, which the machine's users must not reach.
        fs::set_permissions(root, Permissions::from_mode(0o700)).at(root)?;
        FOLDERS.iter().try_for_each(|folder| fs::create_dir_all(root.join(folder))).at(root)?;
        replace(&root.join("format"), format!("{FORMAT}\n").as_bytes())?;
        Ok(cache)
    }

    fn lock(&self) -> Result<File> {
        let folder = File::open(&self.root).at(&self.root)?;
        self.job.lock(&folder)?;
        Ok(folder)
    }

    fn image_folder(&self, id: Digest) -> PathBuf {
        self.root.join("images").join(id.hex())
    }

    pub fn config_file(&self, id: Digest) -> PathBuf {
        self.image_folder(id).join("config.json")
    }

    /// See [`layer::restore_folders`]. Most images have none.
    pub fn top_layer(&self, id: Digest) -> PathBuf {
        self.image_folder(id).join("top")
    }

    pub fn layer_folder(&self, diff_id: Digest) -> PathBuf {
        self.root.join("layers").join(diff_id.hex())
    }

    pub fn layer(&self, diff_id: Digest) -> Result<Option<Layer>> {
        let folder = self.layer_folder(diff_id);
        let file = folder.join(layer::FACTS);
        let facts = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => serde_json::from_slice(&read.at(&file)?).map_err(|error| self.damaged(&file, error))?,
        };
        Ok(Some(Layer { root: folder.join(layer::ROOT), facts }))
    }

    /// Top first. overlayfs refuses a folder twice, and the upper copy covers all that the lower one has.
    pub fn visible_layers(&self, diff_ids: &[Digest]) -> Result<Vec<Layer>> {
        let (mut visible, mut seen) = (Vec::new(), BTreeSet::new());
        for &diff_id in diff_ids.iter().rev().filter(|diff_id| seen.insert(**diff_id)) {
            let missing = || self.damaged(&self.layer_folder(diff_id), "it is missing");
            let layer = self.layer(diff_id)?.ok_or_else(missing)?;
            let is_last = layer.facts.hides_lower;
            visible.push(layer);
            if is_last {
                break;
            }
        }
        Ok(visible)
    }

    /// Waits for whoever is making the same. Only for an image, or a layer of one, that the caller has leased.
    pub fn draft(&self, digest: Digest) -> Result<Draft> {
        let folder = self.root.join("work").join(digest.hex());
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder)).at(&folder)?;
        self.job.lock(&lock)?;
        let path = folder.join("draft");
        if path.exists() {
            fs::remove_dir_all(&path).at(&path)?;
        }
        fs::create_dir(&path).at(&path)?;
        Ok(Draft { path, lock })
    }

    /// A file with no name, so that nothing is left of it after a crash.
    pub fn spool(&self) -> Result<File> {
        tempfile::tempfile_in(self.root.join("work")).at(&self.root)
    }

    /// Needs the cache's lock.
    fn lease(&self, id: Digest) -> Result<Lease> {
        let folder = self.image_folder(id);
        let lock = File::open(&folder).at(&folder)?;
        lock.lock_shared().at(&folder)?;
        Ok(Lease { id, _lock: lock })
    }

    /// Needs the cache's lock. In doubt, it is.
    fn is_leased(&self, id: Digest) -> bool {
        match File::open(self.image_folder(id)) {
            // Closing would not do: a child that another thread has just forked shares the lock.
            Ok(folder) => folder.try_lock().is_err() || folder.unlock().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    fn damaged(&self, file: &Path, cause: impl std::fmt::Display) -> Error {
        Error::new(format_args!(
            "the image cache is damaged at {}: {cause}. Stop qfaas and delete {}",
            file.display(),
            self.root.display()
        ))
    }
}

impl Draft {
    /// Its files reach the disk before its name does, so that a power cut leaves no half layer either.
    pub fn publish(self, target: &Path) -> Result<()> {
        overlay::sync_file_system(&self.lock).and_then(|()| fs::rename(&self.path, target)).at(target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Whoever owns the cache chooses what containers run.
fn check_owner(root: &Path) -> Result<()> {
    if fs::metadata(root).at(root)?.uid() != rustix::process::geteuid().as_raw() {
        bail!(
            "the image cache {} belongs to another user: give --image-cache a folder of root's",
            root.display()
        );
    }
    Ok(())
}

/// Writes a file in one step, durably. Needs the cache's lock.
fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let new = path.with_extension("new");
        let mut file = File::create(&new)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(new, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().at(path)
}

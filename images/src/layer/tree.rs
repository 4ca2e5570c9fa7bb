//! Writes a layer's entries, and nothing outside its folder.
//!
//! The kernel is never given a path with a symlink on the way: each entry's folder is resolved here, as
//! if the layer were the root, and what has the entry's own name is removed rather than opened. Nobody
//! else can write in the folder, so what was resolved stays true.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;
use tar::{Entry, EntryType};

use super::attributes::{Attributes, Ownership, set_time};
use super::{Facts, overlay};
use crate::error::{Error, Result, bail};
use crate::job::Job;
use crate::view::{inspect, resolve};

const WHITEOUT: &[u8] = b".wh.";
/// What follows [`WHITEOUT`] in the name that makes a folder opaque.
const OPAQUE: &[u8] = b".wh..opq";
/// What even an empty entry is taken to cost.
const BLOCK_BYTES: u64 = 4096;
/// Deleting a folder takes a descriptor for each level.
const MAX_DEPTH: usize = 256;
const MAX_FOLDER_NAME_BYTES: usize = 64 << 20;

pub struct Tree<'a> {
    job: &'a Job,
    root: &'a Path,
    facts: Facts,
    /// Each folder's time, which is set last. An implied one has none.
    folders: BTreeMap<PathBuf, Option<i64>>,
    folder_name_bytes: usize,
}

impl<'a> Tree<'a> {
    pub fn new(job: &'a Job, root: &'a Path) -> Result<Self> {
        fs::create_dir(root)?;
        Ownership::IMPLIED.apply(root)?;
        Ok(Self { job, root, facts: Facts::default(), folders: BTreeMap::new(), folder_name_bytes: 0 })
    }

    pub fn add(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        self.charge(entry.size())?;
        let kind = entry.header().entry_type();
        // The runtime gives a container its devices. One from an image would open the host's.
        if matches!(kind, EntryType::XGlobalHeader | EntryType::Char | EntryType::Block) {
            return Ok(());
        }
        let Some((folder, name)) = split(path)? else { return Ok(()) };
        if folder.iter().any(|step| step.as_bytes().starts_with(WHITEOUT)) {
            // The private folders of aufs.
            return Ok(());
        }
        let folder = resolve(folder, |step| self.enter(step).map_err(io::Error::other))?;
        if let Some(deleted) = name.as_bytes().strip_prefix(WHITEOUT) {
            return self.delete_below(&folder, deleted);
        }

        let (inside, attributes) = (folder.join(name), Attributes::read(entry)?);
        let host = self.root.join(&inside);
        // The oldest format marks a folder by its name alone.
        if kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/")) {
            self.make_folder(&inside)?;
            self.folders.insert(inside, Some(attributes.modified));
            return Ok(attributes.apply(&host)?);
        }
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        self.clear(&inside)?;
        match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                io::copy(entry, &mut File::create_new(&host)?)?;
            }
            EntryType::Symlink => symlink(target, &host)?,
            EntryType::Fifo => overlay::make_node(&host, FileType::Fifo)?,
            EntryType::Link => return Ok(fs::hard_link(self.linked_file(&target)?, &host)?),
            other => bail!("its type, {other:?}, has no place in a layer"),
        }
        attributes.apply(&host)?;
        Ok(set_time(&host, attributes.modified)?)
    }

    pub fn finish(mut self) -> Result<Facts> {
        for (folder, modified) in self.folders {
            match modified {
                Some(modified) => set_time(&self.root.join(folder), modified)?,
                None => self.facts.implied.extend(folder.to_str().map(String::from)),
            }
        }
        Ok(self.facts)
    }

    fn charge(&mut self, size: u64) -> Result<()> {
        let bytes = size.div_ceil(BLOCK_BYTES).max(1).saturating_mul(BLOCK_BYTES);
        self.job.charge(bytes)?;
        self.facts.bytes += bytes;
        Ok(())
    }

    /// One step on the way to an entry: a symlink's target, or `None` for a folder, made if need be.
    fn enter(&mut self, step: &Path) -> Result<Option<PathBuf>> {
        if self.folders.contains_key(step) {
            return Ok(None);
        }
        let host = self.root.join(step);
        match inspect(&host)? {
            Some(found) if found.is_symlink() => return Ok(Some(fs::read_link(host)?)),
            Some(found) if !overlay::is_whiteout(&found) => bail!("{step:?} is not a folder"),
            _ => {}
        }
        self.charge(0)?;
        self.make_folder(step)?;
        Ownership::IMPLIED.apply(&host)?;
        Ok(None)
    }

    fn make_folder(&mut self, inside: &Path) -> Result<()> {
        if self.folders.contains_key(inside) {
            return Ok(());
        }
        self.folder_name_bytes += inside.as_os_str().len();
        if inside.iter().count() > MAX_DEPTH || self.folder_name_bytes > MAX_FOLDER_NAME_BYTES {
            bail!(
                "folders may be {MAX_DEPTH} deep, and their paths take {MAX_FOLDER_NAME_BYTES} bytes in all"
            );
        }
        let (replaced, host) = (self.clear(inside)?, self.root.join(inside));
        fs::create_dir(&host)?;
        if replaced {
            // What stood here hid the lower layers' folder, and so must this.
            overlay::make_opaque(&host)?;
        }
        self.folders.insert(inside.to_owned(), None);
        Ok(())
    }

    /// A later entry replaces an earlier one. Returns whether there was one.
    fn clear(&mut self, inside: &Path) -> Result<bool> {
        let host = self.root.join(inside);
        let Some(found) = inspect(&host)? else { return Ok(false) };
        if found.is_dir() {
            fs::remove_dir_all(host)?;
            let from_here = self.folders.range(inside.to_owned()..).map(|(folder, _)| folder);
            let gone: Vec<_> = from_here.take_while(|folder| folder.starts_with(inside)).cloned().collect();
            for folder in gone {
                self.folders.remove(&folder);
            }
        } else {
            fs::remove_file(host)?;
        }
        Ok(true)
    }

    /// A whiteout hides what lower layers have, and never what this one has.
    fn delete_below(&mut self, folder: &Path, name: &[u8]) -> Result<()> {
        match name {
            OPAQUE if folder.as_os_str().is_empty() => self.facts.hides_lower = true,
            OPAQUE => overlay::make_opaque(&self.root.join(folder))?,
            b"" | b"." | b".." => bail!("it is a whiteout that names no file"),
            _ if name.starts_with(WHITEOUT) => {}
            _ => {
                let host = self.root.join(folder).join(OsStr::from_bytes(name));
                match inspect(&host)? {
                    None => overlay::make_whiteout(&host)?,
                    Some(found) if found.is_dir() => overlay::make_opaque(&host)?,
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }

    fn linked_file(&self, target: &Path) -> Result<PathBuf> {
        let missing =
            || Error::new(format_args!("it is a hard link to {target:?}, which is no file of its layer"));
        let (folder, name) = split(target).ok().flatten().ok_or_else(missing)?;
        let link_at =
            |step: &Path| Some(self.root.join(step)).filter(|host| host.is_symlink()).map(fs::read_link);
        let host = self.root.join(resolve(folder, |step| link_at(step).transpose())?).join(name);
        match inspect(&host) {
            Ok(Some(found)) if !found.is_dir() && !overlay::is_whiteout(&found) => Ok(host),
            _ => Err(missing()),
        }
    }
}

/// An entry's folder and its own name, or `None` for the root.
fn split(path: &Path) -> Result<Option<(&Path, &OsStr)>> {
    if path.components().any(|step| step == Component::ParentDir) {
        bail!("its path has `..` in it, which could lead out of the image");
    }
    Ok(path.parent().zip(path.file_name()))
}

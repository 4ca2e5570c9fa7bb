//! Turns a layer's tar file into a folder that overlayfs can use as it is.

mod attributes;
mod decompress;
mod implied;
pub mod overlay;
mod tree;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::decompress::{decompress, is_compressed};
pub use self::implied::restore_folders;
use self::tree::Tree;
use crate::digest::{Digest, Hashing};
use crate::error::{Error, Result, bail};
use crate::job::Job;

/// The names of a layer's files, and of its [`Facts`], in its folder.
pub const ROOT: &str = "root";
pub const FACTS: &str = "layer.json";

const MAX_ENTRIES: usize = 1_000_000;
/// The tar crate holds an entry's long name and extended headers in memory, whatever their size.
pub const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_TRAILING_BYTES: u64 = 16 << 20;
/// Some builders end a layer right after its last file's content. This pads that, and marks the end.
const MISSING_END_BYTES: u64 = 3 * 512;

pub struct Layer {
    pub root: PathBuf,
    pub facts: Facts,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Facts {
    /// On the disk, roughly.
    pub bytes: u64,
    /// Its root is opaque, which overlayfs would ignore.
    pub hides_lower: bool,
    /// The folders that it has only because something is in them. See [`restore_folders`].
    pub implied: BTreeSet<String>,
}

/// Makes `root`. After an error, what is in it must not be used.
pub fn unpack(job: &Job, packed: impl Read, diff_id: Digest, root: &Path) -> Result<Facts> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut stream =
        Hashing::new(Rationed { inner: job.watch(decompress(packed)?, drop), allowance: &allowance });
    let mut archive = tar::Archive::new((&mut stream).chain(io::repeat(0).take(MISSING_END_BYTES)));
    let mut tree = Tree::new(job, root)?;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry.map_err(|error| Error::from(error).during("it is not a sound tar file"))?;
        if count == MAX_ENTRIES {
            bail!("it has more than {MAX_ENTRIES} entries. Spread the files over several layers");
        }
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let path = entry.path()?.into_owned();
        tree.add(&path, &mut entry)
            .map_err(|error| error.during(format_args!("{:.200}", path.to_string_lossy())))?;
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_HEADER_BYTES);
    }
    allowance.set(MAX_TRAILING_BYTES);
    diff_id.verify(stream.finish()?)?;
    tree.finish()
}

/// Fails when more is read than has been allowed.
pub struct Rationed<'a, R> {
    pub inner: R,
    pub allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("it has too much data outside its files"))?);
        Ok(count)
    }
}

impl<R: io::Seek> io::Seek for Rationed<'_, R> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}

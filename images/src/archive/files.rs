//! The files of a folder or a tar archive, read in place.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cache::Cache;
use crate::error::{At, Error, Result, bail};
use crate::job::Job;
use crate::layer::{MAX_HEADER_BYTES, Rationed, decompress, is_compressed};
use crate::manifest::MAX_DOCUMENT_BYTES;
use crate::view::resolve;

const MAX_MEMBERS: usize = 10_000;
const MAX_MEMBER_NAME_BYTES: usize = 1024;

pub enum Files {
    Folder(PathBuf),
    Tar { members: HashMap<PathBuf, Section>, links: HashMap<PathBuf, PathBuf> },
}

/// A stretch of a file that other threads read too.
#[derive(Clone)]
pub struct Section {
    file: Arc<File>,
    start: u64,
    pub size: u64,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.size.try_into().unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..most], self.start)?;
        if count == 0 && most > 0 {
            return Err(io::Error::other("the archive is cut short"));
        }
        self.start += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}

impl Files {
    pub fn open(job: &Job, cache: &Cache, path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::list(spool(job, cache, io::stdin().lock())?);
        }
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        let (file, mut start) = (File::open(path)?, [0; 4]);
        let is_plain = file.read_exact_at(&mut start, 0).is_ok() && !is_compressed(&start);
        Self::list(if is_plain { file } else { spool(job, cache, file)? })
    }

    fn list(file: File) -> Result<Self> {
        let (file, allowance) = (Arc::new(file), Cell::new(MAX_HEADER_BYTES));
        let (mut members, mut links) = (HashMap::new(), HashMap::new());
        let unsound = |_| Error::new("it is not a whole tar archive, whether plain, gzip or zstd");
        let mut archive = tar::Archive::new(Rationed { inner: &*file, allowance: &allowance });
        for entry in archive.entries_with_seek()? {
            let entry = entry.map_err(unsound)?;
            allowance.set(MAX_HEADER_BYTES);
            let target = entry.link_name()?.unwrap_or_default();
            let name_bytes = entry.path_bytes().len().max(target.as_os_str().len());
            if members.len() + links.len() == MAX_MEMBERS || name_bytes > MAX_MEMBER_NAME_BYTES {
                bail!(
                    "it has too many files, or too long a name, to be an image's archive. Use `docker save`"
                );
            }
            let (name, kind) = (resolve(&entry.path()?, |_| Ok(None))?, entry.header().entry_type());
            // `docker save` writes a layer that occurs twice as a link.
            if kind.is_symlink() {
                links.insert(name, target.into_owned());
            } else if kind.is_hard_link() {
                links.insert(name, Path::new("/").join(target));
            } else if kind.is_file() {
                members.insert(
                    name,
                    Section { file: file.clone(), start: entry.raw_file_position(), size: entry.size() },
                );
            }
        }
        Ok(Self::Tar { members, links })
    }

    pub fn find(&self, name: &str) -> Result<Option<Section>> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(resolve(Path::new(name), |_| Ok(None))?);
                if !path.is_file() {
                    return Ok(None);
                }
                let file = File::open(&path).at(&path)?;
                Ok(Some(Section { size: file.metadata()?.len(), start: 0, file: Arc::new(file) }))
            }
            Self::Tar { members, links } => {
                Ok(members.get(&resolve(Path::new(name), |step| Ok(links.get(step).cloned()))?).cloned())
            }
        }
    }

    pub fn get(&self, name: &str) -> Result<Section> {
        self.find(name)?.ok_or_else(|| Error::new(format_args!("it lacks {name:?}. Save the image again")))
    }

    pub fn document(&self, name: &str) -> Result<Vec<u8>> {
        let (mut section, mut content) = (self.get(name)?, Vec::new());
        if section.size > MAX_DOCUMENT_BYTES {
            bail!("its {name:?} has more than {MAX_DOCUMENT_BYTES} bytes");
        }
        section.read_to_end(&mut content)?;
        Ok(content)
    }
}

/// Members are read in any order, which a pipe or a compressed file does not allow.
fn spool(job: &Job, cache: &Cache, packed: impl Read) -> Result<File> {
    let mut file = cache.spool()?;
    let mut plain = job.watch(decompress(packed)?, drop).take(job.settings.max_size.saturating_add(1));
    job.check_size(io::copy(&mut plain, &mut file)?)?;
    file.rewind()?;
    Ok(file)
}

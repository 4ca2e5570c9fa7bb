//! The runtimes and libraries that ship inside the binary.

use std::path::{Path, PathBuf};
use std::{fs, io};

use boring::sha::Sha256;
use include_dir::{Dir, DirEntry, include_dir};

static FILES: Dir = include_dir!("$OUT_DIR/bundle");

pub struct Bundle(PathBuf);

impl Bundle {
    /// Keeps an earlier copy of the same content, and with it Python's compiled files.
    pub fn unpack(cache: &Path) -> io::Result<Self> {
        let mut digest = Sha256::new();
        hash(&FILES, &mut digest);
        let versions = cache.join("bundle");
        let folder = versions.join(hex::encode(&digest.finish()[..8]));
        if !folder.is_dir() {
            if versions.exists() {
                fs::remove_dir_all(&versions)?;
            }
            let partial = folder.with_extension("partial");
            fs::create_dir_all(&partial)?;
            FILES.extract(&partial)?;
            fs::rename(partial, &folder)?;
        }
        Ok(Self(folder))
    }

    /// The same files, where a worker with its own file system has them.
    pub fn seen_at(place: PathBuf) -> Self {
        Self(place)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The folder that holds the package `qfaas`.
    pub fn python_libraries(&self) -> PathBuf {
        self.root().join("python")
    }

    pub fn python_runtime(&self) -> PathBuf {
        self.0.join("runtimes/python/serve.py")
    }

    /// The folder that holds the package `qfaas`.
    pub fn node_libraries(&self) -> PathBuf {
        self.0.join("node_modules")
    }

    pub fn node_runtime(&self) -> PathBuf {
        self.0.join("runtimes/node/serve.cjs")
    }
}

fn hash(folder: &Dir, digest: &mut Sha256) {
    for entry in folder.entries() {
        digest.update(entry.path().as_os_str().as_encoded_bytes());
        match entry {
            DirEntry::Dir(inner) => hash(inner, digest),
            DirEntry::File(file) => digest.update(file.contents()),
        }
    }
}

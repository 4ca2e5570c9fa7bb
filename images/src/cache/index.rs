//! The record of what the cache holds, and for whom.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cache, replace};
use crate::digest::Digest;
use crate::error::{At, Error, Result};

const FILE: &str = "index.json";

/// One revision of one function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    /// The provider's data folder.
    pub owner: PathBuf,
    pub function: String,
    pub revision: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub images: BTreeMap<Digest, Record>,
    pub names: BTreeMap<String, Named>,
    pub pins: Vec<Pin>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Their diff ids.
    pub layers: Vec<Digest>,
    /// False from the start of its first pull to the end of one.
    pub complete: bool,
    pub used: Timestamp,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Named {
    pub image: Digest,
    /// Of the manifest or index.
    pub digest: Option<Digest>,
    /// It came from a file, so no registry is asked about it.
    pub loaded: bool,
}

/// What a name meant when a revision was deployed.
#[derive(Serialize, Deserialize)]
pub struct Pin {
    pub owner: Owner,
    pub function: String,
    pub revision: u64,
    pub name: String,
    pub image: Digest,
    pub made: Timestamp,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub folder: PathBuf,
    /// A data folder that is deleted and made again counts its revisions from the start.
    born: Option<Timestamp>,
}

impl Owner {
    pub fn at(folder: &Path) -> Self {
        let born = fs::metadata(folder).and_then(|metadata| metadata.created()).ok();
        Self {
            folder: fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned()),
            born: born.and_then(|born| born.try_into().ok()),
        }
    }
}

impl Index {
    pub fn functions_using(&self, image: Digest) -> Vec<String> {
        let pins = self.pins.iter().filter(|pin| pin.image == image);
        let mut functions: Vec<_> = pins.map(|pin| pin.function.clone()).collect();
        functions.sort();
        functions.dedup();
        functions
    }

    pub fn names_of(&self, image: Digest) -> impl Iterator<Item = (&String, &Named)> {
        self.names.iter().filter(move |(_, named)| named.image == image)
    }

    pub fn touch(&mut self, image: Digest) {
        if let Some(record) = self.images.get_mut(&image) {
            record.used = Timestamp::now();
        }
    }
}

impl Cache<'_> {
    /// With the cache's lock.
    pub(super) fn index(&self) -> Result<(Index, File)> {
        let (lock, file) = (self.lock()?, self.root.join(FILE));
        let index = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Index::default(),
            read => serde_json::from_slice(&read.at(&file)?).map_err(|error| self.damaged(&file, error))?,
        };
        Ok((index, lock))
    }

    pub(super) fn save(&self, index: &Index) -> Result<()> {
        replace(&self.root.join(FILE), &serde_json::to_vec(index).map_err(Error::new)?)
    }
}

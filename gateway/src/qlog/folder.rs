//! The folder of qlog files. Only files named as qfaas names them are listed, served or deleted.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use jiff::Timestamp;
use rustix::fs::Access;
use serde::Serialize;

const ENDINGS: [&str; 2] = ["_from-worker.sqlog", "_to-worker.sqlog"];

#[derive(Clone)]
pub(super) struct Folder(PathBuf);

#[derive(Serialize)]
pub(super) struct Stored {
    pub name: String,
    pub bytes: u64,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Names sort by age.
    pub fn name_for(function: &str, number: u64, dialled: bool) -> String {
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        format!("{time}_{number:06}_{function}{}", ENDINGS[usize::from(dialled)])
    }

    pub fn prepare(&self) -> Result<(), String> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        made.and_then(|()| Ok(rustix::fs::access(&self.0, Access::WRITE_OK)?))
            .map_err(|error| format!("cannot write to {}: {error}", self.0.display()))
    }

    /// Oldest first.
    pub fn files(&self) -> Vec<Stored> {
        let stored = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let name = entry.file_name().into_string().ok().filter(|name| is_ours(name))?;
            Some(Stored { name, bytes: entry.metadata().ok().filter(fs::Metadata::is_file)?.len() })
        };
        let mut files: Vec<_> = fs::read_dir(&self.0).into_iter().flatten().filter_map(stored).collect();
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        files
    }

    /// Its whole records, since it may be growing.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let listed = self.files().into_iter().find(|file| file.name == name)?;
        let mut records = fs::read(self.0.join(listed.name)).ok()?;
        records.truncate(records.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        Some(records)
    }

    pub fn open(&self, name: &str, is_new: bool) -> io::Result<File> {
        OpenOptions::new().append(true).create_new(is_new).mode(0o600).open(self.0.join(name))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name)).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    }
}

fn is_ours(name: &str) -> bool {
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

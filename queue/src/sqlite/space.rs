//! Keeping enough of the disk free for the queue to drain: even deleting a row writes to the log.
//!
//! New calls stop a margin short of a full disk. For when something else fills it, a file of that size is
//! kept beside the database, and given up then.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

use crate::Error;

const USUAL_MARGIN: u64 = 8 << 20;
/// The margin takes at most this part of a small disk.
const SHARE: u64 = 8;

pub struct Space {
    database: PathBuf,
    reserve: PathBuf,
    has_reserve: bool,
    margin: u64,
    /// The rest is as of this transaction. What is free on the disk:
    free: u64,
    /// What the database can grow by, under a limit on the size of files.
    below_limit: u64,
    /// The free pages in it.
    inside: u64,
    refused: bool,
}

pub fn disk_full() -> Error {
    Error::Full(
        "the queue's disk is full: free some of it, delete dead letters, or wait for calls to finish".into(),
    )
}

impl Space {
    pub fn beside(database: &Path) -> Self {
        let mut reserve = database.as_os_str().to_owned();
        reserve.push("-reserve");
        let disk =
            rustix::fs::statvfs(database).map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize));
        let capacity = if disk == 0 { file_size_limit() } else { disk.min(file_size_limit()) };
        let margin = USUAL_MARGIN.min(capacity / SHARE);
        let has_reserve = fs::metadata(&reserve).is_ok_and(|file| file.len() == margin);
        let (database, reserve) = (database.into(), reserve.into());
        Self { database, reserve, has_reserve, margin, free: 0, below_limit: 0, inside: 0, refused: false }
    }

    pub fn margin(&self) -> u64 {
        self.margin
    }

    pub fn measure(&mut self, size: u64, free_inside: u64) {
        (self.free, self.inside) = (self.free_on_disk(), free_inside);
        self.below_limit = file_size_limit().saturating_sub(size);
        if self.free < self.margin / 2 {
            self.give_up_reserve();
        }
    }

    pub fn take_for_call(&mut self, bytes: u64) -> Result<(), Error> {
        if !self.has_reserve && self.free >= 2 * self.margin {
            self.has_reserve = self.make_reserve().is_ok();
            self.free = self.free_on_disk();
        }
        let missing_reserve = if self.has_reserve { 0 } else { self.margin };
        self.take(bytes, self.margin + missing_reserve)
    }

    /// An answer may use what its request has `freed`, and some of the margin: storing it is a step in draining.
    pub fn take_for_answer(&mut self, bytes: u64, freed: u64) -> Result<(), Error> {
        self.inside += freed;
        self.take(bytes, self.margin / 4).inspect_err(|_| self.inside -= freed)
    }

    /// Whether free pages should go back to the disk without delay.
    pub fn is_wanted(&self) -> bool {
        self.refused || self.spare() < self.margin / 2
    }

    /// Whether finished calls must be forgotten early, to drain or to take even a small call.
    pub fn is_short(&self) -> bool {
        self.spare() < if self.refused { self.margin + self.margin / 8 } else { self.margin / 2 }
    }

    pub fn is_plentiful(&self) -> bool {
        self.free > 4 * self.margin
    }

    /// Nothing more can be done about the last refusal.
    pub fn tidied(&mut self) {
        self.refused = false;
    }

    pub fn give_up_reserve(&mut self) {
        if std::mem::take(&mut self.has_reserve) && fs::remove_file(&self.reserve).is_ok() {
            tracing::warn!("the queue gives up {} to have room to drain", self.reserve.display());
            self.free = self.free_on_disk();
        }
    }

    /// The bytes go to the log first, and from there to the database.
    fn take(&mut self, bytes: u64, leave: u64) -> Result<(), Error> {
        let growth = bytes.saturating_sub(self.inside);
        let fits_disk = self.free >= bytes + growth + leave;
        if !fits_disk || self.below_limit.saturating_add(self.inside) < bytes + leave {
            self.refused = true;
            return Err(disk_full());
        }
        self.free -= bytes + growth;
        self.below_limit -= growth;
        self.inside -= bytes - growth;
        Ok(())
    }

    fn spare(&self) -> u64 {
        self.free.min(self.below_limit).saturating_add(self.inside)
    }

    /// A file system that does not tell is taken to have room, until a write fails.
    fn free_on_disk(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.database).ok().filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn make_reserve(&self) -> io::Result<()> {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.reserve)?;
        let written = io::copy(&mut io::repeat(0).take(self.margin), &mut file);
        written.map(drop).inspect_err(|_| _ = fs::remove_file(&self.reserve))
    }
}

fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

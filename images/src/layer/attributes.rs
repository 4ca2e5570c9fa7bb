//! An entry's owner, mode, time and extended attributes.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::error::{Error, Result, bail};

#[derive(PartialEq)]
pub struct Ownership {
    uid: u32,
    gid: u32,
    mode: u32,
}

impl Ownership {
    /// Of a folder that no entry describes.
    pub const IMPLIED: Self = Self { uid: 0, gid: 0, mode: 0o755 };

    pub fn of(metadata: &Metadata) -> Self {
        Self { uid: metadata.uid(), gid: metadata.gid(), mode: metadata.mode() & 0o7777 }
    }

    /// The owner goes first, since changing it clears the set-id bits.
    pub fn apply(&self, path: &Path) -> io::Result<()> {
        lchown(path, Some(self.uid), Some(self.gid))?;
        if fs::symlink_metadata(path)?.is_symlink() {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(self.mode))
    }
}

pub struct Attributes {
    ownership: Ownership,
    pub modified: i64,
    extended: Vec<(String, Vec<u8>)>,
}

impl Attributes {
    pub fn read(entry: &mut tar::Entry<impl Read>) -> Result<Self> {
        let header = entry.header();
        // Some builders leave these fields blank. To `chown`, the largest id means "no change".
        let id = |field: io::Result<u64>| {
            let id = u32::try_from(field.unwrap_or(0)).ok().filter(|id| *id != u32::MAX);
            id.ok_or_else(|| Error::new("its owner's id is out of range"))
        };
        let ownership =
            Ownership { uid: id(header.uid())?, gid: id(header.gid())?, mode: header.mode()? & 0o7777 };
        let modified = header.mtime().ok().and_then(|seconds| seconds.try_into().ok()).unwrap_or(0);
        let mut extended = Vec::new();
        for record in entry.pax_extensions()?.into_iter().flatten() {
            let Ok((Ok(key), value)) = record.map(|record| (record.key(), record.value_bytes())) else {
                tracing::warn!(
                    "a file of the image loses an extended attribute, whose value has a line break"
                );
                break;
            };
            if key.starts_with("GNU.sparse.") {
                bail!("it is stored as a PAX sparse file. Make the layer without tar's --sparse");
            }
            if let Some(name) = key.strip_prefix("SCHILY.xattr.").filter(|name| is_the_images_to_set(name)) {
                extended.push((name.to_owned(), value.to_vec()));
            }
        }
        Ok(Self { ownership, modified, extended })
    }

    /// All but the time. Extended attributes go last, since a change of owner clears capabilities.
    pub fn apply(&self, path: &Path) -> io::Result<()> {
        self.ownership.apply(path)?;
        for (name, value) in &self.extended {
            match rustix::fs::lsetxattr(path, name.as_str(), value, XattrFlags::empty()) {
                // Only files and folders can have a user's attributes, and not on every file system.
                Err(Errno::PERM | Errno::NOTSUP) if name.starts_with("user.") => {}
                set => set.map_err(|errno| io::Error::other(format!("cannot set {name:?}: {errno}")))?,
            }
        }
        Ok(())
    }
}

/// overlayfs's own attributes would redirect look-ups, and security labels are the host's to give.
fn is_the_images_to_set(name: &str) -> bool {
    (name.starts_with("user.") && !name.starts_with("user.overlay."))
        || ["security.capability", "system.posix_acl_access", "system.posix_acl_default"].contains(&name)
}

pub fn set_time(path: &Path, seconds: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: seconds, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

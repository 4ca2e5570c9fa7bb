//! How overlayfs marks what is deleted, and the other calls that only Linux has.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{FileType, XattrFlags};

pub use self::os::{make_node, sync_file_system};

const OPAQUE: &str = "trusted.overlay.opaque";

pub fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

pub fn make_whiteout(path: &Path) -> io::Result<()> {
    make_node(path, FileType::CharacterDevice).map_err(explain)
}

pub fn is_opaque(folder: &Path) -> bool {
    let mut value = [0_u8; 1];
    rustix::fs::lgetxattr(folder, OPAQUE, &mut value[..]).is_ok() && value == *b"y"
}

pub fn make_opaque(folder: &Path) -> io::Result<()> {
    rustix::fs::lsetxattr(folder, OPAQUE, b"y", XattrFlags::empty()).map_err(|errno| explain(errno.into()))
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported => io::Error::other(format!(
            "cannot mark a deletion: {error}. That needs CAP_SYS_ADMIN, and an --image-cache on a file system \
             such as ext4 or XFS, not on an overlay or NFS"
        )),
        _ => error,
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    use rustix::fs::{CWD, FileType, Mode};

    /// With device number 0, and no permissions.
    pub fn make_node(path: &Path, kind: FileType) -> io::Result<()> {
        Ok(rustix::fs::mknodat(CWD, path, kind, Mode::empty(), 0)?)
    }

    pub fn sync_file_system(member: &File) -> io::Result<()> {
        Ok(rustix::fs::syncfs(member)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::io;

    pub fn make_node(_: &std::path::Path, _: rustix::fs::FileType) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn sync_file_system(_: &std::fs::File) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

//! The data folder: who can read it, and whether there is room in it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use qfaas_provider::DataFolder;
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};

use super::report::{Finding, listed, size};
use crate::output::quoted;

const CHECK: &str = "data-folder";
const LITTLE_ROOM_BYTES: u64 = 1 << 30;
const NO_ROOM_BYTES: u64 = 16 << 20;

/// One that was `named` should exist.
pub fn examine(folder: &Path, named: bool) -> Vec<Finding> {
    let shown = quoted(folder);
    let finding = match fs::read_dir(folder).map_err(|error| (error.kind(), error)) {
        Ok(_) => {
            return [Some(rights(folder)), room(folder), authority(folder)].into_iter().flatten().collect();
        }
        Err((ErrorKind::NotFound, _)) if named => Finding::warning(
            CHECK,
            format!("{shown} does not exist"),
            "Check --data-dir. `qfaas up` makes the folder at its first start",
        ),
        Err((ErrorKind::NotFound, _)) => Finding::note(CHECK, format!("{shown} does not exist yet")),
        Err((_, error)) => Finding::failure(
            CHECK,
            format!("cannot read {shown}: {error}"),
            "Check --data-dir, and run the doctor as the user that runs qfaas",
        ),
    };
    vec![finding]
}

fn rights(folder: &Path) -> Finding {
    let shown = quoted(folder);
    let is_open = |path: &Path| path.metadata().is_ok_and(|metadata| metadata.mode() & 0o077 != 0);
    let exposed: Vec<_> =
        DataFolder::SECRET_FILES.iter().map(|name| folder.join(name)).filter(|file| is_open(file)).collect();
    let files = exposed.iter().map(|file| quoted(file)).collect::<Vec<_>>();
    let close = format!("chmod go= {shown} {}", files.join(" "));
    if statvfs(folder).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY)) {
        let summary = format!("{shown} is on a file system that is read-only");
        return Finding::failure(CHECK, summary, "Mount it for writing, or choose another --data-dir");
    }
    if access(folder, Access::WRITE_OK).is_err() {
        let fix = format!(
            "Run qfaas as the folder's owner, or: sudo chown -R \"$USER\" {shown} && chmod 700 {shown}"
        );
        return Finding::failure(CHECK, format!("this user cannot write to {shown}"), fix);
    }
    match (is_open(folder), files.is_empty()) {
        (false, true) => Finding::ok(CHECK, format!("{shown} is private")),
        (true, true) => Finding::warning(CHECK, format!("other users can open {shown}"), close.trim_end()),
        (false, false) => Finding::warning(
            CHECK,
            format!("only the folder's mode keeps others from {}", listed(files)),
            close,
        ),
        (true, false) => Finding::failure(
            CHECK,
            format!("other users can read {}", listed(files)),
            format!("{close}; then replace what they may have read"),
        ),
    }
}

fn room(folder: &Path) -> Option<Finding> {
    let disk = statvfs(folder).ok()?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let (summary, fix) = (
        format!("{} free for deployments and queued calls", size(free)),
        format!("Make room on the file system of {}, or move the folder to a larger one", quoted(folder)),
    );
    Some(match free {
        _ if disk.f_files > 0 && disk.f_favail == 0 => Finding::failure("disk", "no inode is free", fix),
        ..NO_ROOM_BYTES => Finding::failure("disk", format!("only {summary}"), fix),
        NO_ROOM_BYTES..LITTLE_ROOM_BYTES => Finding::warning("disk", format!("only {summary}"), fix),
        _ => Finding::ok("disk", summary),
    })
}

/// The one that the next start would use.
fn authority(folder: &Path) -> Option<Finding> {
    const CHECK: &str = "certificate.stored";
    match DataFolder::read_authority(folder) {
        Ok(authority) => {
            let validity = qfaas_transport::Validity::of_pem(authority?.certificate_pem())?;
            Some(super::certificates::authority(CHECK, &validity.into(), jiff::Timestamp::now()))
        }
        Err(error) => Some(Finding::failure(
            CHECK,
            error,
            "Restore ca.pem and ca-key.pem from a backup, or delete both and hand the new ca.pem to every client",
        )),
    }
}

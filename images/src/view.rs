//! Paths inside an image, resolved without a mount and without ever leaving it.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::layer::overlay;

/// As in Linux.
const MAX_SYMLINKS: usize = 40;

/// Resolves `path` as a process would whose root is the image's, to a relative path with no symlink in it.
/// `link_at` is asked of each step in turn, and gives its target if it is a symlink.
pub fn resolve(
    path: &Path,
    mut link_at: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let steps = |path: &Path| -> Vec<OsString> {
        let moves =
            path.components().filter(|step| matches!(step, Component::Normal(_) | Component::ParentDir));
        moves.rev().map(|step| step.as_os_str().to_owned()).collect()
    };
    let (mut ahead, mut resolved, mut links) = (steps(path), PathBuf::new(), 0);
    while let Some(step) = ahead.pop() {
        if step == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(step);
        let Some(target) = link_at(&resolved)? else { continue };
        links += 1;
        if links > MAX_SYMLINKS {
            return Err(rustix::io::Errno::LOOP.into());
        }
        resolved.pop();
        if target.is_absolute() {
            resolved.clear();
        }
        ahead.extend(steps(&target));
    }
    Ok(resolved)
}

/// What is at `path` itself, if anything.
pub fn inspect(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// The layers whose entries at the resolved `path` overlayfs would merge, by their place in `layers`.
/// Both lists are top first. Only folders merge, and nothing there gives an empty list.
pub fn stack(layers: &[PathBuf], path: &Path) -> io::Result<Vec<usize>> {
    let mut merged: Vec<usize> = (0..layers.len()).collect();
    let mut reached = PathBuf::new();
    for step in path {
        reached.push(step);
        for place in std::mem::take(&mut merged) {
            let host = layers[place].join(&reached);
            let Some(metadata) = inspect(&host)? else { continue };
            if !metadata.is_dir() {
                if merged.is_empty() && reached == path && !overlay::is_whiteout(&metadata) {
                    merged.push(place);
                }
                break;
            }
            merged.push(place);
            if overlay::is_opaque(&host) {
                break;
            }
        }
    }
    Ok(merged)
}

//! Folders that a layer has but does not describe.
//!
//! A layer with `tmp/file` and no entry for `tmp` must leave the owner and mode of `/tmp` alone. But
//! overlayfs shows those of the topmost copy, and a layer is unpacked once for all the images that share it.
//! So an image in which that makes a difference gets one more layer, of empty folders.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Layer;
use super::attributes::{Ownership, set_time};
use crate::error::Result;
use crate::view;

/// Fills the empty folder `top`, and returns whether the image needs it. `layers` are top first.
pub fn restore_folders(layers: &[Layer], top: &Path) -> Result<bool> {
    let roots: Vec<PathBuf> = layers.iter().map(|layer| layer.root.clone()).collect();
    // The topmost copy that an entry describes, if there is a folder at all.
    let described = |folder: &Path| -> Result<Option<(Metadata, bool)>> {
        let stack = view::stack(&roots, folder)?;
        let is_implied =
            |place: usize| folder.to_str().is_some_and(|it| layers[place].facts.implied.contains(it));
        let Some(&shown) = stack.first() else { return Ok(None) };
        let place = stack.into_iter().find(|&place| !is_implied(place)).unwrap_or(shown);
        Ok(Some((fs::symlink_metadata(roots[place].join(folder))?, place != shown)))
    };

    let implied: BTreeSet<_> = layers.iter().rev().skip(1).flat_map(|layer| &layer.facts.implied).collect();
    let mut needed = BTreeSet::new();
    for folder in implied.into_iter().map(Path::new) {
        if let Some((metadata, true)) = described(folder)?
            && Ownership::of(&metadata) != Ownership::IMPLIED
        {
            needed.extend(folder.ancestors());
        }
    }
    for folder in &needed {
        fs::create_dir_all(top.join(folder))?;
    }
    for folder in &needed {
        if let Some((metadata, _)) = described(folder)? {
            Ownership::of(&metadata).apply(&top.join(folder))?;
            set_time(&top.join(folder), metadata.mtime())?;
        }
    }
    Ok(!needed.is_empty())
}

//! A worker's working folder, laid out like `/home/app` in the templates' images.
//!
//! `function/` holds a link to each entry of the handler folder. So a function finds its files where
//! it did in its image, and gets its packages without anything being written into the user's folder.

use std::cmp::Reverse;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use qfaas_api::definition::Source;

/// Removed when dropped.
pub struct Home(PathBuf);

impl Home {
    /// `extra` are further links, by their place in the home. They hide what the source has there.
    pub fn create(path: PathBuf, source: &Source, extra: &[(&str, &Path)]) -> io::Result<Self> {
        let home = Self(path);
        let function = home.0.join("function");
        fs::create_dir_all(&function)?;
        let copied = source.copied.iter().map(|copied| (function.join(&copied.to), copied.from.as_path()));
        let mut links: Vec<_> =
            extra.iter().map(|(place, from)| (home.0.join(place), *from)).chain(copied).collect();
        // The deepest come first, so that no link is ever made inside a linked folder, which is the user's.
        links.sort_by_key(|(place, _)| Reverse(place.components().count()));
        links.push((function, &source.handler));
        for (place, from) in links {
            fs::create_dir_all(place.parent().unwrap_or(&home.0))?;
            link(from, &place)?;
        }
        Ok(home)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// Links `place` to `from`. A folder that is there already gets the entries that it lacks.
fn link(from: &Path, place: &Path) -> io::Result<()> {
    match place.symlink_metadata() {
        Ok(found) if found.is_dir() && from.is_dir() => fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            link(&from.join(&name), &place.join(&name))
        }),
        Ok(_) => Ok(()),
        Err(_) => symlink(from, place),
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // This follows no link.
        let _ = fs::remove_dir_all(&self.0);
    }
}

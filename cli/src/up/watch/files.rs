//! Which files are a function's code, and what they hold.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use qfaas_api::definition::Definition;

/// For one function. Shallow entries come first.
const MAX_ENTRIES: usize = 20_000;
/// A larger file is known by its size and time.
const MAX_COMPARED_BYTES: u64 = 1 << 20;
const IGNORED_NAMES: [&str; 5] = ["__pycache__", "node_modules", "4913", ".DS_Store", ".coverage"];
/// What editors and running functions leave behind.
const IGNORED_ENDINGS: [&str; 22] = [
    "~",
    "#",
    ".swp",
    ".swo",
    ".swx",
    ".kate-swp",
    ".crswap",
    ".tmp",
    ".bak",
    "___jb_tmp___",
    "___jb_old___",
    ".pyc",
    ".egg-info",
    ".log",
    ".out",
    ".pid",
    ".db",
    ".sqlite",
    ".sqlite3",
    "-journal",
    "-wal",
    "-shm",
];
const SCRIPT_EXTENSIONS: [&str; 10] = ["py", "js", "mjs", "cjs", "ts", "sh", "rb", "php", "pl", "jar"];

/// The paths whose events matter.
#[derive(Default, PartialEq)]
pub struct Scope {
    /// To be watched, with their inodes.
    pub folders: BTreeSet<(PathBuf, u64)>,
    /// Folders of code, in which any entry matters.
    trees: BTreeSet<PathBuf>,
    /// These matter, and so do the folders that lead to them, whether or not they exist.
    paths: BTreeSet<PathBuf>,
    excluded: PathBuf,
}

impl Scope {
    pub fn without(excluded: &Path) -> Self {
        Self { excluded: excluded.to_owned(), ..Self::default() }
    }

    pub fn holds(&self, path: &Path) -> bool {
        let in_tree = path.parent().is_some_and(|parent| self.trees.contains(parent)) && !is_ignored(path);
        in_tree || self.paths.iter().any(|known| known.starts_with(path))
    }

    /// The folder above is what is watched, since saving by rename replaces the file itself.
    pub fn add_path(&mut self, path: &Path) {
        for path in [std::path::absolute(path), path.canonicalize()].into_iter().flatten() {
            let existing = path.ancestors().skip(1).find_map(|folder| {
                Some((folder.canonicalize().ok()?, folder.metadata().ok()?, path.strip_prefix(folder).ok()?))
            });
            if let Some((folder, found, rest)) = existing {
                self.paths.insert(folder.join(rest));
                self.folders.insert((folder, found.ino()));
            }
        }
    }
}

/// A digest of each file of one function.
pub struct Contents(BTreeMap<PathBuf, u64>);

impl Contents {
    /// Adds what it reads to `scope`.
    pub fn of(definition: &Definition, scope: &mut Scope) -> Self {
        let mut queue: VecDeque<_> = match &definition.source {
            Some(source) => source.places().map(Path::to_owned).collect(),
            None => programs(definition).collect(),
        };
        queue.iter().for_each(|place| scope.add_path(place));
        let (mut digests, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for _ in 0..MAX_ENTRIES {
            let Some(path) = queue.pop_front() else { break };
            if path.is_symlink() {
                scope.add_path(&path);
            }
            let Ok(found) = path.metadata() else { continue };
            if found.is_file() {
                digests.insert(path.clone(), digest(&path, &found));
            } else if let Ok(folder) = path.canonicalize()
                && definition.source.is_some()
                && folder != scope.excluded
                && !folder.join("pyvenv.cfg").exists()
                && seen.insert(folder.clone())
                && let Ok(entries) = fs::read_dir(&folder)
            {
                let entries = entries.flatten().map(|entry| entry.path()).filter(|path| !is_ignored(path));
                queue.extend(entries.take(MAX_ENTRIES.saturating_sub(queue.len())));
                scope.folders.insert((folder.clone(), found.ino()));
                scope.trees.insert(folder);
            }
        }
        Self(digests)
    }

    /// The files that are new, different or gone.
    pub fn changed_since<'c>(&'c self, old: &'c Self) -> Vec<&'c Path> {
        let different = self.0.iter().filter(|(path, digest)| old.0.get(*path) != Some(digest));
        let gone = old.0.iter().filter(|(path, _)| !self.0.contains_key(*path));
        different.chain(gone).map(|(path, _)| path.as_path()).collect()
    }
}

/// The program and scripts that a command names. Its other words may name files that it writes.
fn programs(definition: &Definition) -> impl Iterator<Item = PathBuf> {
    let words = definition.command().and_then(qfaas_api::command::split).unwrap_or_default();
    let is_code = |(position, word): &(usize, String)| match position {
        0 => word.contains('/'),
        _ => word.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension)),
    };
    words
        .into_iter()
        .enumerate()
        .filter(is_code)
        .map(|(_, word)| definition.folder.join(word).components().collect())
}

fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    IGNORED_NAMES.contains(&&*name)
        || IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.starts_with(".#")
        || (name.starts_with('.') && path.is_dir())
}

fn digest(path: &Path, found: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    (found.mode() & 0o111).hash(&mut hasher);
    if found.len() <= MAX_COMPARED_BYTES {
        fs::read(path).ok().hash(&mut hasher);
    } else {
        (found.len(), found.modified().ok()).hash(&mut hasher);
    }
    hasher.finish()
}

/// Python takes its compiled copy for current if the source has the same size and the same second.
pub fn forget_compiled(source: &Path) {
    let Some(module) = source.file_name().and_then(|name| name.to_str()?.strip_suffix("py")) else { return };
    for entry in fs::read_dir(source.with_file_name("__pycache__")).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(module) && name.ends_with(".pyc")) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

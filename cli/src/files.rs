//! The operator's files: where the data folder is, and reading one of unknown size.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// The one that `--data-dir` names, or else the user's. `None` if there is no home folder.
pub fn data_dir(named: Option<&Path>) -> Option<PathBuf> {
    if let Some(folder) = named {
        return Some(folder.to_owned());
    }
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("qfaas"))
}

/// `None` if it holds more than `limit` bytes. It may be a pipe or a device that never ends.
pub fn read_at_most(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut content = Vec::new();
    let length = File::open(path)?.take(limit as u64 + 1).read_to_end(&mut content)?;
    Ok((length <= limit).then_some(content))
}

pub fn read_pem(flag: &str, file: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(file)
        .with_context(|| format!("cannot read {flag} {} as PEM text", file.display()))
}

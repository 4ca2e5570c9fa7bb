//! Finds and reads a stack file on this machine.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use qfaas_api::stack::{self, Stack, Surroundings};

use crate::{files, terminal};

const MAX_FILE_MIB: usize = 16;
/// In faas-cli's order.
const NAMES: [&str; 2] = ["stack.yaml", "stack.yml"];

/// The stack file that `-f` names or holds, or without `-f` that of the working folder.
pub fn choose(given: Option<&Path>) -> anyhow::Result<Option<PathBuf>> {
    let Some(given) = given else { return Ok(find_in(Path::new(""))) };
    if given.is_dir() {
        let missing = || anyhow!("{} has no stack.yaml or stack.yml: name the file", given.display());
        return find_in(given).map(Some).ok_or_else(missing);
    }
    let others = ["yml", "yaml"].map(|extension| given.with_extension(extension));
    if !given.exists()
        && let Some(other) = others.iter().find(|other| other.is_file())
    {
        bail!("there is no {}: did you mean {}?", given.display(), other.display());
    }
    Ok(Some(given.to_owned()))
}

pub fn find_in(folder: &Path) -> Option<PathBuf> {
    let mut found = NAMES.into_iter().map(|name| folder.join(name)).filter(|file| file.is_file());
    let first = found.next()?;
    if let Some(second) = found.next() {
        let (first, second) = (first.display(), second.display());
        terminal::complain(format_args!("warning: {first} is used, and {second} is not: choose with -f"));
    }
    Some(first)
}

/// Shows the operator every finding.
pub fn load(file: &Path) -> anyhow::Result<Stack> {
    match stack::load(file, &ThisMachine::default()) {
        Ok(stack) => {
            stack.warnings.iter().for_each(terminal::complain);
            Ok(stack)
        }
        Err(findings) => {
            findings.iter().for_each(terminal::complain);
            Err(anyhow!("nothing was started: correct {} as shown above", file.display()))
        }
    }
}

#[derive(Default)]
pub struct ThisMachine {
    /// Every path that was asked for, found or not.
    pub consulted: RefCell<Vec<PathBuf>>,
}

impl Surroundings for ThisMachine {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.consulted.borrow_mut().push(path.to_owned());
        let too_large = || io::Error::other(format!("it is larger than {MAX_FILE_MIB} MiB"));
        files::read_at_most(path, MAX_FILE_MIB << 20)?.ok_or_else(too_large)
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        // `.` vanishes when a path is joined, and leaves it empty.
        let path = Path::new(".").join(path);
        self.consulted.borrow_mut().push(path.clone());
        path.canonicalize()
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
    }
}

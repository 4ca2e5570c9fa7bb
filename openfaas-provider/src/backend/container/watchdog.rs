//! Finds an image's watchdog, and how the image starts it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use qfaas_images::Image;

const NAMES: [&str; 3] = ["fwatchdog", "of-watchdog", "classic-watchdog"];
const MOST_BYTES: u64 = 64 << 20;
/// The entrypoint of Node's official images is shorter. A longer script does more than pass its command on.
const NODE_ENTRYPOINT_BYTES: u64 = 420;

/// An image as its first process sees it.
pub struct View<'a> {
    pub image: &'a Image,
    pub workdir: &'a str,
    pub search_path: &'a str,
}

pub struct Watchdog {
    /// Every copy, by its real path in the image.
    pub paths: BTreeSet<PathBuf>,
    pub is_classic: bool,
    /// The image's command does nothing but start it.
    pub runs_alone: bool,
}

impl View<'_> {
    pub fn watchdog(&self, command: &[String]) -> Option<Watchdog> {
        let words = self.without_wrappers(command);
        let named = words.iter().flat_map(|word| word.split_whitespace()).filter(|word| is_watchdog(word));
        let usual =
            NAMES.iter().flat_map(|name| ["", "./", "/", "/home/app/"].map(|at| format!("{at}{name}")));
        let found = named.map(str::to_owned).chain(usual).filter_map(|name| self.locate(&name));
        let (scripts, programs): (Vec<_>, Vec<_>) = found.partition(|found| is_script(&found.host));
        let binary = self.image.read(&programs.first()?.path, MOST_BYTES).ok().flatten().unwrap_or_default();
        let is_program = |word| self.locate(word).is_some_and(|it| scripts.iter().all(|s| s.path != it.path));
        Some(Watchdog {
            is_classic: holds(&binary, "Forking fprocess") && !holds(&binary, "openfaas/of-watchdog"),
            runs_alone: matches!(words[..], [word] if is_watchdog(word) && is_program(word)),
            paths: programs.into_iter().map(|found| found.path).collect(),
        })
    }

    /// Leaves out what only passes its command on: an init, a shell's `-c`, the entrypoint of Node's images.
    fn without_wrappers<'a>(&self, command: &'a [String]) -> Vec<&'a str> {
        let mut words: Vec<_> = command.iter().map(String::as_str).collect();
        loop {
            let Some((first, rest)) = words.split_first() else { return words };
            words = match (base_name(first), rest) {
                ("tini" | "dumb-init" | "--" | "exec", _) => rest.to_vec(),
                ("sh" | "bash" | "ash" | "dash", ["-c", line]) => line.split_whitespace().collect(),
                ("docker-entrypoint.sh", _) if self.is_nodes_entrypoint(first) => rest.to_vec(),
                _ => return words,
            };
        }
    }

    fn is_nodes_entrypoint(&self, name: &str) -> bool {
        let found = self.locate(name).filter(|found| found.metadata.len() <= NODE_ENTRYPOINT_BYTES);
        let script = found.and_then(|found| std::fs::read_to_string(found.host).ok()).unwrap_or_default();
        let code = script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        matches!(code.collect::<Vec<_>>()[..], ["set -e", _, "set -- node \"$@\"", "fi", "exec \"$@\""])
    }

    /// As `execvp` would.
    fn locate(&self, name: &str) -> Option<qfaas_images::Found> {
        let folders = if name.contains('/') { "." } else { self.search_path };
        let find = |folder| self.image.find(Path::new(self.workdir).join(folder).join(name)).ok().flatten();
        folders.split(':').filter_map(find).find(|found| found.metadata.is_file())
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The release files have names like `fwatchdog-amd64`.
fn is_watchdog(word: &str) -> bool {
    NAMES.iter().any(|name| base_name(word).starts_with(name))
}

/// A script of that name wraps the real one, and must run.
fn is_script(file: &Path) -> bool {
    use std::io::Read;
    let mut start = [0; 2];
    std::fs::File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}

fn holds(binary: &[u8], text: &str) -> bool {
    memchr::memmem::find(binary, text.as_bytes()).is_some()
}

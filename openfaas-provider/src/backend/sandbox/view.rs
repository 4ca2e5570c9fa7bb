//! The file system that a sandbox sees, as bubblewrap's options. It starts empty, and holds only what is named.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

const SYSTEM: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store"];
/// What programs need of `/etc`. The rest of it holds keys, passwords and the machine's setup.
const SETTINGS: [&str; 14] = [
    "/etc/alternatives",
    "/etc/ca-certificates/extracted",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
];
const MOST_LINKS: usize = 16;

pub struct View {
    /// Each ends with a NUL.
    options: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    /// Real paths that are covered up wherever they lie inside something that is shown.
    hidden: Vec<PathBuf>,
    /// Places in the sandbox, in the order of their mounts, and whether the host's own file is there.
    mounts: Vec<(PathBuf, bool)>,
    /// Made read-only at the end, once they hold their mount points.
    sealed: Vec<PathBuf>,
}

impl View {
    /// The host's programs and libraries, and nowhere to write.
    pub fn of_system(hidden: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut hidden: Vec<_> = hidden.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
        hidden.sort();
        let sealed = vec!["/".into(), "/dev".into()];
        let mut view =
            Self { options: Vec::new(), descriptors: Vec::new(), hidden, mounts: Vec::new(), sealed };
        view.add(["--proc", "/proc", "--dev", "/dev"]);
        for path in SYSTEM.into_iter().chain(SETTINGS).map(Path::new) {
            // A link is cheaper than a mount, and programs read the time zone's name from one.
            match path.read_link() {
                Ok(target) if path.canonicalize().is_ok_and(|real| view.shows(&real)) => {
                    view.link(&target, path);
                    view.mounts.push((path.to_owned(), true));
                }
                _ => view.show(path),
            }
        }
        view
    }

    pub fn add<S: AsRef<OsStr>>(&mut self, options: impl IntoIterator<Item = S>) {
        for option in options {
            // Whatever followed a NUL would be read as an option of its own.
            self.options.extend(option.as_ref().as_encoded_bytes().iter().take_while(|byte| **byte != 0));
            self.options.push(0);
        }
    }

    /// The folders that bubblewrap makes on the way by itself would be closed to a user other than root.
    pub fn mount(&mut self, option: &str, source: &Path, place: &Path) {
        self.add([Path::new("--dir"), place.parent().unwrap_or(place), Path::new(option), source, place]);
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.mounts.iter().rfind(|(place, _)| path.starts_with(place)).is_some_and(|(_, is_hosts)| *is_hosts)
    }

    /// Read-only and in its own place, if it exists.
    pub fn show(&mut self, path: &Path) {
        if !self.shows(path) {
            self.show_at(path, path);
        }
    }

    pub fn show_at(&mut self, path: &Path, place: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        self.mount("--ro-bind", &real, place);
        self.mounts.push((place.to_owned(), path == place));
        let mut covered: Option<PathBuf> = None;
        for hidden in self.hidden.clone() {
            let Ok(inner) = hidden.strip_prefix(&real) else { continue };
            if hidden == real || covered.as_ref().is_some_and(|outer| hidden.starts_with(outer)) {
                continue;
            }
            let place = place.join(inner);
            if hidden.is_dir() {
                self.add([Path::new("--tmpfs"), &place]);
                self.sealed.push(place.clone());
            } else {
                self.add([Path::new("--ro-bind"), Path::new("/dev/null"), &place]);
            }
            self.mounts.push((place, false));
            covered = Some(hidden);
        }
    }

    /// Keeps each link on the way to it, since an interpreter finds its libraries by them.
    pub fn show_program(&mut self, path: &Path) {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let Ok(target) = path.read_link() else { break };
            if !self.shows(&path) {
                self.link(&target, &path);
                self.mounts.push((path.clone(), true));
            }
            path = without_dots(&path.with_file_name(target));
        }
        self.show(&path);
    }

    /// A folder in memory, which any user may write to.
    pub fn scratch(&mut self, place: &str, bytes: u64) {
        self.add(["--perms", "0777", "--size", &bytes.to_string(), "--tmpfs", place]);
        self.mounts.push((place.into(), false));
    }

    pub fn seal(&mut self, place: &str) {
        self.sealed.push(place.into());
    }

    pub fn link(&mut self, target: &Path, place: &Path) {
        self.mount("--symlink", target, place);
    }

    pub fn file(&mut self, place: &Path, content: &[u8]) -> io::Result<()> {
        let descriptor = self.pass(content)?;
        self.add([Path::new("--perms"), Path::new("0644"), Path::new("--file"), descriptor.as_ref(), place]);
        Ok(())
    }

    /// Copies a small tree of folders, links and files. It follows no link.
    pub fn copy(&mut self, folder: &Path, place: &Path) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, place, kind) = (entry.path(), place.join(entry.file_name()), entry.file_type()?);
            if kind.is_symlink() {
                self.link(&path.read_link()?, &place);
            } else if kind.is_dir() {
                self.add([Path::new("--perms"), Path::new("0777"), Path::new("--dir"), &place]);
                self.copy(&path, &place)?;
            } else {
                self.file(&place, &fs::read(path)?)?;
            }
        }
        Ok(())
    }

    /// The number of a descriptor from which bubblewrap can read these bytes.
    pub fn pass(&mut self, content: &[u8]) -> io::Result<String> {
        let mut file = File::from(memfd_create("qfaas", MemfdFlags::CLOEXEC)?);
        file.write_all(content)?;
        file.rewind()?;
        let number = file.as_raw_fd().to_string();
        self.descriptors.push(file.into());
        Ok(number)
    }

    /// The number for `--args`, and the descriptors that bubblewrap must inherit.
    pub fn finish(mut self) -> io::Result<(String, Vec<OwnedFd>)> {
        for place in std::mem::take(&mut self.sealed) {
            self.add([Path::new("--remount-ro"), &place]);
        }
        let options = std::mem::take(&mut self.options);
        Ok((self.pass(&options)?, self.descriptors))
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_folder_inside_a_system_folder_gives_way_only_to_what_is_named() {
        let mut view = View::of_system([PathBuf::from("/usr/share")]);
        let inner = fs::read_dir("/usr/share").unwrap().next().unwrap().unwrap().path();
        assert_eq!(
            ["/usr/bin", "/usr/share", "/etc/shadow"].map(|it| view.shows(it.as_ref())),
            [true, false, false]
        );
        view.show(&inner);
        assert!(view.shows(&inner) && !view.shows("/usr/share/other".as_ref()));
    }
}

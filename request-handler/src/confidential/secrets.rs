//! The function's secrets: files that exist in memory alone, which it can read and not replace.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use qfaas_api::confidential::Provision;
use qfaas_api::function::Namespace;
use qfaas_api::secret::SecretId;

use crate::process::User;

/// No secret's name starts with a dot.
const DRAFT: &str = ".draft";

/// Removed when dropped.
pub struct Secrets {
    folder: PathBuf,
    group: Option<u32>,
    names: BTreeSet<String>,
    version: Option<u64>,
}

impl Secrets {
    /// Also opens `runtime_dir` to the function's user. It stays the handler's, so no link appears in it.
    pub fn create(runtime_dir: &Path, reader: Option<User>) -> io::Result<Self> {
        let (folder, group) = (runtime_dir.join("secrets"), reader.map(|user| user.gid));
        fs::create_dir(&folder)?;
        for path in [&folder, runtime_dir] {
            chown(path, None, group)?;
            fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o750 } else { 0o700 }))?;
        }
        Ok(Self { folder, group, names: BTreeSet::new(), version: None })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// No error quotes a value.
    pub fn replace(&mut self, Provision { version, secrets }: Provision) -> io::Result<()> {
        // One gateway may be slower than another.
        if self.version.is_some_and(|held| held > version) {
            return Ok(());
        }
        if !secrets.is_empty() && !is_in_memory(&self.folder)? {
            let folder = self.folder.display();
            return Err(io::Error::other(format!("{folder} is on a disk: mount a tmpfs at /dev/shm")));
        }
        for (name, value) in &secrets {
            SecretId::new(name, Namespace::default()).map_err(io::Error::other)?;
            self.write(name, &value.0)?;
            self.names.insert(name.clone());
        }
        for name in self.names.iter().filter(|name| !secrets.contains_key(*name)) {
            fs::remove_file(self.folder.join(name))?;
        }
        (self.names, self.version) = (secrets.into_keys().collect(), Some(version));
        Ok(())
    }

    /// A reader finds the whole old value or the whole new one.
    fn write(&self, name: &str, value: &[u8]) -> io::Result<()> {
        let draft = self.folder.join(DRAFT);
        let _ = fs::remove_file(&draft);
        let mut file = File::options().write(true).create_new(true).mode(0o400).open(&draft)?;
        file.write_all(value)?;
        if self.group.is_some() {
            fchown(&file, None, self.group)?;
            file.set_permissions(Permissions::from_mode(0o440))?;
        }
        fs::rename(draft, self.folder.join(name))
    }
}

impl Drop for Secrets {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> io::Result<bool> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58F6;
    Ok([TMPFS, RAMFS].contains(&(rustix::fs::statfs(folder)?.f_type as u32)))
}

/// Only a simulated guest runs here, beside a provider whose database holds the same values.
#[cfg(not(target_os = "linux"))]
fn is_in_memory(_folder: &Path) -> io::Result<bool> {
    Ok(true)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use qfaas_api::credentials::Secret;
    use qfaas_api::guest::MEMORY_FOLDER;

    use super::*;

    fn provision(version: u64, name: &str, value: &str) -> Provision {
        Provision { version, secrets: [(name.to_owned(), Secret(value.into()))].into() }
    }

    #[test]
    fn a_late_delivery_brings_no_old_value_back_and_a_name_is_no_path() {
        let runtime_dir = tempfile::tempdir_in(MEMORY_FOLDER).unwrap();
        let mut secrets = Secrets::create(runtime_dir.path(), None).unwrap();
        secrets.replace(provision(2, "key", "new")).unwrap();
        secrets.replace(provision(1, "key", "old")).unwrap();
        assert!(secrets.replace(provision(3, "../escaped", "value")).is_err());
        assert_eq!(fs::read_to_string(secrets.folder().join("key")).unwrap(), "new");
        drop(secrets);
        assert_eq!(fs::read_dir(runtime_dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn only_a_file_system_in_memory_counts_as_memory() {
        assert_eq!([MEMORY_FOLDER, "/proc"].map(|it| is_in_memory(Path::new(it)).unwrap()), [true, false]);
    }
}

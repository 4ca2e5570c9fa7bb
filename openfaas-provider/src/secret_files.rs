//! The copies of secrets that running functions read: a folder for each revision, which holds the
//! secrets that it names and no others. For a confidential revision, its files are empty.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use qfaas_api::secret::SecretId;
use qfaas_images::is_pull_secret;
use tempfile::TempDir;

const PREFIX: &str = "copies-";
/// Beside a stack file, where `faas-cli local-run` looks too.
pub const STACK_SECRETS: &str = ".secrets";

pub struct SecretFiles {
    root: PathBuf,
    folders: Vec<Weak<SecretsFolder>>,
}

/// Removed when dropped, which is when its revision's last worker has exited.
pub struct SecretsFolder {
    folder: TempDir,
    secrets: Vec<SecretId>,
    confidential: bool,
}

impl SecretFiles {
    /// Removes what a killed provider left behind, and gives the path back.
    pub fn clear(root: PathBuf) -> io::Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        for entry in fs::read_dir(&root)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(root)
    }

    pub fn new(root: PathBuf) -> Self {
        Self { root, folders: Vec::new() }
    }

    pub fn make_folder(
        &mut self,
        secrets: Vec<(SecretId, Vec<u8>)>,
        confidential: bool,
    ) -> io::Result<Rc<SecretsFolder>> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&self.root)?;
        for (id, value) in &secrets {
            self.write(&folder.path().join(id.name()), if confidential { &[] } else { value })?;
        }
        let secrets = secrets.into_iter().map(|(id, _)| id).collect();
        let folder = Rc::new(SecretsFolder { folder, secrets, confidential });
        self.folders.retain(|folder| folder.strong_count() > 0);
        self.folders.push(Rc::downgrade(&folder));
        Ok(folder)
    }

    /// Replaces every copy, or with `None` removes it. A copy that fails holds back no other.
    pub fn update(&self, id: &SecretId, value: Option<&[u8]>) -> io::Result<()> {
        let mut outcome = Ok(());
        for folder in
            self.folders.iter().filter_map(Weak::upgrade).filter(|folder| folder.secrets.contains(id))
        {
            let file = folder.file(id);
            let logins = logins_folder(folder.path());
            // The function must not see a pull secret that was deleted and is now made again.
            let file = match value {
                Some(value) if !file.exists() && logins.exists() && is_pull_secret(value) => {
                    logins.join(id.name())
                }
                _ => file,
            };
            outcome = outcome.and(match value {
                Some(_) if folder.confidential => self.write(&file, &[]),
                Some(value) => self.write(&file, value),
                None if file.exists() => fs::remove_file(file),
                None => Ok(()),
            });
        }
        outcome
    }

    /// A reader finds the whole old value or the whole new one, and never a file half written.
    fn write(&self, file: &Path, value: &[u8]) -> io::Result<()> {
        let staging = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&self.root)?;
        // A back end opens the folder where the function has a user of its own. The folder above stays closed.
        let readers = fs::metadata(file.parent().unwrap_or(file))?.permissions().mode() & 0o444;
        let mut draft = tempfile::NamedTempFile::new_in(&staging)?;
        draft.as_file().set_permissions(Permissions::from_mode(readers))?;
        draft.write_all(value)?;
        draft.persist(file)?;
        Ok(())
    }
}

/// Where a back end that pulls images keeps a revision's pull secrets, out of the function's sight.
pub fn logins_folder(secrets: &Path) -> PathBuf {
    secrets.with_extension("logins")
}

impl Drop for SecretsFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(logins_folder(self.path()));
    }
}

impl SecretsFolder {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn file(&self, id: &SecretId) -> PathBuf {
        let login = logins_folder(self.path()).join(id.name());
        if login.exists() { login } else { self.path().join(id.name()) }
    }

    /// For a confidential revision, the secrets that its workers get from a gateway instead.
    pub fn withheld(&self) -> Option<&[SecretId]> {
        self.confidential.then_some(&self.secrets)
    }

    /// No worker starts once one of its secrets has been deleted.
    pub fn check(&self) -> Result<(), String> {
        match self.secrets.iter().find(|id| !self.file(id).exists()) {
            Some(id) => Err(format!("its secret {id} was deleted: create it again")),
            None => Ok(()),
        }
    }
}

//! Secrets, and how those of a stack file get here.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use boring::sha::sha256;
use qfaas_api::definition::Definition;
use qfaas_api::function::Namespace;
use qfaas_api::secret::{MAX_SECRET_BYTES, SecretId};
use rusqlite::{OptionalExtension, params};

use super::{Store, StoreError};
use crate::secret_files::STACK_SECRETS;

impl Store {
    pub fn secret(&self, id: &SecretId) -> Result<Option<Vec<u8>>, StoreError> {
        let select = "SELECT value FROM secrets WHERE namespace = ?1 AND name = ?2";
        Ok(self.0.query_row(select, [id.namespace().as_str(), id.name()], |row| row.get(0)).optional()?)
    }

    pub fn secret_names(&self, namespace: &Namespace) -> Result<Vec<String>, StoreError> {
        let mut select = self.0.prepare("SELECT name FROM secrets WHERE namespace = ?1 ORDER BY name")?;
        Ok(select.query_map([namespace.as_str()], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn put_secret(&self, id: &SecretId, value: &[u8]) -> Result<(), StoreError> {
        self.0.execute(
            "INSERT INTO secrets (namespace, name, value) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3",
            params![id.namespace().as_str(), id.name(), value],
        )?;
        self.forget_old_values();
        Ok(())
    }

    pub fn delete_secret(&self, id: &SecretId) -> Result<(), StoreError> {
        let delete = "DELETE FROM secrets WHERE namespace = ?1 AND name = ?2";
        self.0.execute(delete, [id.namespace().as_str(), id.name()])?;
        self.forget_old_values();
        Ok(())
    }

    /// Takes over the files that are new or have changed, so that a value from the API stands until
    /// its file is edited. Returns those.
    pub fn import_secrets(&self, function: &Definition) -> Result<Vec<(SecretId, Vec<u8>)>, StoreError> {
        let mut imported = Vec::new();
        for name in &function.spec.secrets {
            let Ok(id) = SecretId::new(name, Namespace::of(&function.id)) else { continue };
            let file = function.folder.join(STACK_SECRETS).join(name);
            let value = match read_secret(&file) {
                Ok(value) => value,
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    tracing::warn!("cannot read the secret in {}: {error}", file.display());
                    continue;
                }
            };
            let changed = self.0.execute(
                "INSERT INTO secrets (namespace, name, value, file_digest) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET value = ?3, file_digest = ?4 WHERE file_digest IS NOT ?4",
                params![id.namespace().as_str(), id.name(), value, &sha256(&value)[..]],
            )?;
            if changed > 0 {
                tracing::info!("secret {id} is taken from {}", file.display());
                imported.push((id, value));
            }
        }
        Ok(imported)
    }

    /// The write-ahead log would keep them until it is next reused.
    fn forget_old_values(&self) {
        if let Err(error) = self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)") {
            tracing::warn!("the database's log may still hold an earlier secret: {error}");
        }
    }
}

fn read_secret(file: &Path) -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    if File::open(file)?.take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut value)? > MAX_SECRET_BYTES {
        return Err(io::Error::other(format!("it passes the limit of {MAX_SECRET_BYTES} bytes")));
    }
    Ok(value)
}

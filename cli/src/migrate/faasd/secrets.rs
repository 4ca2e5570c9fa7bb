//! The values of faasd's secrets, which its API never gives out.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use qfaas_api::function::DEFAULT_NAMESPACE;
use qfaas_api::secret::{MAX_SECRET_BYTES, SecretId};

use crate::files;

const FAASD_FOLDER: &str = "/var/lib/faasd-provider/secrets";

pub struct SecretFiles(Option<PathBuf>);

impl SecretFiles {
    /// This machine's folder says nothing of a faasd elsewhere.
    pub fn new(given: Option<&Path>, faasd_is_here: bool) -> anyhow::Result<Self> {
        if let Some(folder) = given {
            folder.read_dir().with_context(|| format!("cannot read --secrets-dir {}", folder.display()))?;
        }
        Ok(Self(given.or(faasd_is_here.then_some(Path::new(FAASD_FOLDER))).map(Path::to_owned)))
    }

    /// From `NAMESPACE/NAME`, or for the default namespace also from `NAME`.
    pub fn read(&self, secret: &SecretId) -> anyhow::Result<Vec<u8>> {
        let folder =
            self.0.as_ref().context("its value is on faasd's machine: give --secrets-dir a copy of them")?;
        let namespace = secret.namespace().as_str();
        let (nested, flat) = (folder.join(namespace).join(secret.name()), folder.join(secret.name()));
        let file =
            if namespace == DEFAULT_NAMESPACE && !nested.exists() && flat.is_file() { flat } else { nested };
        files::read_at_most(&file, MAX_SECRET_BYTES)
            .map_err(|error| {
                anyhow!("cannot read {}: {error}. Check --secrets-dir, or use sudo", file.display())
            })?
            .with_context(|| format!("it has more than the {MAX_SECRET_BYTES} bytes that a secret may"))
    }
}

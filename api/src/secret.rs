//! What a secret is called, and where a function finds it.

use std::fmt;

use crate::function::Namespace;

/// Where a function with a file system of its own finds its secrets, as in OpenFaaS.
pub const SECRETS_FOLDER: &str = "/var/openfaas/secrets";
/// As on Kubernetes.
pub const MAX_SECRET_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 253;

/// The name is safe as a file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretId {
    name: String,
    namespace: Namespace,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "secret name {0:?} is not valid: use 1 to {MAX_NAME_BYTES} letters, digits, dots, hyphens and \
     underscores, and do not start with a dot"
)]
pub struct InvalidSecretName(String);

impl SecretId {
    pub fn new(name: &str, namespace: Namespace) -> Result<Self, InvalidSecretName> {
        let valid = (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            && !name.starts_with('.');
        if valid {
            Ok(Self { name: name.to_owned(), namespace })
        } else {
            Err(InvalidSecretName(name.to_owned()))
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }
}

impl fmt::Display for SecretId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in namespace {}", self.name, self.namespace)
    }
}

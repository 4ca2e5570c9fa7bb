//! Why a provider cannot start.

use std::fmt::Display;
use std::path::Path;

/// The message gives the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

pub(crate) trait Attempt<T> {
    /// Names what failed, as in "cannot create /some/path: permission denied".
    fn to(self, verb: &str, path: &Path) -> Result<T, SetupError>;
}

impl<T, E: Display> Attempt<T> for Result<T, E> {
    fn to(self, verb: &str, path: &Path) -> Result<T, SetupError> {
        self.map_err(|cause| SetupError(format!("cannot {verb} {}: {cause}", path.display())))
    }
}

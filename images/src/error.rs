//! One error, whose text is for the operator and whose kind is for the caller.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// Messages quote registries and layers, which may say anything at any length.
const MAX_MESSAGE_CHARS: usize = 2000;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The registry is out of reach, overloaded or broken.
    Unreachable,
    /// The registry refused the login, or wants one.
    Denied,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn of(kind: ErrorKind, message: impl Display) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        Self { kind, message: message.to_string().chars().take(MAX_MESSAGE_CHARS).map(printable).collect() }
    }

    pub(crate) fn new(message: impl Display) -> Self {
        Self::of(ErrorKind::Other, message)
    }

    pub(crate) fn during(self, activity: impl Display) -> Self {
        Self::of(self.kind, format_args!("{activity}: {self}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether trying again may help, with nothing changed.
    pub fn is_transient(&self) -> bool {
        self.kind == ErrorKind::Unreachable
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(own) => own,
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Self::new(format_args!(
                "{error}. Make room with `qfaas image prune`, or move the cache with --image-cache"
            )),
            Err(error) => Self::new(error),
        }
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::from(error).during(path.display()))
    }
}

macro_rules! bail {
    ($($text:tt)*) => { return Err($crate::Error::new(format!($($text)*))) };
}
pub(crate) use bail;

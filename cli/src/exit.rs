//! The exit codes beyond 0 and 1, by which a script tells whether trying again can help.

use std::process::ExitCode;

pub const HELP: &str = "\
Exit codes:
  0  Done
  1  Failed
  2  The command line, or a flag's variable, is wrong
  3  The gateway or other server cannot be reached
  4  It refused the login";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// For the mistakes that clap does not find itself.
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
}

/// Reads as its cause alone.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
struct Coded {
    exit: Exit,
    cause: anyhow::Error,
}

impl Exit {
    pub fn because(self, cause: impl Into<anyhow::Error>) -> anyhow::Error {
        Coded { exit: self, cause: cause.into() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.chain().find_map(|cause| Some(cause.downcast_ref::<Coded>()?.exit))
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

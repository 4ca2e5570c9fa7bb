//! Why a queue did not do what it was asked.

use crate::State;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was stored.
    #[error("{0}")]
    Full(String),
    /// Nothing was stored.
    #[error("calls arrive faster than the queue can store them: send this one again in a moment")]
    Busy,
    /// What was asked may or may not have been done.
    #[error("{0}")]
    Unavailable(String),
    #[error("the queue has no such call")]
    NotFound,
    #[error("the call's state is {}", .0.as_str())]
    WrongState(State),
    #[error("the call was cancelled")]
    Cancelled,
    #[error("the lease on the call has passed to another holder")]
    Lost,
    #[error("the stored call is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Busy | Self::Unavailable(_))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Database(#[from] qfaas_database::OpenError),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Waiting would not help.
    #[error("{0}")]
    Refused(String),
}

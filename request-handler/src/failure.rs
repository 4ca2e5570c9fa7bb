//! Why a handler stops. The message reaches the operator, and the callers of the function.

use std::error::Error;

use crate::process::Exit;
use crate::settings::InvalidSettings;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Settings(#[from] InvalidSettings),
    #[error("the function {0}")]
    Exited(Exit),
    #[error("{0}")]
    Dead(String),
    #[error("the handler can't {action}: {cause}")]
    Cannot { action: String, cause: Box<dyn Error> },
    #[error("the provider is gone, so this worker stops")]
    ProviderGone,
    /// The provider has the reason, and shows it. Logging it too would show it twice.
    #[error("the provider was told why")]
    Reported,
}

/// For `map_err`. The action completes "the handler can't ...".
pub fn while_trying<E: Into<Box<dyn Error>>>(action: impl Into<String>) -> impl FnOnce(E) -> Failure {
    move |cause| Failure::Cannot { action: action.into(), cause: cause.into() }
}

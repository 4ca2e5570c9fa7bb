//! What lets a call be sent more than once and still run at most once.

mod attempt;
mod call;
mod guard;

pub(crate) use attempt::{ATTEMPT, Attempt, Refusal, Sending};
pub use call::Call;
pub(crate) use guard::Guard;

//! The durable queues of asynchronous calls: SQLite and NATS JetStream, behind one [`Queue`].
//!
//! What may happen to a call is decided in one place, `record`, without I/O. A back end only stores
//! records and messages, and says when a lane has work.

mod call;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod lease;
mod limits;
mod message;
mod nats;
mod queue;
mod record;
mod signals;
mod slot;
mod sqlite;
#[cfg(test)]
mod tests;

pub use self::call::{Backlog, Call, CallId, CallbackState, Cursor, Filter, Lane};
pub use self::call::{NewCall, NewCallback, Outcome, Page, State};
pub use self::error::{Error, OpenError};
pub use self::lease::Lease;
pub use self::limits::Limits;
pub use self::message::Message;
pub use self::nats::{Fallback, NatsLogin, NatsServer, NatsSettings};
pub use self::queue::{MAX_CLAIM, Queue};
pub use self::sqlite::calls_left_in;

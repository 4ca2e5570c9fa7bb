//! Plain HTTP/1.1: the `tcp` transport, and a handler's hop to its function.

mod pool;
mod read_on;
mod server;

pub use pool::{Http1Pool, Http1Target};
pub(crate) use server::serve;

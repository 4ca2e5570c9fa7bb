//! What a gateway keeps of the cluster's objects, and what it makes of them.

mod deployed;
mod function;
#[cfg(test)]
mod tests;
mod trouble;
mod worker;

pub use self::deployed::Deployed;
pub use self::function::{Function, Keys};
pub use self::worker::Worker;

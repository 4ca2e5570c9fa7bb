//! Whether a call is let in, when its turn comes, and which replicas are fit to take it.

mod bucket;
pub(crate) mod ejection;
pub(crate) mod entry;
mod gate;
mod health;
mod line;
mod progress;
pub(crate) mod refusals;
mod wait;

pub(crate) use self::bucket::Bucket;
pub(crate) use self::gate::{Gate, Slot};
pub(crate) use self::health::{Health, Standing};
pub(crate) use self::progress::{Kind, Progress};
pub(crate) use self::wait::Wait;

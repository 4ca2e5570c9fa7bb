//! Starts, supervises and remembers functions.
//!
//! [`LocalProvider`] is a handle on one thread, the supervisor, which owns the database and every
//! worker. A rollout decides which workers a function needs, and a back end knows how to run one.

mod backend;
mod board;
mod control;
mod data_folder;
mod error;
#[cfg(all(any(test, fuzzing), target_os = "linux"))]
pub mod fuzzing;
mod handle;
mod headroom;
pub mod http;
mod issuer;
mod logs;
mod managed;
pub mod remote;
mod rollout;
mod secret_files;
mod store;
mod supervisor;
mod usage;
mod worker;

pub use backend::availability::{Availability, Unavailable, isolation_levels};
pub use backend::container_options::ContainerOptions;
pub use backend::host::{HostOptions, SandboxOptions};
pub use backend::os::raise_descriptor_limit;
pub use board::Board;
pub use data_folder::{DataFolder, write_atomically};
pub use error::SetupError;
pub use handle::{Config, LocalProvider};
pub use issuer::{Issuer, until_renewal};
pub use logs::Echo;

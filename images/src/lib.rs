//! Pulls OCI images, and keeps their layers unpacked in a cache that the machine's processes share.
//!
//! [`Images`] is the way in. Below it everything blocks, on threads that end with their job.

mod archive;
mod cache;
mod digest;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod image;
mod images;
mod install;
mod job;
mod layer;
mod manifest;
mod name;
mod pull;
mod registry;
mod settings;
#[cfg(test)]
mod tests;
mod view;

pub use cache::{Freed, Holder, Summary};
pub use digest::Digest;
pub use error::{Error, ErrorKind};
pub use image::{Found, Image};
pub use images::{Images, Installed, Request};
pub use job::{Observer, Progress, Stage};
pub use manifest::RunConfig;
pub use name::check_reference;
pub use registry::{http_client, is_pull_secret};
pub use settings::{DEFAULT_CACHE, PullPolicy, Settings};

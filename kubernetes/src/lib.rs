//! Runs functions on Kubernetes.
//!
//! Each gateway has a [`Kubernetes`] of its own. They share nothing but the cluster's objects: each one
//! watches the pods, serves the whole API and wakes functions, and the oldest scales and renews.
//!
//! `objects` builds and reads manifests, `view` boils them down, and `model` holds the result. None of
//! the three does I/O.

mod authority;
mod cluster;
mod duties;
mod json;
mod manager;
mod members;
pub mod migrate;
mod model;
mod names;
mod objects;
mod options;
mod pace;
mod provider;
mod view;
mod watch;

pub use cluster::{Cluster, ClusterError};
pub use options::{Namespaces, Options, PodOptions, RuntimeClasses};
pub use provider::{Kubernetes, StartError};

//! Measures gateways: `run` loads one that is already serving, and `compare` starts its own to
//! measure the transports side by side, across a delay line.

mod client;
pub mod compare;
pub mod function;
mod line;
mod machine;
mod process;
pub mod report;
mod route;
pub mod run;
pub mod size;
pub mod startup;
mod statistics;

pub use client::{Protocol, Unreachable};

/// Runs a future, and the local tasks that it spawns, on the calling thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::LocalRuntime::new()?.block_on(work)
}

/// Lets this process, and those it starts, hold as many connections as the system allows.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Under the old limit, a connection too many is still reported as an error of its own.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

//! Runs a command's work on the main thread.

use std::io;

use tokio::runtime::LocalRuntime;

pub fn run<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = LocalRuntime::new()?;
    let outcome = runtime.block_on(async {
        let outcome = work.await;
        // Lets a connection say goodbye, which is what cancels an open call.
        tokio::task::yield_now().await;
        outcome
    });
    // A look-up of a name or a read of standard input can't be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    Ok(outcome)
}

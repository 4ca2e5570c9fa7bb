//! Group commit: whatever arrives during one sync goes into the next, and nobody is answered before theirs.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rusqlite::ErrorCode;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::space::disk_full;
use super::tables::{Fault, Tables};
use crate::Error;

/// A transaction takes no more jobs after this long, since its first job and the provider are waiting.
const LONGEST_BATCH: Duration = Duration::from_millis(20);
/// From a change until the tidying that it may call for, and from a failed tidying until the next.
pub const TIDY_DELAY: Duration = Duration::from_secs(1);

pub trait Job: Send {
    /// An error spoils the transaction. A refusal is an answer like any other.
    fn run(&mut self, tables: &mut Tables) -> rusqlite::Result<()>;
    fn answer(self: Box<Self>, committed: Result<(), Error>);
}

pub struct Request<T, F> {
    work: F,
    outcome: Result<T, Error>,
    reply: oneshot::Sender<Result<T, Error>>,
    _place: OwnedSemaphorePermit,
}

impl<T, F> Request<T, F> {
    pub fn new(work: F, reply: oneshot::Sender<Result<T, Error>>, place: OwnedSemaphorePermit) -> Self {
        Self { work, outcome: Err(Error::Busy), reply, _place: place }
    }
}

impl<T: Send, F: FnMut(&mut Tables) -> Result<T, Fault> + Send> Job for Request<T, F> {
    fn run(&mut self, tables: &mut Tables) -> rusqlite::Result<()> {
        self.outcome = match (self.work)(tables) {
            Ok(value) => Ok(value),
            Err(Fault::Refused(error)) => Err(error),
            Err(Fault::Sqlite(error)) => return Err(error),
        };
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), Error>) {
        let Self { work, outcome, reply, .. } = *self;
        // It may hold a large body, whose memory the asker takes to be free once it has the answer.
        drop(work);
        _ = reply.send(committed.and(outcome));
    }
}

/// Until the last sender is gone.
pub fn run(mut tables: Tables, jobs: &Receiver<Box<dyn Job>>) {
    let (mut tidy_at, mut last_job, mut failing) = (Some(Instant::now()), Instant::now(), false);
    loop {
        if tidy_at.is_some_and(|at| at <= Instant::now()) {
            let next = tables.tidy(last_job.elapsed() >= TIDY_DELAY);
            report(&mut failing, next.as_ref().err());
            tidy_at = next.unwrap_or(Some(TIDY_DELAY)).map(|pause| Instant::now() + pause);
        }
        let first = match tidy_at {
            Some(at) => jobs.recv_timeout(at.saturating_duration_since(Instant::now())),
            None => jobs.recv().map_err(RecvTimeoutError::from),
        };
        match first {
            Ok(first) => commit_batch(&mut tables, first, jobs, &mut failing),
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        }
        last_job = Instant::now();
        let soon = if tables.space.is_wanted() { last_job } else { last_job + TIDY_DELAY };
        tidy_at = Some(tidy_at.map_or(soon, |at| at.min(soon)));
    }
}

fn commit_batch(tables: &mut Tables, first: Box<dyn Job>, jobs: &Receiver<Box<dyn Job>>, failing: &mut bool) {
    let (mut batch, started) = (vec![first], Instant::now());
    let together = tables.transact(|tables| {
        while let Some(job) = batch.last_mut() {
            job.run(tables)?;
            if tables.is_batch_full() || started.elapsed() > LONGEST_BATCH {
                break;
            }
            let Ok(next) = jobs.try_recv() else { break };
            batch.push(next);
        }
        Ok(())
    });
    let Err(error) = together else { return batch.into_iter().for_each(|job| job.answer(Ok(()))) };
    report(failing, Some(&error));
    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) {
        // Another program has the file. Each job would wait for it just as long again.
        return batch.into_iter().for_each(|job| job.answer(Err(explain(&error))));
    }
    tables.relieve();
    // One job that cannot be stored must not fail the others.
    for mut job in batch {
        let alone = tables.transact(|tables| job.run(tables));
        job.answer(alone.map_err(|error| explain(&error)));
    }
}

/// Logs the first of a run of failures.
fn report(failing: &mut bool, error: Option<&rusqlite::Error>) {
    if let Some(error) = error.filter(|_| !*failing) {
        tracing::error!("{}", explain(error));
    }
    *failing = error.is_some();
}

fn explain(error: &rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => disk_full(),
        _ => Error::Unavailable(format!(
            "the queue's database has failed ({error}): check its disk, and that no other program writes to it"
        )),
    }
}

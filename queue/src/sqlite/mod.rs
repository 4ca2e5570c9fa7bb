//! The built-in queue. One thread has the connection, and commits all that is waiting in one transaction.

mod calls;
mod clock;
mod reports;
mod space;
mod tables;
mod tidy;
mod writer;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use qfaas_database::Database;
use tokio::sync::{Semaphore, oneshot};

pub use self::reports::calls_left_in;
use self::space::Space;
use self::tables::{Fault, Tables};
use self::writer::{Job, Request};
use crate::message::Part;
use crate::queue::{Answer, MAX_PUSHES, PATIENCE, Store};
use crate::record::{Change, Record};
use crate::signals::{Hold, Signals};
use crate::{Backlog, CallId, Cursor, Error, Filter, Lane, Limits, Message, NewCall, OpenError, Page};

pub(crate) struct Sqlite {
    jobs: Option<mpsc::Sender<Box<dyn Job>>>,
    thread: Option<JoinHandle<()>>,
    /// New calls have places of their own, so that a flood of them keeps no lease from being renewed.
    pushes: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

impl Sqlite {
    pub fn open(file: &Path, limits: Limits, signals: Arc<Signals>) -> Result<Self, OpenError> {
        // Even opening it needs room, for the index of the log.
        Space::beside(file).measure(0, 0);
        let (database, space) = (Database::open(file)?, Space::beside(file));
        // The log must fit into the margin twice: as it is, and when it is copied into the file.
        let (log_bytes, page) = (space.margin() / 2, tables::page_size(&database)?);
        database.pragma_update(None, "wal_autocheckpoint", (log_bytes / page).max(1) as i64)?;
        database.pragma_update(None, "journal_size_limit", space.margin() as i64)?;
        let (jobs, waiting) = mpsc::channel();
        let write = move || writer::run(Tables::new(&database, page, space, limits, signals), &waiting);
        Ok(Self {
            jobs: Some(jobs),
            thread: Some(std::thread::Builder::new().name("queue".into()).spawn(write)?),
            pushes: Arc::new(Semaphore::new(MAX_PUSHES)),
            others: Arc::new(Semaphore::new(MAX_PUSHES)),
        })
    }

    fn ask<T, F>(&self, work: F) -> Answer<'_, T>
    where
        T: Send + 'static,
        F: FnMut(&mut Tables) -> Result<T, Fault> + Send + 'static,
    {
        self.ask_among(&self.others, work)
    }

    /// `work` runs again if its transaction fails.
    fn ask_among<'a, T, F>(&'a self, places: &'a Arc<Semaphore>, work: F) -> Answer<'a, T>
    where
        T: Send + 'static,
        F: FnMut(&mut Tables) -> Result<T, Fault> + Send + 'static,
    {
        let ask = async move {
            let (place, (reply, answer)) = (places.clone().acquire_owned().await.ok()?, oneshot::channel());
            self.jobs.as_ref()?.send(Box::new(Request::new(work, reply, place))).ok()?;
            answer.await.ok()
        };
        Box::pin(async move {
            let cause = match tokio::time::timeout(PATIENCE, ask).await {
                Ok(Some(answer)) => return answer,
                Ok(None) => "the queue has stopped: restart the gateway".to_owned(),
                Err(_) => {
                    format!("the queue's disk has not answered for {PATIENCE:?}: check its health and load")
                }
            };
            Err(Error::Unavailable(cause))
        })
    }
}

impl Store for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    fn push(&self, call: NewCall) -> Answer<'_, Record> {
        if self.pushes.available_permits() == 0 {
            return Box::pin(async { Err(Error::Busy) });
        }
        self.ask_among(&self.pushes, move |tables| tables.push(&call))
    }

    fn claim(&self, lane: Lane, most: usize, term: Duration) -> Answer<'_, Vec<(Record, Hold)>> {
        self.ask(move |tables| tables.claim(&lane, most, term))
    }

    fn get(&self, id: CallId) -> Answer<'_, Record> {
        self.ask(move |tables| Ok(tables.find(id)?.1))
    }

    fn load(&self, id: CallId, part: Part, with_body: bool) -> Answer<'_, Message> {
        self.ask(move |tables| tables.load(id, part, with_body))
    }

    fn change(&self, id: CallId, change: Change) -> Answer<'_, Record> {
        self.ask(move |tables| tables.change(id, &change))
    }

    fn delete(&self, id: CallId) -> Answer<'_, ()> {
        self.ask(move |tables| tables.delete(id))
    }

    fn list(&self, filter: Filter, after: Cursor, most: usize) -> Answer<'_, Page> {
        self.ask(move |tables| tables.list(&filter, after, most))
    }

    fn backlog(&self) -> Answer<'_, Vec<Backlog>> {
        self.ask(|tables| tables.backlog())
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        self.jobs = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}

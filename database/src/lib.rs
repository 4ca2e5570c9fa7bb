//! The one SQLite database of a data folder. The provider and the queue each have a connection to it.

mod schema;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use rusqlite::{Connection, Params, TransactionBehavior};

use self::schema::MIGRATIONS;

/// SQLite's own lock is polled, so a busy queue would keep the provider out until that gave up. Writers
/// line up here first, and are let in fairly.
static TURN: ReentrantMutex<()> = ReentrantMutex::new(());

const INCREMENTAL_VACUUM: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "its schema version is {0}, and this qfaas knows versions up to {known}: \
         run a newer qfaas, or give this one its own --data-dir",
        known = MIGRATIONS.len()
    )]
    Newer(u32),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

/// A change is on the disk when the method that commits it returns. Reads go to the connection.
pub struct Database(Connection);

impl Database {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let _turn = TURN.lock();
        create_private(path)?;
        let database = Self(Connection::open(path)?);
        let version: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let pending = MIGRATIONS.get(version as usize..).ok_or(OpenError::Newer(version))?;
        database.execute_batch("PRAGMA temp_store = MEMORY")?;
        if !pending.is_empty() {
            database.allow_shrinking()?;
        }
        database
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        if !pending.is_empty() {
            let transaction = database.transaction()?;
            pending.iter().try_for_each(|migration| database.execute_batch(migration))?;
            database.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
            transaction.commit()?;
        }
        Ok(database)
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
        let _turn = TURN.lock();
        self.0.execute(sql, params)
    }

    pub fn execute_batch(&self, sql: &str) -> rusqlite::Result<()> {
        let _turn = TURN.lock();
        self.0.execute_batch(sql)
    }

    /// It holds the write lock from its start, so what it reads can't be outdated by another writer.
    pub fn transaction(&self) -> rusqlite::Result<Transaction<'_>> {
        let turn = TURN.lock();
        let inner = rusqlite::Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        Ok(Transaction { inner, turn })
    }

    /// The setting reaches a file that has tables only if that is rebuilt.
    fn allow_shrinking(&self) -> rusqlite::Result<()> {
        if self.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u8>(0))? == INCREMENTAL_VACUUM {
            return Ok(());
        }
        self.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    }
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

/// Rolls back if it is dropped.
pub struct Transaction<'a> {
    inner: rusqlite::Transaction<'a>,
    turn: ReentrantMutexGuard<'static, ()>,
}

impl Transaction<'_> {
    pub fn commit(self) -> rusqlite::Result<()> {
        let committed = self.inner.commit();
        ReentrantMutexGuard::unlock_fair(self.turn);
        committed
    }
}

/// SQLite would make the file readable by all, and it holds secrets. One that exists is not opened:
/// closing it would release the locks of this process's other connection.
fn create_private(path: &Path) -> io::Result<()> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

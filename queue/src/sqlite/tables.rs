//! The writer's connection, its prepared statements, and what it knows during one transaction.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use qfaas_database::Database;
use rusqlite::types::FromSql;
use rusqlite::{Params, Statement};

use super::clock::Reading;
use super::space::Space;
use crate::signals::Signals;
use crate::{CallId, Error, Limits};

pub enum Fault {
    /// Before anything was written.
    Refused(Error),
    Sqlite(rusqlite::Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

pub struct Tables<'a> {
    pub database: &'a Database,
    statements: HashMap<&'static str, Statement<'a>>,
    pub page: u64,
    pub space: Space,
    pub limits: Limits,
    pub signals: Arc<Signals>,
    /// Whether the leases of the last run have been ended.
    recovered: bool,
    /// As of the last transaction.
    pub clock: Reading,
    pub batch: Batch,
}

#[derive(Default)]
pub struct Batch {
    /// About what it adds to the log.
    pub written: u64,
    /// Of all functions. Looked up for the first new call.
    pub total_bytes: Option<u64>,
    pub cancelled: Vec<CallId>,
}

impl<'a> Tables<'a> {
    pub fn new(
        database: &'a Database,
        page: u64,
        space: Space,
        limits: Limits,
        signals: Arc<Signals>,
    ) -> Self {
        let (statements, batch) = Default::default();
        Self {
            database,
            statements,
            page,
            space,
            limits,
            signals,
            recovered: false,
            clock: Reading::take(),
            batch,
        }
    }

    pub fn transact<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let transaction = self.database.transaction()?;
        self.batch = Batch::default();
        let (pages, free_pages) = (self.count("PRAGMA page_count", [])?, self.free_pages()?);
        self.space.measure(pages * self.page, free_pages * self.page);
        if !self.recovered {
            self.recover()?;
        }
        self.follow_clock()?;
        let value = work(self)?;
        transaction.commit()?;
        self.recovered = true;
        self.batch.cancelled.iter().for_each(|id| self.signals.cancel(*id));
        if self.batch.written > 0 {
            self.signals.changed();
        }
        Ok(value)
    }

    pub fn is_batch_full(&self) -> bool {
        self.batch.written >= self.space.margin() / 4
    }

    pub fn statement(&mut self, sql: &'static str) -> rusqlite::Result<&mut Statement<'a>> {
        Ok(match self.statements.entry(sql) {
            Entry::Occupied(prepared) => prepared.into_mut(),
            Entry::Vacant(place) => place.insert(self.database.prepare(sql)?),
        })
    }

    pub fn execute(&mut self, sql: &'static str, params: impl Params) -> rusqlite::Result<usize> {
        let rows = self.statement(sql)?.execute(params)?;
        self.batch.written += if rows > 0 { self.page } else { 0 };
        Ok(rows)
    }

    pub fn value<T: FromSql>(&mut self, sql: &'static str, params: impl Params) -> rusqlite::Result<T> {
        self.statement(sql)?.query_row(params, |row| row.get(0))
    }

    /// NULL, the sum of nothing, is 0.
    pub fn count(&mut self, sql: &'static str, params: impl Params) -> rusqlite::Result<u64> {
        Ok(self.value::<Option<i64>>(sql, params)?.unwrap_or(0).unsigned_abs())
    }

    pub fn free_pages(&mut self) -> rusqlite::Result<u64> {
        self.count("PRAGMA freelist_count", [])
    }
}

pub fn page_size(database: &Database) -> rusqlite::Result<u64> {
    database.pragma_query_value(None, "page_size", |row| row.get::<_, u32>(0)).map(u64::from)
}

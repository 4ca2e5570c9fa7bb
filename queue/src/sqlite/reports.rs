//! Lists and counts.

use std::path::Path;

use rusqlite::{Connection, OpenFlags, OptionalExtension, params};

use super::tables::{Fault, Tables};
use crate::record::{Record, now, timestamp};
use crate::{Backlog, Cursor, Filter, Lane, Page};

/// New calls wait while a page is read.
const ROWS_FOR_A_PAGE: usize = 10_000;

/// How many calls have work left in a database that is not in use as the queue; 0 if it can't be read.
pub fn calls_left_in(file: &Path) -> u64 {
    let select = "SELECT count(*) FROM queue_calls WHERE lane IS NOT NULL";
    Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .and_then(|database| database.query_row(select, [], |row| row.get(0)))
        .map_or(0, i64::unsigned_abs)
}

impl Tables<'_> {
    pub fn list(&mut self, filter: &Filter, after: Cursor, most: usize) -> Result<Page, Fault> {
        let select = self.statement(match filter.state {
            Some(_) => {
                "SELECT number, function, record FROM queue_calls WHERE number > ?1 AND state = ?2 ORDER BY 1"
            }
            None => {
                "SELECT number, function, record FROM queue_calls WHERE number > ?1 AND ?2 IS NULL ORDER BY 1"
            }
        })?;
        let state = filter.state.map(|state| state.as_str());
        let mut rows = select.query(params![i64::try_from(after.after).unwrap_or(i64::MAX), state])?;
        let (mut calls, mut last, mut read) = (Vec::new(), after, 0);
        while let Some(row) = rows.next()? {
            if calls.len() == most || read == ROWS_FOR_A_PAGE {
                return Ok(Page { calls, next: Some(last) });
            }
            (last.after, read) = (row.get::<_, i64>(0)?.unsigned_abs(), read + 1);
            let text = |column: usize| row.get_ref(column).map(|value| value.as_str().unwrap_or_default());
            let function = text(1)?;
            if filter.function.as_ref().is_none_or(|wanted| wanted == function) {
                calls.extend(serde_json::from_str::<Record>(text(2)?).ok().map(Into::into));
            }
        }
        Ok(Page { calls, next: None })
    }

    pub fn backlog(&mut self) -> Result<Vec<Backlog>, Fault> {
        let select = self.statement(
            "SELECT function, queue,
                 sum(calls * (state IN ('queued', 'retrying'))), sum(calls * (state = 'running')), sum(calls * (state = 'dead'))
             FROM queue_totals WHERE calls > 0 AND state NOT IN ('succeeded', 'cancelled') GROUP BY 1, 2 ORDER BY 1, 2",
        )?;
        let rows = select.query_map([], |row| {
            let count = |column: usize| row.get(column).map(i64::unsigned_abs);
            let (pending, running, dead) = (count(2)?, count(3)?, count(4)?);
            Ok(Backlog { function: row.get(0)?, queue: row.get(1)?, pending, running, dead, oldest: None })
        })?;
        let mut backlogs = rows.collect::<Result<Vec<_>, _>>()?;
        let first = self.statement(
            "SELECT due_at FROM queue_calls WHERE lane = ?1 AND due_at <= ?2 ORDER BY 1 LIMIT 1",
        )?;
        for backlog in backlogs.iter_mut().filter(|backlog| backlog.pending > 0) {
            let lane = Lane::Calls { function: backlog.function.clone(), queue: backlog.queue.clone() };
            let due_at = first.query_row(params![lane.key(), now()], |row| row.get(0)).optional()?;
            backlog.oldest = due_at.map(timestamp);
        }
        Ok(backlogs)
    }
}

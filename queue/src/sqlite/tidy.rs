//! Forgetting old calls and giving their space back, in steps so short that new calls hardly wait.

use std::time::Duration;

use rusqlite::params;

use super::tables::Tables;
use super::writer::TIDY_DELAY;
use crate::record::{Millis, millis, now, until};
use crate::signals::LONGEST_SLEEP;

/// Free pages that a busy queue keeps, since it is about to use them again.
const KEPT_WHILE_BUSY: u64 = 64 << 20;

impl Tables<'_> {
    /// Takes one step. Returns how long the next can wait; `None` is until something has changed.
    pub fn tidy(&mut self, idle: bool) -> rusqlite::Result<Option<Duration>> {
        let stepped = self.transact(|tables| Ok(tables.forget()? || tables.shrink(idle)?));
        let (stepped, wanted) = (stepped.inspect_err(|_| self.relieve())?, self.space.is_wanted());
        if idle || wanted {
            // Only now does the file get shorter. On a full disk, the log keeps the space that it has.
            self.checkpoint(idle && !stepped && self.space.is_plentiful())?;
        }
        if stepped {
            return Ok(Some(Duration::ZERO));
        }
        self.space.tidied();
        if !idle {
            return Ok(Some(TIDY_DELAY));
        }
        let mut next: Option<Millis> = None;
        for (dead, kept) in self.retentions() {
            let select =
                "SELECT min(ended_at) FROM queue_calls WHERE (state = 'dead') = ?1 AND ended_at IS NOT NULL";
            let expiry =
                self.value::<Option<Millis>>(select, [dead])?.map(|ended| ended.saturating_add(kept));
            next = next.into_iter().chain(expiry).min();
        }
        Ok(next.map(|at| until(at, now()).clamp(TIDY_DELAY, LONGEST_SLEEP)))
    }

    /// After a failed write.
    pub fn relieve(&mut self) {
        if !self.space.is_plentiful() {
            self.space.give_up_reserve();
        }
        // If this fails too, so will the next write, which is reported.
        _ = self.checkpoint(false);
    }

    /// Whether there was anything to forget.
    fn forget(&mut self) -> rusqlite::Result<bool> {
        let step = self.step();
        for (dead, kept) in self.retentions() {
            let forgotten = self.forget_ended(dead, now().saturating_sub(kept), step)?;
            if dead && forgotten > 0 {
                tracing::warn!("{forgotten} dead letters were older than --queue-keep-dead, and are deleted");
            }
            if forgotten > 0 {
                return Ok(true);
            }
        }
        let finished =
            self.count("SELECT sum(calls) FROM queue_totals WHERE state IN ('succeeded', 'cancelled')", [])?;
        let excess =
            if self.space.is_short() { step } else { finished.saturating_sub(self.limits.max_finished) };
        Ok(self.forget_ended(false, Millis::MAX, excess.min(step))? > 0)
    }

    fn forget_ended(&mut self, dead: bool, before: Millis, most: u64) -> rusqlite::Result<usize> {
        self.execute(
            "DELETE FROM queue_calls WHERE number IN
             (SELECT number FROM queue_calls WHERE (state = 'dead') = ?1 AND ended_at <= ?2 ORDER BY ended_at LIMIT ?3)",
            params![dead, before, most as i64],
        )
    }

    /// Whether there were pages to give back.
    fn shrink(&mut self, idle: bool) -> rusqlite::Result<bool> {
        let kept = if idle || self.space.is_wanted() { 0 } else { KEPT_WHILE_BUSY / self.page };
        let before = self.free_pages()?;
        if before <= kept {
            if idle {
                self.execute("DELETE FROM queue_totals WHERE calls = 0", [])?;
            }
            return Ok(false);
        }
        self.database.pragma(None, "incremental_vacuum", self.step() as i64, |_| Ok(()))?;
        Ok(self.free_pages()? < before)
    }

    /// Rows or pages: each may put a few pages into the log.
    fn step(&self) -> u64 {
        (self.space.margin() / 8 / self.page).max(1)
    }

    fn retentions(&self) -> [(bool, Millis); 2] {
        [(false, millis(self.limits.keep_finished)), (true, millis(self.limits.keep_dead))]
    }

    fn checkpoint(&self, truncate: bool) -> rusqlite::Result<()> {
        if !truncate {
            return self.database.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        // It would wait for whoever is reading the file, such as a backup, and new calls with it.
        let patience: i64 = self.database.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
        self.database.pragma_update(None, "busy_timeout", 0)?;
        let truncated = self.database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.database.pragma_update(None, "busy_timeout", patience).and(truncated)
    }
}

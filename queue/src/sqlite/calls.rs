//! Storing, claiming and changing calls.

use std::time::Duration;

use rusqlite::{OptionalExtension, Params, params};

use super::tables::{Fault, Tables};
use crate::limits::Usage;
use crate::message::{Assembly, CHUNK, Part};
use crate::queue::id_taken;
use crate::record::{Change, Millis, Record, millis, now};
use crate::signals::Hold;
use crate::{CallId, Error, Lane, Message, NewCall, State};

impl Tables<'_> {
    pub fn push(&mut self, call: &NewCall) -> Result<Record, Fault> {
        let record = Record::new(call, now());
        let usage = self.usage(&call.function)?;
        self.limits.admit_call(&call.function, usage, record.bytes())?;
        self.space.take_for_call(record.bytes() + call.note.len() as u64)?;
        let added = self.execute(
            "INSERT INTO queue_calls (id, function, queue, state, bytes, lane, due_at, leased, record)
             VALUES (?1, ?2, ?3, 'queued', ?4, ?5, ?6, 0, ?7) ON CONFLICT (id) DO NOTHING",
            params![
                call.id.0,
                call.function,
                call.queue,
                record.bytes() as i64,
                record.lane().map(|lane| lane.key()),
                record.due_at,
                encode(&record)?
            ],
        )?;
        if added == 0 {
            return Err(id_taken(call.id).into());
        }
        self.write(self.database.last_insert_rowid(), Part::Request, &call.request)?;
        self.batch.total_bytes = Some(usage.total_bytes + record.bytes());
        self.wake(&record);
        Ok(record)
    }

    pub fn claim(&mut self, lane: &Lane, most: usize, term: Duration) -> Result<Vec<(Record, Hold)>, Fault> {
        let (key, now) = (lane.key(), now());
        let mut claimed = Vec::new();
        for (number, mut record) in self.records(
            "SELECT number, record FROM queue_calls WHERE lane = ?1 AND due_at <= ?2 ORDER BY due_at LIMIT ?3",
            params![key, now, most as i64],
        )? {
            if self.signals.is_still_kept(&record) {
                record.due_at = now.saturating_add(millis(term));
                self.save(number, &record)?;
                continue;
            }
            record.claim(term, now);
            self.save(number, &record)?;
            let hold = self.signals.hold(record.id);
            claimed.push((record, hold));
        }
        if let Some(next) = self.value("SELECT min(due_at) FROM queue_calls WHERE lane = ?1", [key])? {
            self.signals.wake(lane.clone(), next);
        }
        Ok(claimed)
    }

    pub fn find(&mut self, id: CallId) -> Result<(i64, Record), Fault> {
        let select = self.statement("SELECT number, record FROM queue_calls WHERE id = ?1")?;
        let row = select.query_row([id.0], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)));
        let (number, json) = row.optional()?.ok_or(Error::NotFound)?;
        Ok((number, serde_json::from_str(&json).map_err(|error| Error::Damaged(error.to_string()))?))
    }

    pub fn load(&mut self, id: CallId, part: Part, with_body: bool) -> Result<Message, Fault> {
        let (number, record) = self.find(id)?;
        let mut assembly =
            Assembly::new(record.size(part).ok_or(Error::WrongState(record.state))?, with_body)?;
        let select = "SELECT bytes FROM queue_chunks WHERE call = ?1 AND part = ?2 ORDER BY position";
        let mut rows = self.statement(select)?.query([number, part as i64])?;
        while assembly.missing() > 0
            && let Some(row) = rows.next()?
        {
            assembly.add(row.get_ref(0)?.as_blob().unwrap_or_default());
        }
        Ok(assembly.finish()?)
    }

    pub fn change(&mut self, id: CallId, change: &Change) -> Result<Record, Fault> {
        let (number, before) = self.find(id)?;
        let mut record = before.clone();
        record.apply(change, now())?;
        if record == before {
            return Ok(record);
        }
        if let Some(answer) = change.answer() {
            let usage = self.usage(&record.function)?;
            self.limits.admit_answer(&record.function, usage)?;
            let freed = if record.size(Part::Request).is_none() { record.request.total() } else { 0 };
            self.space.take_for_answer(answer.size().total(), freed)?;
        }
        for part in [Part::Request, Part::Answer] {
            if before.size(part).is_some() && record.size(part).is_none() {
                self.execute(
                    "DELETE FROM queue_chunks WHERE call = ?1 AND part = ?2",
                    [number, part as i64],
                )?;
            }
        }
        change.answer().map_or(Ok(()), |answer| self.write(number, Part::Answer, answer))?;
        self.save(number, &record)?;
        self.wake(&record);
        if record.state == State::Cancelled {
            self.batch.cancelled.push(id);
        }
        Ok(record)
    }

    pub fn delete(&mut self, id: CallId) -> Result<(), Fault> {
        self.find(id)?.1.check_deletion()?;
        self.execute("DELETE FROM queue_calls WHERE id = ?1", [id.0])?;
        Ok(())
    }

    /// Whoever held a lease in this file was the last run of this gateway.
    pub fn recover(&mut self) -> rusqlite::Result<()> {
        for (number, mut record) in self.records("SELECT number, record FROM queue_calls WHERE leased", [])? {
            record.abandon(now());
            self.save(number, &record)?;
        }
        self.wake_lanes()
    }

    /// Steps from lane to lane in the index, and so takes no longer for a deep backlog.
    pub fn wake_lanes(&mut self) -> rusqlite::Result<()> {
        let next = "SELECT lane, due_at FROM queue_calls WHERE lane > ?1 ORDER BY lane, due_at LIMIT 1";
        let mut key = String::new();
        let read = |row: &rusqlite::Row| Ok((row.get::<_, String>(0)?, row.get::<_, Millis>(1)?));
        while let Some((lane, due_at)) = self.statement(next)?.query_row([&key], read).optional()? {
            self.signals.wake(Lane::from_key(&lane), due_at);
            key = lane;
        }
        Ok(())
    }

    /// A row that cannot be read is taken out of its lane, so that it holds up no other.
    fn records(&mut self, select: &'static str, params: impl Params) -> rusqlite::Result<Vec<(i64, Record)>> {
        let rows = self.statement(select)?.query_map(params, |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut records = Vec::new();
        for (number, json) in rows.collect::<Result<Vec<(i64, String)>, _>>()? {
            match serde_json::from_str(&json) {
                Ok(record) => records.push((number, record)),
                Err(error) => {
                    tracing::error!(
                        "row {number} of the table queue_calls is unreadable ({error}), and is set aside"
                    );
                    self.execute(
                        "UPDATE queue_calls SET state = 'dead', lane = NULL, leased = 0, ended_at = ?2 WHERE number = ?1",
                        [number, now()],
                    )?;
                }
            }
        }
        Ok(records)
    }

    fn save(&mut self, number: i64, record: &Record) -> rusqlite::Result<()> {
        let lane = record.lane().map(|lane| lane.key());
        self.execute(
            "UPDATE queue_calls
             SET state = ?2, bytes = ?3, lane = ?4, due_at = ?5, leased = ?6, ended_at = ?7, record = ?8
             WHERE number = ?1",
            params![
                number,
                record.state.as_str(),
                record.bytes() as i64,
                lane,
                record.due_at,
                record.leased,
                lane.is_none().then_some(record.due_at),
                encode(record)?
            ],
        )?;
        Ok(())
    }

    fn write(&mut self, number: i64, part: Part, message: &Message) -> rusqlite::Result<()> {
        let insert = self.statement("INSERT INTO queue_chunks VALUES (?1, ?2, ?3, ?4)")?;
        for (chunk, position) in message.chunks(CHUNK).iter().zip(0_i64..) {
            insert.execute(params![number, part as i64, position, &chunk[..]])?;
        }
        self.batch.written += message.size().total();
        Ok(())
    }

    fn usage(&mut self, function: &str) -> rusqlite::Result<Usage> {
        let total_bytes = match self.batch.total_bytes {
            Some(bytes) => bytes,
            None => self.count("SELECT sum(bytes) FROM queue_totals", [])?,
        };
        self.batch.total_bytes = Some(total_bytes);
        let select = self.statement(
            "SELECT sum(calls) FILTER (WHERE state NOT IN ('succeeded', 'cancelled')), sum(bytes)
             FROM queue_totals WHERE function = ?1",
        )?;
        select.query_row([function], |row| {
            let sum = |column| row.get::<_, Option<i64>>(column).map(|sum| sum.unwrap_or(0).unsigned_abs());
            Ok(Usage { calls: sum(0_usize)?, bytes: sum(1)?, total_bytes })
        })
    }

    /// It need not wait for the commit: the claim that follows comes through this thread too.
    fn wake(&self, record: &Record) {
        if let Some(lane) = record.lane() {
            self.signals.wake(lane, record.due_at);
        }
    }
}

fn encode(record: &Record) -> rusqlite::Result<String> {
    serde_json::to_string(record).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

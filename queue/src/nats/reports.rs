//! Lists and counts.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::Nats;
use super::api::Kept;
use super::chunks::owner;
use super::names::{Entry, Stream};
use super::stored::Stored;
use crate::record::timestamp;
use crate::{Backlog, Cursor, Error, Filter, Lane, Page, State};

/// Each is a round trip.
const READS_FOR_A_PAGE: usize = 1000;
const LANES_AT_ONCE: usize = 16;

impl Nats {
    pub async fn list(&self, filter: &Filter, mut cursor: Cursor, most: usize) -> Result<Page, Error> {
        let records = |stream| (stream, self.names.subject(stream, "*"));
        let sources = match filter.state {
            Some(state @ (State::Running | State::Dead)) => {
                vec![(Stream::Tickets, self.names.marks(state, filter.function.as_deref()))]
            }
            Some(State::Queued | State::Retrying) => vec![records(Stream::Calls)],
            _ => vec![records(Stream::Calls), records(Stream::Ended)],
        };
        let mut calls = Vec::new();
        for _ in 0..READS_FOR_A_PAGE {
            let Some((stream, subjects)) = sources.get(usize::from(cursor.source)) else {
                return Ok(Page { calls, next: None });
            };
            // Without an end, whoever replays what is listed could be given the same calls for ever.
            if *stream == Stream::Tickets && cursor.until == 0 {
                cursor.until = self.api.last_sequence(*stream).await?;
            }
            let next = self.api.next(*stream, subjects, cursor.after).await?;
            let Some(kept) = next.filter(|kept| cursor.until == 0 || kept.sequence <= cursor.until) else {
                cursor = Cursor { source: cursor.source + 1, ..Cursor::default() };
                continue;
            };
            if calls.len() == most {
                break;
            }
            cursor.after = kept.sequence;
            let stored = match stream {
                Stream::Tickets => {
                    self.owner_of(&kept).await?.filter(|stored| stored.mark == Some(kept.sequence))
                }
                _ => Stored::decode(&kept).ok(),
            };
            let listed = stored.filter(|stored| !stored.deleted && stored.record.matches(filter));
            calls.extend(listed.map(|stored| stored.record.into()));
        }
        Ok(Page { calls, next: Some(cursor) })
    }

    pub async fn backlog(&self) -> Result<Vec<Backlog>, Error> {
        let contents =
            self.api.contents(Stream::Tickets, &self.names.subject(Stream::Tickets, "*.*.*")).await?;
        let mut backlogs = BTreeMap::new();
        for (subject, count) in contents.subjects {
            let (function, queue, state) = match self.names.entry(&subject) {
                Some(Entry::Ticket(Lane::Calls { function, queue })) => (function, queue, State::Queued),
                Some(Entry::Mark { state, function, queue }) => (function, queue, state),
                _ => continue,
            };
            let empty = Backlog { function: function.clone(), queue: queue.clone(), ..Backlog::default() };
            let backlog = backlogs.entry((function, queue)).or_insert(empty);
            match state {
                State::Running => backlog.running = count,
                State::Dead => backlog.dead = count,
                _ => backlog.pending = count,
            }
        }
        let completed: Vec<_> = backlogs.into_values().map(|backlog| self.complete(backlog)).collect();
        stream::iter(completed).buffered(LANES_AT_ONCE).try_collect().await
    }

    /// The call that a ticket, mark or chunk names, if that has a readable record among the open ones.
    pub async fn owner_of(&self, kept: &Kept) -> Result<Option<Stored>, Error> {
        let Some(id) = owner(&kept.payload) else { return Ok(None) };
        match self.read(Stream::Calls, id).await {
            Err(Error::Damaged(_)) => Ok(None),
            other => other,
        }
    }

    /// `pending` comes as the number of tickets, which running calls have too.
    async fn complete(&self, mut backlog: Backlog) -> Result<Backlog, Error> {
        backlog.running = backlog.running.min(backlog.pending);
        backlog.pending -= backlog.running;
        if backlog.pending > 0 {
            let lane = Lane::Calls { function: backlog.function.clone(), queue: backlog.queue.clone() };
            backlog.oldest = self.first_in_line(&lane).await?;
        }
        Ok(backlog)
    }

    /// The lane's oldest ticket if that is due, or else the oldest that was never handed out.
    async fn first_in_line(&self, lane: &Lane) -> Result<Option<Timestamp>, Error> {
        let subject = self.names.ticket(lane);
        let Some(oldest) = self.api.next(Stream::Tickets, &subject, 0).await? else { return Ok(None) };
        if let Some(stored) =
            self.owner_of(&oldest).await?.filter(|stored| stored.record.due_at <= self.now())
        {
            return Ok(Some(timestamp(stored.record.due_at)));
        }
        let handed_out = self.handed_out_until(lane).await?;
        Ok(self.api.next(Stream::Tickets, &subject, handed_out).await?.map(|ticket| ticket.time))
    }
}

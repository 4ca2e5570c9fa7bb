//! Looking for lanes, deleting old dead letters, and sweeping up after crashes. Every gateway does it, and
//! each round is bounded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Nats;
use super::api::Kept;
use super::chunks::owner;
use super::names::{Entry, Stream};
use super::stored::Stored;
use super::streams::Unready;
use crate::{Error, State};

/// By this age, the request that wrote something has ended, one way or the other.
pub const ORPHAN_AGE: Duration = Duration::from_secs(if cfg!(test) { 5 } else { 60 });
const ROUND: Duration = Duration::from_secs(30);
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const READS_IN_A_ROUND: usize = 256;
const BYTES_IN_A_ROUND: usize = 4 << 20;

/// A way through a stream, which starts again when it reaches what is recent.
struct Walk {
    stream: Stream,
    filter: String,
    after: u64,
    /// Up to here, all is old by this process's own clock, whatever the server's says.
    settled: u64,
    /// The next `settled`, and when it was the stream's end.
    settling: Option<(u64, Instant)>,
}

impl Nats {
    pub async fn keep_house(self: &Arc<Self>) {
        let mut walks = [
            (Stream::Calls, self.names.subject(Stream::Calls, "*")),
            (Stream::Chunks, self.names.subject(Stream::Chunks, "*.*")),
            // A server that was killed may have taken a ticket's acknowledgement and kept the ticket.
            (Stream::Tickets, self.names.subject(Stream::Tickets, "call.*.*")),
            (Stream::Tickets, self.names.subject(Stream::Tickets, "callback.*")),
            (Stream::Tickets, self.names.marks(State::Running, None)),
            (Stream::Tickets, self.names.marks(State::Dead, None)),
            (Stream::Tickets, self.names.clock()),
        ]
        .map(|(stream, filter)| Walk { stream, filter, after: 0, settled: 0, settling: None });
        let mut refusal = None;
        loop {
            let reconnected = self.watches.reconnected.notified();
            let round = async {
                // The server may have come back without its data.
                self.prepare_streams(false).await?;
                self.find_lanes().await.map_err(Unready::Unavailable)?;
                let more = self.expire_dead_letters().await.map_err(Unready::Unavailable)?;
                for walk in &mut walks {
                    self.sweep(walk).await.map_err(Unready::Unavailable)?;
                }
                Ok(more)
            };
            let pause = match round.await {
                Ok(false) => self.limits.keep_dead.clamp(SHORTEST_ROUND, ROUND),
                Ok(true) | Err(Unready::Unavailable(_)) => SHORTEST_ROUND,
                Err(Unready::Refused(why)) => {
                    if refusal.replace(why.clone()).as_ref() != Some(&why) {
                        tracing::error!("the queue cannot use its NATS server: {why}");
                    }
                    ROUND
                }
            };
            self.room.forget_counts();
            if tokio::time::timeout(pause, reconnected).await.is_ok() {
                self.room.reserve_is_gone();
                self.signals.changed();
            }
            self.read_clock().await;
        }
    }

    /// Goes one stretch further.
    async fn sweep(&self, walk: &mut Walk) -> Result<(), Error> {
        let (stream, mut bytes) = (walk.stream, 0);
        if walk.settling.is_none_or(|(_, since)| since.elapsed() >= ORPHAN_AGE) {
            let end = (self.api.last_sequence(stream).await?, Instant::now());
            walk.settled = walk.settling.replace(end).map_or(0, |(sequence, _)| sequence);
        }
        for _ in 0..READS_IN_A_ROUND {
            // The time counts too, since a stream that was made again repeats its numbers.
            let is_old = |kept: &Kept| kept.sequence <= walk.settled && kept.age(self.now()) >= ORPHAN_AGE;
            let Some(kept) = self.api.next(stream, &walk.filter, walk.after).await?.filter(is_old) else {
                walk.after = 0;
                break;
            };
            (walk.after, bytes) = (kept.sequence, bytes + kept.payload.len());
            if stream == Stream::Calls {
                self.repair(&kept).await?;
            } else if !self.is_referred_to(stream, &kept).await? {
                self.api.remove(stream, kept.sequence).await;
                self.announce_change();
            }
            if bytes > BYTES_IN_A_ROUND {
                break;
            }
        }
        Ok(())
    }

    async fn find_lanes(self: &Arc<Self>) -> Result<(), Error> {
        let contents = self.api.contents(Stream::Tickets, &self.names.subject(Stream::Tickets, ">")).await?;
        for subject in contents.subjects.keys() {
            if let Some(Entry::Ticket(lane)) = self.names.entry(subject) {
                self.notice(lane);
            }
        }
        Ok(())
    }

    /// Whether there may be more.
    async fn expire_dead_letters(&self) -> Result<bool, Error> {
        let (filter, mut after, mut deleted, mut more) = (self.names.marks(State::Dead, None), 0, 0, true);
        for _ in 0..READS_IN_A_ROUND {
            let is_old = |mark: &Kept| mark.age(self.now()) >= self.limits.keep_dead;
            let Some(mark) = self.api.next(Stream::Tickets, &filter, after).await?.filter(is_old) else {
                more = false;
                break;
            };
            after = mark.sequence;
            let is_over = |stored: &Stored| stored.mark == Some(after) && stored.record.lane().is_none();
            if let Some(old) = self.owner_of(&mark).await?.filter(is_over) {
                let stored = self.commit(&old, Stored { deleted: true, ..old.clone() }, None).await?;
                deleted += usize::from(stored.is_some());
            }
        }
        if deleted > 0 {
            tracing::warn!("{deleted} dead letters were older than --queue-keep-dead, and are deleted");
        }
        Ok(more && deleted > 0)
    }

    async fn repair(&self, kept: &Kept) -> Result<(), Error> {
        let Ok(old) = Stored::decode(kept) else { return Ok(()) };
        if old.is_closed() {
            self.archive(&old).await;
        } else if let Some(ticket) = old.ticket {
            let held_by =
                self.api.at(Stream::Tickets, ticket).await?.and_then(|ticket| owner(&ticket.payload));
            if held_by != Some(old.record.id) {
                // The number may be another call's by now, so it must not be withdrawn.
                let without = Stored { ticket: None, receipt: None, ..old };
                self.commit(&without, without.clone(), None).await?;
            }
        }
        Ok(())
    }

    async fn is_referred_to(&self, stream: Stream, kept: &Kept) -> Result<bool, Error> {
        Ok(self.owner_of(kept).await?.is_some_and(|stored| match stream {
            Stream::Chunks => stored.chunks.iter().any(|chunks| chunks.contains(&kept.sequence)),
            _ => [stored.mark, stored.ticket].contains(&Some(kept.sequence)),
        }))
    }
}

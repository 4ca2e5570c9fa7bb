//! Whether there is room for more: under the limits, and in the server's storage.
//!
//! A server whose storage is full refuses every write, those that would drain the queue too. So some of it
//! is held in reserve, and given up then. New calls are refused until the reserve is whole again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Nats;
use super::api::storage_full;
use super::events::Event;
use super::names::{Entry, Stream, escape};
use crate::limits::Usage;
use crate::record::{RECORD_BYTES, Record};
use crate::{Error, State};

/// What other gateways store goes unseen for this long.
const COUNT_LIFE: Duration = Duration::from_secs(1);
/// A refusal rests on a count that is no older than this.
const FRESH: Duration = Duration::from_millis(20);
const RESERVE: u64 = 2 << 20;
/// An attempt to restore the reserve fills the storage for a moment.
const RESERVE_PAUSE: Duration = Duration::from_secs(1);

type Count = Arc<tokio::sync::Mutex<Option<(Instant, Usage)>>>;

#[derive(Default)]
pub struct Room {
    counts: Mutex<HashMap<String, Count>>,
    has_reserve: AtomicBool,
    /// When restoring it last failed.
    restoring: tokio::sync::Mutex<Option<Instant>>,
}

impl Room {
    pub fn reserve_is_gone(&self) {
        self.has_reserve.store(false, Ordering::Relaxed);
    }

    pub fn forget_counts(&self) {
        self.counts.lock().retain(|_, count| Arc::strong_count(count) > 1);
    }
}

impl Nats {
    pub async fn admit_call(&self, record: &Record) -> Result<(), Error> {
        self.restore_reserve().await?;
        self.admit(&record.function, |usage| {
            let bytes = record.bytes();
            self.limits.admit_call(&record.function, usage, bytes)?;
            Ok(Usage {
                calls: usage.calls + 1,
                bytes: usage.bytes + bytes,
                total_bytes: usage.total_bytes + bytes,
            })
        })
        .await
    }

    pub async fn admit_answer(&self, record: &Record, bytes: u64) -> Result<(), Error> {
        self.admit(&record.function, |usage| {
            self.limits.admit_answer(&record.function, usage)?;
            Ok(Usage { bytes: usage.bytes + bytes, total_bytes: usage.total_bytes + bytes, ..usage })
        })
        .await
    }

    pub async fn give_up_reserve(&self) {
        self.room.reserve_is_gone();
        self.tell(Event::Full).await;
        // One by one, since a server of version 2.9 goes on counting what a purge by subject has removed.
        let (subject, mut after) = (self.reserve_subject(), 0);
        while let Ok(Some(piece)) = self.api.next(Stream::Chunks, &subject, after).await {
            after = piece.sequence;
            self.api.remove(Stream::Chunks, after).await;
        }
    }

    /// `add` refuses, or returns the usage with the addition.
    async fn admit(&self, function: &str, add: impl Fn(Usage) -> Result<Usage, Error>) -> Result<(), Error> {
        let count = self.room.counts.lock().entry(function.to_owned()).or_default().clone();
        let mut count = count.lock().await;
        let holds = |(at, usage): &(Instant, Usage)| {
            at.elapsed() < if add(*usage).is_ok() { COUNT_LIFE } else { FRESH }
        };
        let (at, usage) = match count.filter(holds) {
            Some(counted) => counted,
            None => {
                let usage = self.count(function).await?;
                *count.insert((Instant::now(), usage))
            }
        };
        *count = Some((at, add(usage)?));
        Ok(())
    }

    async fn count(&self, function: &str) -> Result<Usage, Error> {
        let function = escape(function);
        let tickets = self.names.subject(Stream::Tickets, format_args!("*.{function}.*"));
        let chunks = self.names.subject(Stream::Chunks, format_args!("{function}.*"));
        let (tickets, chunks) = tokio::try_join!(
            self.api.contents(Stream::Tickets, &tickets),
            self.api.contents(Stream::Chunks, &chunks)
        )?;
        let is_call = |subject: &str| {
            !matches!(self.names.entry(subject), Some(Entry::Mark { state: State::Running, .. }))
        };
        let calls =
            tickets.subjects.iter().filter(|(subject, _)| is_call(subject)).map(|(_, count)| count).sum();
        let size =
            |subject: &str| subject.rsplit('.').next().and_then(|size| size.parse::<u32>().ok()).unwrap_or(0);
        let bytes: u64 =
            chunks.subjects.iter().map(|(subject, count)| u64::from(size(subject)) * count).sum();
        let total_bytes = chunks.bytes.saturating_sub(RESERVE) + tickets.messages * RECORD_BYTES;
        Ok(Usage { calls, bytes: bytes + calls * RECORD_BYTES, total_bytes })
    }

    async fn restore_reserve(&self) -> Result<(), Error> {
        let mut failed_at = self.room.restoring.lock().await;
        if self.room.has_reserve.load(Ordering::Relaxed) {
            return Ok(());
        }
        if failed_at.is_some_and(|at| at.elapsed() < RESERVE_PAUSE) {
            return Err(storage_full());
        }
        let (subject, piece) = (self.reserve_subject(), bytes::Bytes::from(vec![0; self.chunk_size() / 4]));
        let pieces: u64 = self.api.contents(Stream::Chunks, &subject).await?.subjects.values().sum();
        for _ in pieces..RESERVE / piece.len() as u64 {
            if let Err(error) =
                self.api.store(subject.clone(), piece.clone(), None).await.map_err(Error::from)
            {
                if matches!(error, Error::Full(_)) {
                    *failed_at = Some(Instant::now());
                    self.give_up_reserve().await;
                }
                return Err(error);
            }
        }
        self.room.has_reserve.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn reserve_subject(&self) -> String {
        self.names.subject(Stream::Chunks, "reserve")
    }
}

//! A record as the streams hold it, and the one way to replace it.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::Nats;
use super::api::{Fault, Kept, WRONG_LAST_SEQUENCE};
use super::names::Stream;
use crate::message::Part;
use crate::record::Record;
use crate::{CallId, Error, Message, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub record: Record,
    /// The sequence numbers of the request's chunks, and of the answer's.
    pub chunks: [Vec<u64>; 2],
    pub ticket: Option<u64>,
    /// Where the ticket is acknowledged, as of its last claim. Any gateway can use it.
    pub receipt: Option<String>,
    pub mark: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// The sequence number of this version; 0 before the first.
    #[serde(skip)]
    pub revision: u64,
}

impl Stored {
    pub fn new(record: Record) -> Self {
        let chunks = Default::default();
        Self { record, chunks, ticket: None, receipt: None, mark: None, deleted: false, revision: 0 }
    }

    pub fn decode(kept: &Kept) -> Result<Self, Error> {
        let stored =
            serde_json::from_slice(&kept.payload).map_err(|error| Error::Damaged(error.to_string()))?;
        Ok(Self { revision: kept.sequence, ..stored })
    }

    /// Whether it can't change any more, and belongs in the stream of ended calls.
    pub fn is_closed(&self) -> bool {
        self.deleted || (self.record.lane().is_none() && self.record.state != State::Dead)
    }

    fn encode(&self) -> Result<bytes::Bytes, Error> {
        serde_json::to_vec(self).map(Into::into).map_err(|error| Error::Invalid(error.to_string()))
    }

    fn marked_as(&self) -> Option<State> {
        Some(self.record.state).filter(|state| !self.deleted && matches!(state, State::Running | State::Dead))
    }
}

impl Nats {
    pub async fn read(&self, stream: Stream, id: CallId) -> Result<Option<Stored>, Error> {
        self.api.last(stream, &self.names.record(stream, id)).await?.as_ref().map(Stored::decode).transpose()
    }

    /// With the stream that it is in.
    pub async fn locate(&self, id: CallId) -> Result<(Stream, Stored), Error> {
        // A record moves in this order, and is written before it is removed.
        for stream in [Stream::Calls, Stream::Ended] {
            if let Some(stored) = self.read(stream, id).await? {
                return if stored.deleted { Err(Error::NotFound) } else { Ok((stream, stored)) };
            }
        }
        Err(Error::NotFound)
    }

    pub async fn find(&self, id: CallId) -> Result<Stored, Error> {
        Ok(self.locate(id).await?.1)
    }

    /// Replaces `old` by `new`, and brings its ticket, mark and chunks into line with its record.
    /// `None` if somebody else has replaced `old` first.
    pub async fn commit(
        &self,
        old: &Stored,
        mut new: Stored,
        message: Option<(Part, &Message)>,
    ) -> Result<Option<Stored>, Error> {
        let written = match self.attach(old, &mut new, message).await {
            Ok(()) => {
                let subject = self.names.record(Stream::Calls, new.record.id);
                match self.api.store(subject, new.encode()?, Some(old.revision)).await {
                    Ok(revision) => Ok(Some(revision)),
                    Err(fault) if fault.is(WRONG_LAST_SEQUENCE) => Ok(None),
                    // It may be stored, so all that it refers to must stay.
                    Err(Fault::Silent(error)) => return Err(error),
                    Err(refused) => Err(refused.into()),
                }
            }
            Err(error) => Err(error),
        };
        let Ok(Some(revision)) = written else {
            self.detach(&new, old).await;
            if matches!(written, Err(Error::Full(_))) {
                self.give_up_reserve().await;
            }
            return written.map(|_| None);
        };
        new.revision = revision;
        self.announce(old, &new).await;
        self.detach(old, &new).await;
        if new.is_closed() {
            self.archive(&new).await;
        }
        self.announce_change();
        Ok(Some(new))
    }

    /// If it fails, the record stays where it is, and is moved later.
    pub async fn archive(&self, stored: &Stored) {
        let subject = self.names.record(Stream::Ended, stored.record.id);
        let Ok(payload) = stored.encode() else { return };
        if stored.deleted || self.api.store(subject, payload, None).await.is_ok() {
            self.api.remove(Stream::Calls, stored.revision).await;
        }
    }

    async fn attach(
        &self,
        old: &Stored,
        new: &mut Stored,
        message: Option<(Part, &Message)>,
    ) -> Result<(), Error> {
        let lane = new.record.lane().filter(|_| !new.deleted);
        if lane != old.record.lane() {
            (new.ticket, new.receipt) = (None, None);
        }
        if new.marked_as() != old.marked_as() {
            new.mark = None;
        }
        for part in [Part::Request, Part::Answer] {
            if new.deleted || new.record.size(part).is_none() {
                new.chunks[part as usize].clear();
            }
        }
        if let Some((part, message)) = message {
            self.write_chunks(&new.record, message, &mut new.chunks[part as usize]).await?;
        }
        if let Some(state) = new.marked_as().filter(|_| new.mark.is_none()) {
            let subject = self.names.mark(state, &new.record.function, &new.record.queue);
            new.mark = Some(self.issue(subject, old).await?);
        }
        if let Some(lane) = lane.filter(|_| new.ticket.is_none()) {
            new.ticket = Some(self.issue(self.names.ticket(&lane), old).await?);
        }
        Ok(())
    }

    /// Removes what `gone` refers to and `kept` does not.
    async fn detach(&self, gone: &Stored, kept: &Stored) {
        let ticket = async {
            if let Some((ticket, lane)) =
                gone.ticket.filter(|_| gone.ticket != kept.ticket).zip(gone.record.lane())
            {
                self.withdraw(&lane, ticket, gone.receipt.as_deref()).await;
            }
        };
        let mark = gone.mark.filter(|_| gone.mark != kept.mark).map(|mark| (Stream::Tickets, mark));
        let parts = gone.chunks.iter().zip(&kept.chunks).filter(|(gone, kept)| gone != kept);
        let chunks = parts.flat_map(|(gone, _)| gone).map(|chunk| (Stream::Chunks, *chunk));
        let others: Vec<_> = mark.into_iter().chain(chunks).collect();
        let others = others.into_iter().map(|(stream, sequence)| self.api.remove(stream, sequence));
        tokio::join!(ticket, join_all(others));
    }
}

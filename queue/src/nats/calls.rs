//! Storing and changing calls.

use super::Nats;
use super::api::unavailable;
use super::names::Stream;
use super::stored::Stored;
use crate::message::Part;
use crate::queue::id_taken;
use crate::record::{Change, Record};
use crate::{CallId, Error, NewCall};

/// A record changes a few times in its life, so nobody loses this many races for one.
pub const TRIES: usize = 8;

impl Nats {
    pub async fn push(&self, call: NewCall) -> Result<Record, Error> {
        let new = Stored::new(Record::new(&call, self.now()));
        self.admit_call(&new.record).await?;
        let stored = self.commit(&new, new.clone(), Some((Part::Request, &call.request))).await?;
        Ok(stored.ok_or_else(|| id_taken(call.id))?.record)
    }

    pub async fn change(&self, id: CallId, change: &Change) -> Result<Record, Error> {
        for _ in 0..TRIES {
            let old = self.find(id).await?;
            let mut new = old.clone();
            new.record.apply(change, self.now())?;
            if new.record == old.record {
                return Ok(new.record);
            }
            let answer = change.answer().map(|answer| (Part::Answer, answer));
            if let Some(answer) = change.answer() {
                self.admit_answer(&new.record, answer.size().total()).await?;
            }
            if let Some(stored) = self.commit(&old, new, answer).await? {
                return Ok(stored.record);
            }
        }
        Err(contended())
    }

    pub async fn delete(&self, id: CallId) -> Result<(), Error> {
        for _ in 0..TRIES {
            let (stream, old) = self.locate(id).await?;
            old.record.check_deletion()?;
            if stream == Stream::Ended {
                self.api.remove(stream, old.revision).await;
            } else {
                self.commit(&old, Stored { deleted: true, ..old.clone() }, None).await?;
            }
            match self.locate(id).await {
                Err(Error::NotFound) => return Ok(()),
                other => other?,
            };
        }
        Err(contended())
    }
}

pub fn contended() -> Error {
    unavailable("keeps refusing a change to the call")
}

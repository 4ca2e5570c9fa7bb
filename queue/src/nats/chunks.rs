//! Requests and answers, in pieces that the server's `max_payload` allows. Each starts with its call's id.

use super::Nats;
use super::names::{Stream, escape};
use crate::message::{Assembly, CHUNK, Part};
use crate::record::Record;
use crate::{CallId, Error, Message};

const SMALLEST_CHUNK: usize = 1 << 10;
const SIZES_PER_DOUBLING: usize = 4;

/// Of a chunk, a ticket or a mark.
pub fn owner(payload: &[u8]) -> Option<CallId> {
    payload.first_chunk().copied().map(CallId)
}

impl Nats {
    pub fn chunk_size(&self) -> usize {
        (1 << (self.api.client.max_payload() / 2).max(SMALLEST_CHUNK).ilog2()).min(CHUNK)
    }

    /// `written` gets each sequence number at once, so that after a failure it names what to remove.
    pub async fn write_chunks(
        &self,
        record: &Record,
        message: &Message,
        written: &mut Vec<u64>,
    ) -> Result<(), Error> {
        for chunk in message.chunks(self.chunk_size()) {
            // The server counts messages by subject, but not bytes. So the subject says how large it is.
            let step = (chunk.len().next_power_of_two() / (2 * SIZES_PER_DOUBLING)).max(64);
            let rest = format!("{}.{}", escape(&record.function), chunk.len().next_multiple_of(step));
            let payload = [&record.id.0[..], &chunk[..]].concat();
            written
                .push(self.api.store(self.names.subject(Stream::Chunks, rest), payload.into(), None).await?);
        }
        Ok(())
    }

    pub async fn load(&self, id: CallId, part: Part, with_body: bool) -> Result<Message, Error> {
        let stored = self.find(id).await?;
        let size = |record: &Record| record.size(part).ok_or(Error::WrongState(record.state));
        let mut assembly = Assembly::new(size(&stored.record)?, with_body)?;
        for sequence in &stored.chunks[part as usize] {
            if assembly.missing() == 0 {
                break;
            }
            match self
                .api
                .at(Stream::Chunks, *sequence)
                .await?
                .filter(|kept| owner(&kept.payload) == Some(id))
            {
                Some(chunk) => assembly.add(&chunk.payload[id.0.len()..]),
                None => {
                    // It is no damage if the call has ended meanwhile.
                    size(&self.find(id).await?.record)?;
                    break;
                }
            }
        }
        assembly.finish()
    }
}

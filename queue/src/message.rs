//! A request or an answer, and how it is cut up to be stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Error;

/// No back end copies more than this at once.
pub(crate) const CHUNK: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// All but the body, in the caller's own encoding.
    pub head: Bytes,
    pub body: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Request = 0,
    Answer = 1,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub head: u64,
    pub body: u64,
}

impl Size {
    pub fn total(self) -> u64 {
        self.head.saturating_add(self.body)
    }
}

impl Message {
    pub(crate) fn size(&self) -> Size {
        Size { head: self.head.len() as u64, body: self.body.len() as u64 }
    }

    /// Head, then body, in at least one piece. A small message takes just one.
    pub(crate) fn chunks(&self, most: usize) -> Vec<Bytes> {
        if self.size().total() <= most as u64 {
            return vec![[&self.head[..], &self.body[..]].concat().into()];
        }
        let parts = [&self.head, &self.body].into_iter();
        parts.flat_map(|part| part.chunks(most).map(|chunk| part.slice_ref(chunk))).collect()
    }
}

/// Puts chunks together again.
pub(crate) struct Assembly {
    size: Size,
    bytes: Vec<u8>,
}

impl Assembly {
    pub fn new(stored: Size, with_body: bool) -> Result<Self, Error> {
        let (size, mut bytes) =
            (Size { body: if with_body { stored.body } else { 0 }, ..stored }, Vec::new());
        let total = usize::try_from(size.total()).unwrap_or(usize::MAX);
        let reserved = bytes.try_reserve_exact(total);
        reserved
            .map_err(|_| Error::Unavailable(format!("there is no memory for a call of {total} bytes")))?;
        Ok(Self { size, bytes })
    }

    pub fn missing(&self) -> usize {
        self.size.total() as usize - self.bytes.len()
    }

    pub fn add(&mut self, chunk: &[u8]) {
        self.bytes.extend_from_slice(&chunk[..chunk.len().min(self.missing())]);
    }

    pub fn finish(self) -> Result<Message, Error> {
        if self.missing() > 0 {
            return Err(Error::Damaged(format!("{} of its bytes are missing", self.missing())));
        }
        let mut body = Bytes::from(self.bytes);
        Ok(Message { head: body.split_to(self.size.head as usize), body })
    }
}

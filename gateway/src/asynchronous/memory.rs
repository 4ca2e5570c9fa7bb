//! The memory for bodies on their way into and out of the queue.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use qfaas_transport::Body;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A body this small needs no room, so large ones never hold it up. Its stream's buffers are larger.
pub(super) const SMALL_BYTES: usize = 64 << 10;
const LANES_TO_FILL_A_POOL: usize = 4;
const PIECE_BYTES: usize = 256 << 10;

/// Each direction has its own part, so that none can starve the one that would make room for it.
pub(super) struct Budget {
    pub uploads: usize,
    pub calls: usize,
    pub answers: usize,
    pub callbacks: usize,
}

impl Budget {
    pub fn of(bytes: usize) -> Self {
        Self { uploads: bytes / 8, calls: bytes / 2, answers: bytes / 8, callbacks: bytes / 4 }
    }
}

#[derive(Clone)]
pub(super) struct Pool {
    free: Arc<Semaphore>,
    bytes: usize,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(bytes)), bytes }
    }

    pub fn share(&self) -> Share {
        Share([Self::new(self.bytes / LANES_TO_FILL_A_POOL), self.clone()])
    }
}

/// One lane's part of a pool, and the pool.
pub(super) struct Share([Pool; 2]);

impl Share {
    /// A body that is larger than the share takes all of it.
    pub async fn reserve(&self, bytes: u64) -> Reserved {
        let mut permits = Vec::new();
        for pool in self.0.iter().filter(|_| bytes > SMALL_BYTES as u64) {
            let wanted = u32::try_from(bytes.min(pool.bytes as u64)).unwrap_or(u32::MAX);
            permits.extend(Arc::clone(&pool.free).acquire_many_owned(wanted).await);
        }
        Reserved { body: Bytes::new(), _permits: permits }
    }
}

pub(super) struct Reserved {
    body: Bytes,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Reserved {
    /// The memory is given back when the last copy of these bytes is dropped.
    pub fn fill(self, body: Bytes) -> Bytes {
        Bytes::from_owner(Self { body, ..self })
    }
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// A call keeps its first frames until it is answered. In one frame, a large body would stay in memory
/// for as long as the function works on it.
pub(super) fn in_pieces(body: Bytes) -> Body {
    if body.len() <= PIECE_BYTES { body.into() } else { Body::boxed(Pieces(body)) }
}

struct Pieces(Bytes);

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = match self.0.len() {
            0 => return Poll::Ready(None),
            1..=PIECE_BYTES => std::mem::take(&mut self.0),
            _ => self.0.split_to(PIECE_BYTES),
        };
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn a_lane_that_has_used_its_share_leaves_room_for_others_and_for_small_bodies() {
        let pool = Pool::new(8 << 20);
        let (busy, other) = (pool.share(), pool.share());
        let fits = |share: &Share, bytes| share.reserve(bytes).now_or_never().is_some();
        let body = busy.reserve(3 * MIB).now_or_never().unwrap().fill(Bytes::from_static(b"body"));
        let piece = body.slice(1..);
        drop(body);
        assert_eq!([fits(&busy, MIB), fits(&busy, 100), fits(&other, MIB)], [false, true, true]);
        drop(piece);
        assert!(fits(&busy, 100 * MIB));
    }
}

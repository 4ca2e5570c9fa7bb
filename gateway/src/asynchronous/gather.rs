//! Reading whole bodies into a bounded amount of memory.
//!
//! Room is taken as bytes arrive, so that a slow sender holds little. Half-read bodies could then use
//! it all and wait for each other, so a few at a time may finish without it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use qfaas_transport::{Body, BoxError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::memory::SMALL_BYTES;

const FINISHERS: usize = 2;

pub(super) struct Room {
    bytes: Arc<Semaphore>,
    finishers: Arc<Semaphore>,
}

#[derive(Debug)]
pub(super) enum Failure {
    TooLarge,
    Stalled,
    Broken(BoxError),
}

/// It gives its room back when the last copy of its bytes is dropped.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    room: Vec<OwnedSemaphorePermit>,
    is_finisher: bool,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(bytes)), finishers: Arc::new(Semaphore::new(FINISHERS)) }
    }

    /// `stall` is the longest that the sender may pause. The caller bounds the whole.
    pub async fn gather(&self, body: &mut Body, limit: usize, stall: Duration) -> Result<Bytes, Failure> {
        let declared = body.size_hint();
        if declared.lower() > limit as u64 {
            return Err(Failure::TooLarge);
        }
        let most = declared.exact().map_or(limit, |length| length as usize);
        let mut buffer = Buffer::default();
        while let Some(frame) = timeout(stall, body.frame()).await.map_err(|_| Failure::Stalled)? {
            let Ok(data) = frame.map_err(Failure::Broken)?.into_data() else { continue };
            let length = buffer.bytes.len() + data.len();
            if length > limit {
                return Err(Failure::TooLarge);
            }
            if length > buffer.bytes.capacity() {
                self.grow(&mut buffer, length.next_power_of_two().min(most).max(length)).await;
            }
            buffer.bytes.extend_from_slice(&data);
        }
        Ok(Bytes::from_owner(buffer))
    }

    async fn grow(&self, buffer: &mut Buffer, capacity: usize) {
        let more = capacity.saturating_sub(buffer.bytes.capacity().max(SMALL_BYTES));
        if more > 0 && !buffer.is_finisher {
            let more = u32::try_from(more).unwrap_or(u32::MAX);
            let (permit, is_finisher) = tokio::select! {
                biased;
                permit = Arc::clone(&self.bytes).acquire_many_owned(more) => (permit, false),
                permit = Arc::clone(&self.finishers).acquire_owned() => (permit, true),
            };
            buffer.room.extend(permit);
            buffer.is_finisher = is_finisher;
        }
        buffer.bytes.reserve_exact(capacity - buffer.bytes.len());
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::future::join_all;
    use futures_util::{FutureExt, StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;

    const MIB: usize = 1 << 20;

    fn trickle(bytes: usize) -> Body {
        let pieces = stream::iter(0..bytes / SMALL_BYTES).then(async |_| {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(vec![7; SMALL_BYTES])))
        });
        Body::boxed(StreamBody::new(pieces))
    }

    async fn gather(room: &Room, mut body: Body) -> Result<Bytes, Failure> {
        room.gather(&mut body, MIB, Duration::MAX).await
    }

    fn run(test: impl Future<Output = ()>) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(test);
    }

    #[test]
    fn more_bodies_than_fit_all_get_through() {
        run(async {
            let room = Room::new(2 * MIB);
            let length = async |_| gather(&room, trickle(MIB)).await.unwrap().len();
            assert_eq!(join_all((0..20).map(length)).await, [MIB; 20]);
            assert!(matches!(gather(&room, trickle(MIB + SMALL_BYTES)).await, Err(Failure::TooLarge)));
            assert_eq!(
                (room.bytes.available_permits(), room.finishers.available_permits()),
                (2 * MIB, FINISHERS)
            );
        });
    }

    #[test]
    fn without_room_only_small_bodies_are_read() {
        run(async {
            let room = Room::new(MIB);
            let whole = |bytes| gather(&room, Bytes::from(vec![0; bytes]).into()).now_or_never();
            let mut held: Vec<_> = (0..10).map_while(|_| whole(MIB)).collect();
            assert_eq!(held.len(), 1 + FINISHERS);
            assert!(whole(SMALL_BYTES).is_some());
            held.pop();
            assert!(whole(MIB).is_some());
        });
    }
}

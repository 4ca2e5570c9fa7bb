//! What clients may hold of the gateway. The ports' shares of its descriptors leave some for its own work.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use qfaas_transport::socket::room::{Room, descriptor_limit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientLimits {
    pub connections: NonZeroUsize,
    /// How long a client may take none of its answer.
    pub stall: Duration,
}

impl Default for ClientLimits {
    fn default() -> Self {
        const CONNECTIONS: NonZeroUsize = NonZeroUsize::new(32_768).expect("it is not zero");
        Self { connections: CONNECTIONS, stall: Duration::from_secs(60) }
    }
}

impl ClientLimits {
    pub(crate) fn room(&self) -> Arc<Room> {
        const GUESTS: &str = "client connections";
        match (self.connections.get(), descriptor_limit() / 4 * 3) {
            (wanted, possible) if wanted > possible => Room::new(possible, GUESTS, Room::MORE_DESCRIPTORS),
            (wanted, _) => Room::new(wanted, GUESTS, "Raise QFAAS_MAX_CONNECTIONS"),
        }
    }
}

//! The queue on NATS JetStream, which several gateways can share.
//!
//! JetStream has no transactions, so a call's record is the only truth, and is replaced only on the
//! condition that nobody else has done so. What a record refers to is written before it, and removed after
//! it: a crash leaves at worst something that nothing refers to, which is swept up later.

mod api;
mod calls;
mod chunks;
mod clock;
mod connect;
mod events;
mod janitor;
mod lanes;
pub(crate) mod names;
mod reports;
mod room;
mod settings;
mod stored;
mod streams;
pub(crate) mod tickets;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};

use self::api::Api;
use self::clock::Clock;
pub use self::connect::Fallback;
pub(crate) use self::connect::start;
use self::lanes::Watches;
use self::names::Names;
use self::room::Room;
pub use self::settings::{NatsLogin, NatsServer, NatsSettings};
use crate::message::Part;
use crate::queue::{Answer, MAX_PUSHES, PATIENCE, Store};
use crate::record::{Change, Record};
use crate::signals::{Hold, Signals};
use crate::{Backlog, CallId, Cursor, Error, Filter, Lane, Limits, Message, NewCall, Page};

/// More would only wait in the server, ahead of the renewals of leases.
const PUSHES_ON_THE_WIRE: usize = 128;

struct Nats {
    api: Api,
    names: Names,
    clock: Clock,
    limits: Limits,
    replicas: u8,
    /// Its servers, unless the settings require TLS.
    unguarded: Option<String>,
    signals: Arc<Signals>,
    watches: Watches,
    room: Room,
    changed: Notify,
}

/// Runs each request on the connection's own thread, where it ends whatever becomes of the asker.
struct Remote {
    nats: Arc<Nats>,
    runtime: Handle,
    pushes: Arc<Semaphore>,
    wire: Arc<Semaphore>,
}

impl Remote {
    fn new(nats: Arc<Nats>) -> Self {
        let [pushes, wire] = [MAX_PUSHES, PUSHES_ON_THE_WIRE].map(|places| Arc::new(Semaphore::new(places)));
        Self { nats, runtime: Handle::current(), pushes, wire }
    }

    fn run<T, F>(&self, work: impl FnOnce(Arc<Nats>) -> F) -> Answer<'_, T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let work = work(self.nats.clone());
        let task = self.runtime.spawn(async { tokio::time::timeout(PATIENCE, work).await });
        Box::pin(async {
            match task.await {
                Ok(Ok(answer)) => answer,
                Ok(Err(_)) => Err(api::unavailable(format_args!("has not done the work in {PATIENCE:?}"))),
                Err(_) => Err(Error::Unavailable("the queue has stopped: restart the gateway".into())),
            }
        })
    }
}

impl Store for Remote {
    fn is_shared(&self) -> bool {
        true
    }

    fn plain_server(&self) -> Option<String> {
        self.nats.unguarded.clone().filter(|_| !self.nats.api.client.server_info().tls_required)
    }

    fn push(&self, call: NewCall) -> Answer<'_, Record> {
        let (place, wire) = (self.pushes.clone().try_acquire_owned(), self.wire.clone());
        self.run(|nats| async move {
            let _places = (place.map_err(|_| Error::Busy)?, wire.acquire().await);
            nats.push(call).await
        })
    }

    fn claim(&self, lane: Lane, most: usize, term: Duration) -> Answer<'_, Vec<(Record, Hold)>> {
        self.run(|nats| async move { nats.claim(lane, most, term).await })
    }

    fn get(&self, id: CallId) -> Answer<'_, Record> {
        self.run(|nats| async move { Ok(nats.find(id).await?.record) })
    }

    fn load(&self, id: CallId, part: Part, with_body: bool) -> Answer<'_, Message> {
        self.run(|nats| async move { nats.load(id, part, with_body).await })
    }

    fn change(&self, id: CallId, change: Change) -> Answer<'_, Record> {
        self.run(|nats| async move { nats.change(id, &change).await })
    }

    fn delete(&self, id: CallId) -> Answer<'_, ()> {
        self.run(|nats| async move { nats.delete(id).await })
    }

    fn list(&self, filter: Filter, after: Cursor, most: usize) -> Answer<'_, Page> {
        self.run(|nats| async move { nats.list(&filter, after, most).await })
    }

    fn backlog(&self) -> Answer<'_, Vec<Backlog>> {
        self.run(|nats| async move { nats.backlog().await })
    }
}

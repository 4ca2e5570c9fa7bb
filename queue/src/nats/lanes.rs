//! Waiting for a lane's work, and claiming it.
//!
//! While a lane has tickets and none is due, each gateway keeps one pull open on it. The ticket that ends
//! the wait goes straight back, so a gateway with no capacity keeps nothing from one that has some.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Nats;
use super::calls::{TRIES, contended};
use super::janitor::ORPHAN_AGE;
use super::names::Stream;
use super::tickets::Ticket;
use crate::record::{Record, until};
use crate::signals::Hold;
use crate::{Error, Lane};

const PULL: Duration = Duration::from_secs(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Between two looks for the record of a ticket that is ahead of it.
const SHORTEST_LOOK: Duration = Duration::from_millis(2);
const LONGEST_LOOK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Watches {
    lanes: Mutex<HashMap<Lane, Watch>>,
    /// The server has forgotten the open pulls.
    pub reconnected: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq)]
enum Watch {
    Pulling {
        has_news: bool,
    },
    /// Until a claim finds no more.
    Reported,
}

impl Nats {
    /// The lane has a ticket.
    pub fn notice(self: &Arc<Self>, lane: Lane) {
        self.watch(lane, false);
    }

    pub async fn claim(
        self: &Arc<Self>,
        lane: Lane,
        most: usize,
        term: Duration,
    ) -> Result<Vec<(Record, Hold)>, Error> {
        if most == 0 {
            return Ok(Vec::new());
        }
        let tickets = self.pull(&lane, most, None).await?;
        let (mut claimed, mut failure) = (Vec::new(), None);
        for outcome in join_all(tickets.iter().map(|ticket| self.redeem(ticket, term))).await {
            match outcome {
                Ok(lease) => claimed.extend(lease),
                Err(error) => failure = Some(error),
            }
        }
        if claimed.len() < most {
            self.watch(lane, true);
        }
        failure.filter(|_| claimed.is_empty()).map_or(Ok(claimed), Err)
    }

    async fn redeem(&self, ticket: &Ticket, term: Duration) -> Result<Option<(Record, Hold)>, Error> {
        for _ in 0..TRIES {
            let (stored, now) = match self.read(Stream::Calls, ticket.id).await {
                Err(error @ Error::Damaged(_)) => {
                    tracing::error!("call {} is set aside: {error}", ticket.id);
                    self.discard(&ticket.receipt).await;
                    return Ok(None);
                }
                stored => (stored?, self.now()),
            };
            let revision = stored.as_ref().map_or(0, |stored| stored.revision);
            let Some(old) = stored.filter(|stored| stored.ticket == Some(ticket.sequence)) else {
                let age = until(now, ticket.issued_at);
                if revision == ticket.issued_on && age < ORPHAN_AGE {
                    self.put_back(&ticket.receipt, age.clamp(SHORTEST_LOOK, LONGEST_LOOK)).await;
                } else {
                    self.discard(&ticket.receipt).await;
                    self.announce_change();
                }
                return Ok(None);
            };
            if old.record.due_at > now {
                self.put_back(&ticket.receipt, until(old.record.due_at, now)).await;
                return Ok(None);
            }
            if self.signals.is_still_kept(&old.record) {
                self.put_back(&ticket.receipt, term).await;
                return Ok(None);
            }
            let (mut new, hold) = (old.clone(), self.signals.hold(ticket.id));
            new.record.claim(term, now);
            new.receipt = Some(ticket.receipt.clone());
            if let Some(stored) = self.commit(&old, new, None).await? {
                return Ok(Some((stored.record, hold)));
            }
        }
        Err(contended())
    }

    fn watch(self: &Arc<Self>, lane: Lane, again: bool) {
        let mut lanes = self.watches.lanes.lock();
        let before = lanes.get(&lane).copied();
        if before == Some(Watch::Reported) && !again {
            return;
        }
        lanes.insert(lane.clone(), Watch::Pulling { has_news: true });
        if !matches!(before, Some(Watch::Pulling { .. })) {
            tokio::spawn(self.clone().await_work(lane, before.is_none()));
        }
    }

    async fn await_work(self: Arc<Self>, lane: Lane, mut is_new: bool) {
        loop {
            self.watches.lanes.lock().insert(lane.clone(), Watch::Pulling { has_news: false });
            let pull = async {
                if is_new {
                    self.make_consumer(&lane).await?;
                }
                self.pull(&lane, 1, Some(PULL)).await
            };
            let pulled = tokio::select! {
                pulled = pull => pulled,
                () = self.watches.reconnected.notified() => continue,
            };
            is_new = pulled.is_err();
            match pulled.map(|mut tickets| tickets.pop()) {
                Ok(Some(ticket)) => {
                    self.put_back(&ticket.receipt, Duration::ZERO).await;
                    self.watches.lanes.lock().insert(lane.clone(), Watch::Reported);
                    return self.signals.wake(lane, 0);
                }
                Ok(None) => {
                    let first = self.api.next(Stream::Tickets, &self.names.ticket(&lane), 0).await;
                    let mut lanes = self.watches.lanes.lock();
                    if matches!(first, Ok(None))
                        && lanes.get(&lane) == Some(&Watch::Pulling { has_news: false })
                    {
                        lanes.remove(&lane);
                        return;
                    }
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
            }
        }
    }
}

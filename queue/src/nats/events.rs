//! What gateways tell one another, and themselves. Each only hastens what would happen without it.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use super::Nats;
use super::stored::Stored;
use crate::record::until;
use crate::{CallId, Lane, State};

/// Between two reports that the backlog has changed.
const CHANGES_APART: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// With its lane's key.
    Ticket(String),
    Cancelled(CallId),
    Changed,
    Full,
}

impl Nats {
    /// Passes on what follows from a new version of a record.
    pub async fn announce(&self, old: &Stored, new: &Stored) {
        if new.record.state == State::Cancelled {
            self.signals.cancel(new.record.id);
            self.tell(Event::Cancelled(new.record.id)).await;
        }
        if let Some(lane) = new.record.lane().filter(|_| new.ticket.is_some() && new.ticket != old.ticket) {
            self.tell(Event::Ticket(lane.key())).await;
        }
        if let Some(receipt) = &new.receipt {
            self.put_back(receipt, until(new.record.due_at, self.now())).await;
        }
    }

    pub fn announce_change(&self) {
        self.signals.changed();
        self.changed.notify_one();
    }

    pub async fn tell(&self, event: Event) {
        if let Ok(payload) = serde_json::to_vec(&event) {
            _ = self.api.client.publish(self.names.events(), payload.into()).await;
        }
    }

    pub async fn report_changes(&self) {
        loop {
            self.changed.notified().await;
            self.tell(Event::Changed).await;
            tokio::time::sleep(CHANGES_APART).await;
        }
    }

    pub async fn listen(self: &Arc<Self>, mut events: Subscriber) {
        while let Some(message) = events.next().await {
            match serde_json::from_slice(&message.payload) {
                Ok(Event::Ticket(key)) => self.notice(Lane::from_key(&key)),
                Ok(Event::Cancelled(id)) => self.signals.cancel(id),
                Ok(Event::Changed) => self.signals.changed(),
                Ok(Event::Full) => self.room.reserve_is_gone(),
                // A newer gateway's.
                Err(_) => {}
            }
        }
    }
}

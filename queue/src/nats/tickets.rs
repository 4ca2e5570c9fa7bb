//! Tickets: the server hands each to one gateway at a time, and again when it is due. Its record decides
//! what then happens, so a ticket that comes too early, twice or after its call's end does no harm.

use std::time::Duration;

use async_nats::StatusCode;
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::Nats;
use super::api::{NO_CONSUMER, unavailable};
use super::chunks::owner;
use super::names::Stream;
use super::stored::Stored;
use super::streams::nanoseconds;
use crate::record::Millis;
use crate::{CallId, Error, Lane};

/// How long a ticket is out of reach if its gateway dies before it has claimed the call.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// The consumer of a lane that nobody pulls from goes away. Its tickets stay.
const CONSUMER_LIFE: Duration = Duration::from_secs(600);
/// The server ends each pull itself. This is for when it has gone.
const PULL_GRACE: Duration = Duration::from_secs(2);
/// The server adds it to the time, in 63 bits of nanoseconds.
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);

pub struct Ticket {
    pub id: CallId,
    /// The version of the record that it was issued on. The next one refers to it, or none ever will.
    pub issued_on: u64,
    pub issued_at: Millis,
    pub sequence: u64,
    pub receipt: String,
}

impl Ticket {
    pub(crate) fn decode(payload: &[u8], receipt: &str) -> Option<Self> {
        let number = |at: usize| payload.get(at..)?.first_chunk::<8>().copied();
        // `$JS.ACK.stream.consumer.deliveries.sequence…`; the longer form has two more tokens in front.
        let tokens: Vec<_> = receipt.split('.').collect();
        Some(Self {
            id: owner(payload)?,
            issued_on: u64::from_be_bytes(number(16)?),
            issued_at: Millis::from_be_bytes(number(24)?),
            sequence: tokens.get(if tokens.len() > 9 { 7 } else { 5 })?.parse().ok()?,
            receipt: receipt.to_owned(),
        })
    }
}

impl Nats {
    /// A ticket or a mark, for the version that follows `old`.
    pub async fn issue(&self, subject: String, old: &Stored) -> Result<u64, Error> {
        let payload = [&old.record.id.0[..], &old.revision.to_be_bytes(), &self.now().to_be_bytes()].concat();
        Ok(self.api.store(subject, payload.into(), None).await?)
    }

    /// Returns what has arrived within `wait`, or with no `wait` what is there.
    pub async fn pull(&self, lane: &Lane, most: usize, wait: Option<Duration>) -> Result<Vec<Ticket>, Error> {
        if let Some(tickets) = self.pull_if_consumer(lane, most, wait).await? {
            return Ok(tickets);
        }
        self.make_consumer(lane).await?;
        self.pull_if_consumer(lane, most, wait).await?.ok_or_else(|| unavailable("has a consumer offline"))
    }

    /// Has the ticket handed out again after `delay`. If this is lost, that happens too early.
    pub async fn put_back(&self, receipt: &str, delay: Duration) {
        if delay.is_zero() {
            return self.reply(receipt, "-NAK".into()).await;
        }
        let request = format!("-NAK {}", json!({"delay": nanoseconds(delay.min(LONGEST_DELAY))}));
        self.reply(receipt, request.into()).await;
    }

    pub async fn discard(&self, receipt: &str) {
        self.reply(receipt, "+ACK".into()).await;
    }

    /// If this fails, the ticket is discarded when it is next handed out.
    pub async fn withdraw(&self, lane: &Lane, sequence: u64, receipt: Option<&str>) {
        if let Some(receipt) = receipt {
            return self.discard(receipt).await;
        }
        // A consumer would go on trying to deliver a deleted message, so one that it knows is acknowledged.
        match self.handed_out_until(lane).await {
            Ok(last) if last < sequence => self.api.remove(Stream::Tickets, sequence).await,
            Ok(_) => self.discard(&format!("$JS.ACK.{}.1.{sequence}.1.0.0", self.consumer_path(lane))).await,
            Err(_) => {}
        }
    }

    /// The sequence number of the newest ticket that any gateway has seen.
    pub async fn handed_out_until(&self, lane: &Lane) -> Result<u64, Error> {
        match self.api.call::<Value>(format!("CONSUMER.INFO.{}", self.consumer_path(lane)), Value::Null).await
        {
            Ok(info) => Ok(info["delivered"]["stream_seq"].as_u64().unwrap_or(0)),
            Err(fault) if fault.is(NO_CONSUMER) => Ok(0),
            Err(fault) => Err(fault.into()),
        }
    }

    pub async fn make_consumer(&self, lane: &Lane) -> Result<(), Error> {
        let config = json!({
            "durable_name": self.names.consumer(lane),
            "filter_subject": self.names.ticket(lane),
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": nanoseconds(ACK_WAIT),
            // Calls that wait for a retry count as pending, and must not keep others back.
            "max_ack_pending": -1,
            "inactive_threshold": nanoseconds(CONSUMER_LIFE),
        });
        let request = json!({"stream_name": self.names.stream(Stream::Tickets), "config": config});
        self.api
            .call::<Value>(format!("CONSUMER.DURABLE.CREATE.{}", self.consumer_path(lane)), request)
            .await?;
        Ok(())
    }

    async fn pull_if_consumer(
        &self,
        lane: &Lane,
        most: usize,
        wait: Option<Duration>,
    ) -> Result<Option<Vec<Ticket>>, Error> {
        self.api.check_connected()?;
        let request = match wait {
            Some(wait) => json!({"batch": most, "expires": nanoseconds(wait)}),
            None => json!({"batch": most, "no_wait": true}),
        };
        let (client, subject) =
            (&self.api.client, format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.consumer_path(lane)));
        let (inbox, gone) = (client.new_inbox(), || unavailable("cannot be reached"));
        let mut arriving = client.subscribe(inbox.clone()).await.map_err(|_| gone())?;
        client.publish_with_reply(subject, inbox, request.to_string().into()).await.map_err(|_| gone())?;
        let mut tickets = Vec::new();
        while tickets.len() < most {
            let message =
                match tokio::time::timeout(wait.unwrap_or_default() + PULL_GRACE, arriving.next()).await {
                    Ok(Some(message)) => message,
                    _ if !tickets.is_empty() => break,
                    // Some servers say nothing of a consumer that they don't have.
                    _ => return Ok(None),
                };
            match (message.status, &message.reply) {
                (None, Some(receipt)) => match Ticket::decode(&message.payload, receipt) {
                    Some(ticket) => tickets.push(ticket),
                    None => self.discard(receipt).await,
                },
                (Some(StatusCode::NO_RESPONDERS), _) => return Ok(None),
                (Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT), _) => break,
                _ if !tickets.is_empty() => break,
                _ => {
                    return Err(unavailable(format_args!(
                        "says: {}",
                        message.description.unwrap_or_default()
                    )));
                }
            }
        }
        Ok(Some(tickets))
    }

    /// Waits until the server has acted on it.
    async fn reply(&self, receipt: &str, what: Bytes) {
        if self.api.check_connected().is_ok() {
            _ = self.api.client.request(receipt.to_owned(), what).await;
        }
    }

    fn consumer_path(&self, lane: &Lane) -> String {
        format!("{}.{}", self.names.stream(Stream::Tickets), self.names.consumer(lane))
    }
}

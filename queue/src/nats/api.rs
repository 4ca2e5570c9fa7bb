//! The few requests of JetStream's API that the queue makes, in forms that every server from 2.9 on knows.
//!
//! They go over the client's plain requests, since the queue's decisions hang on the server's error codes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::{Client, HeaderMap, Request, RequestErrorKind};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::names::{Names, Stream};
use crate::Error;
use crate::record::{Millis, until};

pub const NO_CONSUMER: u32 = 10014;
pub const NO_MESSAGE: u32 = 10037;
pub const NO_STREAM: u32 = 10059;
pub const WRONG_LAST_SEQUENCE: u32 = 10071;
/// The account's limit, the server's, and the server's when a stream is made.
const NO_ROOM: [u32; 3] = [10002, 10023, 10047];

#[derive(Debug)]
pub enum Fault {
    /// The server has answered, so nothing was done.
    Refused {
        code: u32,
        description: String,
    },
    Silent(Error),
}

impl Fault {
    pub fn is(&self, wanted: u32) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused { code, .. } if NO_ROOM.contains(&code) => storage_full(),
            Fault::Refused { code, description } => unavailable(format_args!("says: {description} ({code})")),
            Fault::Silent(error) => error,
        }
    }
}

pub fn storage_full() -> Error {
    Error::Full(
        "the storage of the queue's NATS server is full: \
         raise its max_file_store, delete dead letters, or wait for calls to finish"
            .into(),
    )
}

pub fn unavailable(what: impl Display) -> Error {
    Error::Unavailable(format!("the queue's NATS server {what}: check that server, and the way to it"))
}

pub struct Kept {
    pub sequence: u64,
    pub time: Timestamp,
    pub payload: Vec<u8>,
}

impl Kept {
    pub fn age(&self, now: Millis) -> Duration {
        until(now, self.time.as_millisecond())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Contents {
    pub messages: u64,
    pub bytes: u64,
    pub last_seq: u64,
    /// The number of messages on each.
    pub subjects: BTreeMap<String, u64>,
}

pub struct Api {
    pub client: Client,
    pub names: Names,
}

impl Api {
    pub async fn call<T: DeserializeOwned>(&self, what: impl Display, request: Value) -> Result<T, Fault> {
        let payload = if request.is_null() { Bytes::new() } else { request.to_string().into() };
        self.ask(format!("$JS.API.{what}"), Request::new().payload(payload)).await
    }

    /// With `after`, only if that is the sequence number of the subject's last message; 0 is for none.
    pub async fn store(&self, subject: String, payload: Bytes, after: Option<u64>) -> Result<u64, Fault> {
        #[derive(Deserialize)]
        struct Stored {
            seq: u64,
        }
        let mut request = Request::new().payload(payload);
        if let Some(sequence) = after {
            let mut headers = HeaderMap::new();
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string());
            request = request.headers(headers);
        }
        Ok(self.ask::<Stored>(subject, request).await?.seq)
    }

    pub async fn at(&self, stream: Stream, sequence: u64) -> Result<Option<Kept>, Error> {
        self.read(stream, json!({"seq": sequence})).await
    }

    pub async fn last(&self, stream: Stream, subject: &str) -> Result<Option<Kept>, Error> {
        self.read(stream, json!({"last_by_subj": subject})).await
    }

    pub async fn next(&self, stream: Stream, filter: &str, after: u64) -> Result<Option<Kept>, Error> {
        self.read(stream, json!({"seq": after.saturating_add(1), "next_by_subj": filter})).await
    }

    /// What stays behind is swept up later.
    pub async fn remove(&self, stream: Stream, sequence: u64) {
        let what = format!("STREAM.MSG.DELETE.{}", self.names.stream(stream));
        _ = self.call::<Value>(what, json!({"seq": sequence, "no_erase": true})).await;
    }

    pub async fn contents(&self, stream: Stream, filter: &str) -> Result<Contents, Error> {
        #[derive(Deserialize)]
        struct Info {
            state: Contents,
        }
        let what = format!("STREAM.INFO.{}", self.names.stream(stream));
        Ok(self.call::<Info>(what, json!({"subjects_filter": filter})).await?.state)
    }

    pub async fn last_sequence(&self, stream: Stream) -> Result<u64, Error> {
        Ok(self.contents(stream, "").await?.last_seq)
    }

    /// The client would keep a request until it is connected again, long after its asker was told no.
    pub fn check_connected(&self) -> Result<(), Error> {
        match self.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(unavailable("cannot be reached")),
        }
    }

    async fn read(&self, stream: Stream, which: Value) -> Result<Option<Kept>, Error> {
        #[derive(Deserialize)]
        struct Found {
            message: Raw,
        }
        #[derive(Deserialize)]
        struct Raw {
            seq: u64,
            time: Timestamp,
            #[serde(default)]
            data: String,
        }
        match self.call(format!("STREAM.MSG.GET.{}", self.names.stream(stream)), which).await {
            Ok(Found { message: Raw { seq, time, data } }) => {
                let payload = BASE64_STANDARD.decode(data).map_err(garbled)?;
                Ok(Some(Kept { sequence: seq, time, payload }))
            }
            Err(fault) if fault.is(NO_MESSAGE) => Ok(None),
            Err(fault) => Err(fault.into()),
        }
    }

    async fn ask<T: DeserializeOwned>(&self, subject: String, request: Request) -> Result<T, Fault> {
        #[derive(Deserialize)]
        struct Envelope {
            error: Option<Refusal>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Refusal {
            err_code: u32,
            description: String,
        }
        self.check_connected().map_err(Fault::Silent)?;
        let answer = self.client.send_request(subject, request).await.map_err(|error| {
            Fault::Silent(match error.kind() {
                RequestErrorKind::TimedOut => unavailable("does not answer"),
                RequestErrorKind::NoResponders => unavailable("has JetStream or the queue's streams offline"),
                _ => unavailable(format_args!("cannot be asked ({error})")),
            })
        })?;
        let unreadable = |error| Fault::Silent(garbled(error));
        match serde_json::from_slice::<Envelope>(&answer.payload).map_err(unreadable)?.error {
            Some(Refusal { err_code, description }) => Err(Fault::Refused { code: err_code, description }),
            None => serde_json::from_slice(&answer.payload).map_err(unreadable),
        }
    }
}

fn garbled(error: impl Display) -> Error {
    unavailable(format_args!("gives an answer that cannot be read ({error})"))
}

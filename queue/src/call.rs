//! What goes into a queue, and what it tells of its calls.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use jiff::Timestamp;
pub use qfaas_api::asynchronous::{CallState as State, CallbackState};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Message;

/// Written as a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CallId(pub [u8; 16]);

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.0).fmt(f)
    }
}

impl FromStr for CallId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text).map(|uuid| Self(uuid.into_bytes()))
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CallId {
    type Error = uuid::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(Clone, Debug)]
pub struct NewCall {
    pub id: CallId,
    pub function: String,
    pub queue: String,
    pub request: Message,
    /// Kept with the call's status, and never read here.
    pub note: String,
}

#[derive(Clone, Debug)]
pub struct NewCallback {
    /// Callbacks to one receiver share a lane.
    pub receiver: String,
    pub answer: Message,
}

/// Work waits in lanes, and no lane waits for another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lane {
    Calls { function: String, queue: String },
    Callbacks { receiver: String },
}

impl Lane {
    /// As it is stored. No name holds a control character.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Calls { function, queue } => format!("{function}\n{queue}"),
            Self::Callbacks { receiver } => receiver.clone(),
        }
    }

    pub(crate) fn from_key(key: &str) -> Self {
        match key.split_once('\n') {
            Some((function, queue)) => Self::Calls { function: function.into(), queue: queue.into() },
            None => Self::Callbacks { receiver: key.into() },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Dead,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub id: CallId,
    pub function: String,
    pub queue: String,
    pub state: State,
    /// With the one that is running.
    pub attempts: u32,
    pub accepted_at: Timestamp,
    pub next_attempt_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub body_bytes: u64,
    pub callback: Option<CallbackState>,
    pub note: String,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub function: Option<String>,
    pub state: Option<State>,
}

/// It may be short, or empty, and still have a `next`: the work for one page is bounded.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub calls: Vec<Call>,
    pub next: Option<Cursor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Which of the back end's sequences it is in.
    pub(crate) source: u8,
    pub(crate) after: u64,
    /// 0 is no end.
    pub(crate) until: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.source, self.after, self.until)
    }
}

impl FromStr for Cursor {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text.splitn(3, '-');
        let mut next = || numbers.next().unwrap_or_default();
        Ok(Self { source: next().parse()?, after: next().parse()?, until: next().parse()? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub function: String,
    pub queue: String,
    /// Queued, or waiting for a retry.
    pub pending: u64,
    pub running: u64,
    pub dead: u64,
    /// Since when the first in line has been due.
    pub oldest: Option<Timestamp>,
}

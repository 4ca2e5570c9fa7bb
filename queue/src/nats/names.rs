//! The names of streams, subjects and consumers. Users' text enters them only in an escaped form.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{CallId, Lane, State};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// The records of calls that have work left, and of dead letters.
    Calls,
    /// The records of all others, for a time.
    Ended,
    /// One ticket in its lane for each call that has work left, and a mark for each running or dead one.
    Tickets,
    /// Requests and answers.
    Chunks,
}

impl Stream {
    pub const ALL: [Self; 4] = [Self::Calls, Self::Ended, Self::Tickets, Self::Chunks];

    fn word(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Ended => "ended",
            Self::Tickets => "tickets",
            Self::Chunks => "chunks",
        }
    }
}

/// What a subject in the stream of tickets stands for.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    Ticket(Lane),
    Mark { state: State, function: String, queue: String },
}

#[derive(Clone)]
pub struct Names {
    pub prefix: String,
}

impl Names {
    pub fn stream(&self, stream: Stream) -> String {
        format!("{}_{}", self.prefix, stream.word())
    }

    pub fn subject(&self, stream: Stream, rest: impl Display) -> String {
        format!("{}.{}.{rest}", self.prefix, stream.word())
    }

    pub fn events(&self) -> String {
        format!("{}.events", self.prefix)
    }

    /// For a message that is stored only to be dated.
    pub fn clock(&self) -> String {
        self.subject(Stream::Tickets, "clock")
    }

    pub fn record(&self, stream: Stream, id: CallId) -> String {
        self.subject(stream, id)
    }

    pub fn ticket(&self, lane: &Lane) -> String {
        let rest = match lane {
            Lane::Calls { function, queue } => format!("call.{}.{}", escape(function), escape(queue)),
            Lane::Callbacks { receiver } => format!("callback.{}", escape(receiver)),
        };
        self.subject(Stream::Tickets, rest)
    }

    pub fn mark(&self, state: State, function: &str, queue: &str) -> String {
        self.subject(
            Stream::Tickets,
            format_args!("{}.{}.{}", state.as_str(), escape(function), escape(queue)),
        )
    }

    /// A filter.
    pub fn marks(&self, state: State, function: Option<&str>) -> String {
        let function = function.map_or("*".to_owned(), escape);
        self.subject(Stream::Tickets, format_args!("{}.{function}.*", state.as_str()))
    }

    pub fn entry(&self, subject: &str) -> Option<Entry> {
        let tokens: Vec<_> = subject.split('.').skip(2).collect();
        let (kind, function, queue) = match tokens[..] {
            ["callback", receiver] => {
                return Some(Entry::Ticket(Lane::Callbacks { receiver: unescape(receiver) }));
            }
            [kind, function, queue] => (kind, unescape(function), unescape(queue)),
            _ => return None,
        };
        match kind {
            "call" => Some(Entry::Ticket(Lane::Calls { function, queue })),
            "running" => Some(Entry::Mark { state: State::Running, function, queue }),
            "dead" => Some(Entry::Mark { state: State::Dead, function, queue }),
            _ => None,
        }
    }

    /// A consumer's name becomes that of a folder, so it can't hold the lane's.
    pub fn consumer(&self, lane: &Lane) -> String {
        hex::encode(&boring::sha::sha256(lane.key().as_bytes())[..16])
    }
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn unescape(token: &str) -> String {
    percent_decode_str(token).decode_utf8_lossy().into_owned()
}

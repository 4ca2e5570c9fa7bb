//! All that is stored of a call but its messages, and every change that it can undergo. No I/O.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::message::{Part, Size};
use crate::{Call, CallId, CallbackState, Error, Filter, Lane, NewCall, Outcome, State};

/// Since the Unix epoch.
pub(crate) type Millis = i64;

/// What a record is counted as, so that a limit on bytes bounds empty calls too.
pub(crate) const RECORD_BYTES: u64 = 512;

pub(crate) fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub(crate) fn until(time: Millis, now: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now).max(0).unsigned_abs())
}

pub(crate) fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX)
}

/// Stored as JSON, under the version of the database's schema or of the streams.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub id: CallId,
    pub function: String,
    pub queue: String,
    pub state: State,
    pub attempts: u32,
    pub accepted_at: Millis,
    /// When it can next be claimed. While it is leased, that is the lease's end.
    pub due_at: Millis,
    pub leased: bool,
    /// Counts the claims, so that only the latest holder is heard.
    pub fence: u64,
    pub request: Size,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<Callback>,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Callback {
    pub receiver: String,
    pub state: CallbackState,
    pub attempts: u32,
    pub answer: Size,
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    ByHolder { fence: u64, step: Step, note: Option<String> },
    Cancel,
    Replay,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Renew(Duration),
    Retry { delay: Duration, counted: bool },
    Finish(Outcome, Option<crate::NewCallback>),
    EndCallback { delivered: bool },
}

impl Change {
    /// What must be stored along with the change.
    pub fn answer(&self) -> Option<&crate::Message> {
        match self {
            Self::ByHolder { step: Step::Finish(_, Some(callback)), .. } => Some(&callback.answer),
            _ => None,
        }
    }
}

impl Record {
    pub fn new(call: &NewCall, now: Millis) -> Self {
        Self {
            id: call.id,
            function: call.function.clone(),
            queue: call.queue.clone(),
            state: State::Queued,
            attempts: 0,
            accepted_at: now,
            due_at: now,
            leased: false,
            fence: 0,
            request: call.request.size(),
            finished_at: None,
            callback: None,
            note: call.note.clone(),
        }
    }

    /// `None` once nothing is left to do.
    pub fn lane(&self) -> Option<Lane> {
        if !self.state.is_finished() {
            return Some(Lane::Calls { function: self.function.clone(), queue: self.queue.clone() });
        }
        self.pending_callback().map(|callback| Lane::Callbacks { receiver: callback.receiver.clone() })
    }

    /// `None` if that part is not kept any more.
    pub fn size(&self, part: Part) -> Option<Size> {
        match part {
            Part::Request => {
                (!matches!(self.state, State::Succeeded | State::Cancelled)).then_some(self.request)
            }
            Part::Answer => self.pending_callback().map(|callback| callback.answer),
        }
    }

    /// What counts against the limits.
    pub fn bytes(&self) -> u64 {
        let sizes = [Part::Request, Part::Answer].into_iter().filter_map(|part| self.size(part));
        sizes.map(|size| size.total() + RECORD_BYTES).sum()
    }

    /// Of the call, or of its callback once that is what is left.
    pub fn attempt(&self) -> u32 {
        self.callback.as_ref().map_or(self.attempts, |callback| callback.attempts)
    }

    pub fn matches(&self, filter: &Filter) -> bool {
        filter.function.as_ref().is_none_or(|function| *function == self.function)
            && filter.state.is_none_or(|state| state == self.state)
    }

    pub fn claim(&mut self, term: Duration, now: Millis) {
        *self.attempts_mut() = self.attempt().saturating_add(1);
        (self.leased, self.fence, self.due_at) = (true, self.fence + 1, now.saturating_add(millis(term)));
        if !self.state.is_finished() {
            self.state = State::Running;
        }
    }

    /// Its holder is known to be gone. It goes to the front of its lane.
    pub fn abandon(&mut self, now: Millis) {
        self.wait_until(self.accepted_at.min(now));
    }

    pub fn check_deletion(&self) -> Result<(), Error> {
        if self.state.is_finished() { Ok(()) } else { Err(Error::WrongState(self.state)) }
    }

    /// On an error, nothing has changed.
    pub fn apply(&mut self, change: &Change, now: Millis) -> Result<(), Error> {
        match (change, self.state) {
            (Change::Cancel, State::Cancelled) => {}
            (Change::Cancel, state) if !state.is_finished() => self.finish(State::Cancelled, now),
            (Change::Replay, State::Dead) => {
                (self.state, self.attempts, self.finished_at, self.callback) = (State::Queued, 0, None, None);
                self.wait_until(now);
            }
            (Change::Cancel | Change::Replay, state) => return Err(Error::WrongState(state)),
            (Change::ByHolder { .. }, State::Cancelled) => return Err(Error::Cancelled),
            // A lease that has run out is still good while nobody else has claimed the call.
            (Change::ByHolder { fence, step, note }, _) if self.leased && *fence == self.fence => {
                self.take(step, now)?;
                if let Some(note) = note {
                    self.note.clone_from(note);
                }
            }
            (Change::ByHolder { .. }, _) => return Err(Error::Lost),
        }
        Ok(())
    }

    fn take(&mut self, step: &Step, now: Millis) -> Result<(), Error> {
        match (step, &mut self.callback) {
            (Step::Renew(term), _) => self.due_at = now.saturating_add(millis(*term)),
            (Step::Retry { delay, counted }, _) => {
                *self.attempts_mut() = self.attempt().saturating_sub(u32::from(!counted));
                self.wait_until(now.saturating_add(millis(*delay)));
            }
            (Step::Finish(outcome, callback), None) => {
                self.finish(if *outcome == Outcome::Dead { State::Dead } else { State::Succeeded }, now);
                self.callback = callback.as_ref().map(|callback| Callback {
                    receiver: callback.receiver.clone(),
                    state: CallbackState::Pending,
                    attempts: 0,
                    answer: callback.answer.size(),
                });
            }
            (Step::EndCallback { delivered }, Some(callback)) => {
                callback.state = if *delivered { CallbackState::Delivered } else { CallbackState::Failed };
                (self.leased, self.due_at) = (false, now);
            }
            (Step::Finish(..) | Step::EndCallback { .. }, _) => return Err(Error::WrongState(self.state)),
        }
        Ok(())
    }

    fn wait_until(&mut self, time: Millis) {
        (self.leased, self.due_at) = (false, time);
        if !self.state.is_finished() {
            self.state = if self.attempts == 0 { State::Queued } else { State::Retrying };
        }
    }

    fn finish(&mut self, state: State, now: Millis) {
        (self.state, self.leased, self.due_at, self.finished_at) = (state, false, now, Some(now));
    }

    fn attempts_mut(&mut self) -> &mut u32 {
        self.callback.as_mut().map_or(&mut self.attempts, |callback| &mut callback.attempts)
    }

    fn pending_callback(&self) -> Option<&Callback> {
        self.callback.as_ref().filter(|callback| callback.state == CallbackState::Pending)
    }
}

impl From<Record> for Call {
    fn from(record: Record) -> Self {
        Self {
            id: record.id,
            state: record.state,
            attempts: record.attempts,
            accepted_at: timestamp(record.accepted_at),
            next_attempt_at: (record.state == State::Retrying).then(|| timestamp(record.due_at)),
            finished_at: record.finished_at.map(timestamp),
            body_bytes: record.request.body,
            callback: record.callback.map(|callback| callback.state),
            function: record.function,
            queue: record.queue,
            note: record.note,
        }
    }
}

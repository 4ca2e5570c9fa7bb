//! Calls of every shape, and the function that answers them and keeps the record.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use qfaas_api::credentials::Identity;
use qfaas_transport::{Body, BoxError, CallError, Link, Rejected, Service};
use tokio::time::{sleep, timeout};

use crate::bodies::noise;
use crate::rig::request;

#[derive(Clone, Copy, Debug, Default)]
pub struct Content {
    pub length: usize,
    /// With no length announced, in so many pieces. Zero sends it whole.
    pub pieces: usize,
    /// Before each piece, and each read of one.
    pub pause: Duration,
    pub breaks_off: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub is_safe: bool,
    pub upload: Content,
    pub answer: Content,
    pub work: Duration,
    pub is_rejected: bool,
    /// The function answers without reading.
    pub is_hasty: bool,
    pub caller_leaves: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Answered,
    Cut(String),
    Failed(CallError),
    Left,
}

/// Each order of magnitude is as likely as the next.
pub fn up_to(random: &mut Rng, most: u64) -> u64 {
    (most as f64 + 1.0).powf(random.f64()) as u64 - 1
}

pub fn span(random: &mut Rng, most_millis: u64) -> Duration {
    Duration::from_micros(up_to(random, most_millis * 1000))
}

impl Content {
    fn any(random: &mut Rng, most_bytes: u64) -> Self {
        let pieces = if random.bool() { 0 } else { random.usize(1..6) };
        let length = up_to(random, most_bytes) as usize;
        Self { length, pieces, pause: span(random, 500), breaks_off: pieces > 0 && random.u8(..12) == 0 }
    }

    /// Calls differ in every byte, so that none can pass for another.
    fn bytes(self, call: usize) -> Bytes {
        noise(self.length + call).slice(call..)
    }

    fn body(self, call: usize) -> Body {
        let bytes = self.bytes(call);
        if self.pieces == 0 {
            return bytes.into();
        }
        let edge = move |piece| self.length * piece / self.pieces;
        let pieces =
            (0..self.pieces).map(move |piece| Ok(Frame::data(bytes.slice(edge(piece)..edge(piece + 1)))));
        let frames = pieces.chain(self.breaks_off.then(|| Err(BoxError::from("it breaks off"))));
        Body::boxed(StreamBody::new(stream::iter(frames).then(move |frame| async move {
            sleep(self.pause).await;
            frame
        })))
    }

    /// `Ok(false)` if what arrived is not what was sent.
    async fn read(self, call: usize, mut body: Body) -> Result<bool, String> {
        let mut rest = self.bytes(call);
        if !self.pause.is_zero() {
            sleep(self.pause).await;
        }
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|error| error.to_string())?.into_data().unwrap();
            if rest.split_to(chunk.len().min(rest.len())) != chunk {
                return Ok(false);
            }
        }
        Ok(rest.is_empty() && !self.breaks_off)
    }
}

impl Plan {
    pub fn any(random: &mut Rng, most_bytes: u64) -> Self {
        Self {
            is_safe: random.u8(..4) == 0,
            upload: Content::any(random, most_bytes),
            answer: Content::any(random, most_bytes),
            work: span(random, 20_000),
            is_rejected: random.u8(..12) == 0,
            is_hasty: random.u8(..8) == 0,
            caller_leaves: (random.u8(..8) == 0).then(|| span(random, 2000)),
        }
    }

    pub fn echo(length: usize) -> Self {
        let content = Content { length, ..Content::default() };
        Self { upload: content, answer: content, ..Self::default() }
    }

    pub fn should_be_answered(&self) -> bool {
        !(self.is_rejected || self.upload.breaks_off || self.answer.breaks_off)
            && self.caller_leaves.is_none()
    }
}

#[derive(Debug)]
pub struct Entry {
    pub plan: Plan,
    /// The generation of each worker that ran it.
    pub runs: Vec<usize>,
    pub is_garbled: bool,
    pub outcome: Option<(Outcome, Duration)>,
}

#[derive(Default)]
pub struct Ledger {
    pub entries: RefCell<Vec<Entry>>,
    /// Shared with each body and each run that is still held.
    pub held: Rc<()>,
}

impl Ledger {
    /// Returns how it ended, and after how long.
    pub async fn call(&self, link: &Link, plan: Plan) -> (Outcome, Duration) {
        let (id, started) = (self.entries.borrow().len(), Instant::now());
        self.entries.borrow_mut().push(Entry { plan, runs: Vec::new(), is_garbled: false, outcome: None });
        let method = if plan.is_safe { "GET" } else { "POST" };
        let mut call =
            request(method, &format!("/{id}"), plan.upload.body(id).holding(Rc::clone(&self.held)));
        let whole = async move {
            let body = match link.send(&mut call).await {
                Ok(reply) => reply.response.into_body(),
                Err(error) => return Outcome::Failed(error),
            };
            drop(call);
            let read = plan.answer.read(id, body).await;
            self.entries.borrow_mut()[id].is_garbled |= read == Ok(false);
            read.map_or_else(Outcome::Cut, |_| Outcome::Answered)
        };
        let outcome =
            timeout(plan.caller_leaves.unwrap_or(Duration::MAX), whole).await.unwrap_or(Outcome::Left);
        self.entries.borrow_mut()[id].outcome.insert((outcome, started.elapsed())).clone()
    }

    /// What holds whatever the path does.
    pub fn audit(&self) {
        for (id, entry) in self.entries.borrow().iter().enumerate() {
            let runs = match &entry.outcome {
                None => panic!("call {id} has not ended: {entry:?}"),
                Some((Outcome::Answered | Outcome::Cut(_), _)) => 1..=1,
                Some((Outcome::Failed(error), _)) if !error.may_have_run() => 0..=0,
                Some(_) => 0..=1,
            };
            let ran_once_in_each = entry.runs.is_sorted_by(|earlier, later| earlier < later);
            let may_repeat = entry.plan.is_safe && ran_once_in_each && entry.runs.len() > *runs.start();
            assert!(runs.contains(&entry.runs.len()) || may_repeat, "call {id} ran too often: {entry:?}");
            assert!(!entry.is_garbled, "a body of call {id} is not what was sent: {entry:?}");
        }
    }
}

pub struct Function {
    pub ledger: Rc<Ledger>,
    pub generation: usize,
}

impl Service for Function {
    async fn call(
        self: Rc<Self>,
        request: Request<Body>,
        _: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        let (id, entries) = (request.uri().path()[1..].parse::<usize>().unwrap(), &self.ledger.entries);
        let (plan, held) = (entries.borrow()[id].plan, Rc::clone(&self.ledger.held));
        if plan.is_rejected {
            return Err(Rejected);
        }
        entries.borrow_mut()[id].runs.push(self.generation);
        if !plan.is_hasty {
            let read = plan.upload.read(id, request.into_body()).await;
            entries.borrow_mut()[id].is_garbled |= read == Ok(false);
        }
        if !plan.work.is_zero() {
            sleep(plan.work).await;
        }
        Ok(Response::new(plan.answer.body(id).holding(held)))
    }
}

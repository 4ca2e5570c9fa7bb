//! What a call does for the live view. It reads no clock: its times are those that it takes anyway. Most
//! calls of a flood also allocate nothing, and write only to their own thread's table.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, HeaderValue};
use qfaas_transport::{Via, headers};

use super::gathering::{Gathering, Place};
use super::recent::{CallId, Hop, Recent, Trace};
use super::tallies::{Ended, Shard};
use super::{Edge, Kind, Live, Node, is_error};
use crate::admission;
use crate::context::Context;
use crate::directory::Function;

/// Longer than any of qfaas's own, but a stock provider passes on whatever its function says.
const MAX_ERROR_BYTES: usize = 32;

/// One thread's way in to the live view.
pub(crate) struct Recorder {
    live: Arc<Live>,
    shard: Arc<Shard>,
}

/// What the hops of one request share. Only a pipeline has more than one.
#[derive(Default)]
pub(crate) struct Trail {
    /// With the number of the hop that made the request.
    joined: OnceCell<(Arc<Gathering>, Option<u32>)>,
    has_steps: Cell<bool>,
    last_step: Cell<Option<Node>>,
}

impl Trail {
    pub fn expect_steps(&self) {
        self.has_steps.set(true);
    }
}

/// How a hop gets into a waterfall.
enum Filing {
    /// With the hops that it causes, which find it under `key`.
    Gathered { key: u64, place: Place },
    /// By itself, and only if it fails or is slow.
    IfRemarkable(CallId),
}

pub(crate) struct OpenHop {
    recorder: Rc<Recorder>,
    filing: Filing,
    hop: Hop,
    is_waiting: bool,
}

impl Recorder {
    pub fn new(live: Arc<Live>) -> Rc<Self> {
        Rc::new(Self { shard: live.tallies.new_shard(), live })
    }

    pub fn begin(
        self: &Rc<Self>,
        kind: admission::Kind,
        function: &Function,
        request: &HeaderMap,
        context: &Context<'_>,
        now: Instant,
    ) -> OpenHop {
        let (open, depth, to) = (&self.live.open, context.depth(), Node::named(&function.as_caller));
        let call_id = request.get(headers::CALL_ID).map(HeaderValue::as_bytes).unwrap_or_default();
        let caller = match context.caller() {
            Some(name) => Node::named(name),
            None if depth > 0 => Node::UNIDENTIFIED,
            None => Node::OUTSIDE,
        };
        let edge = match (context.trail.last_step.replace(Some(to)), kind) {
            (Some(from), _) => Edge { from, to, kind: Kind::Step },
            (None, admission::Kind::Queued) => Edge { from: caller, to, kind: Kind::Async },
            (None, admission::Kind::Synchronous) => Edge { from: caller, to, kind: Kind::Call },
        };
        let (recorder, home) = (Rc::clone(self), &function.meter.recent);
        let stands_alone = depth == 0 && !context.trail.has_steps.get();
        let by_operator = self.live.operator_calls.redeem(call_id);
        if stands_alone && home.is_flooded(now) && !by_operator {
            let filing = Filing::IfRemarkable(CallId::new(call_id));
            return OpenHop { recorder, filing, hop: Hop::begun(edge, 0, None, now), is_waiting: false };
        }
        let (gathering, parent) = context.trail.joined.get_or_init(|| {
            let is_nested = depth > 0 && edge.kind == Kind::Call;
            match is_nested.then(|| open.parent(open.key(call_id, caller), depth)).flatten() {
                Some(parent) => (parent.gathering, Some(parent.number)),
                None => {
                    (Gathering::new(Trace { by_operator, ..Trace::new(CallId::new(call_id)) }, home), None)
                }
            }
        });
        let place = Place { gathering: Arc::clone(gathering), number: gathering.next_number(), depth };
        let key = open.key(call_id, to);
        open.insert(key, &place);
        let hop = Hop::begun(edge, place.number, *parent, now);
        OpenHop { recorder, filing: Filing::Gathered { key, place }, hop, is_waiting: false }
    }
}

impl OpenHop {
    pub fn begin_wait(&mut self) {
        self.is_waiting = true;
    }

    pub fn waited_until(&mut self, now: Instant) {
        self.is_waiting = false;
        self.hop.wait = now.saturating_duration_since(self.hop.start);
    }

    pub fn met_cold_start(&mut self) {
        self.hop.cold_start = true;
    }

    pub fn travelled(&mut self, via: Via) {
        self.hop.via = Some(via);
    }

    pub fn answered(&mut self, status: u16, answer: &HeaderMap) {
        self.hop.status = status;
        if status >= 400 {
            let code = answer.get(headers::ERROR).filter(|code| code.len() <= MAX_ERROR_BYTES);
            self.hop.error = code.and_then(|code| code.to_str().ok()).map(Into::into);
        }
    }

    /// `home` is that of the function that was called.
    pub fn end(mut self, now: Instant, home: &Recent) {
        if self.is_waiting {
            self.waited_until(now);
        }
        let Self { recorder, filing, mut hop, .. } = self;
        hop.duration = now.saturating_duration_since(hop.start);
        let ended = Ended { at: now, after: hop.duration, failed: is_error(hop.status), via: hop.via };
        recorder.live.tallies.count(&recorder.shard, hop.edge, ended);
        match filing {
            Filing::Gathered { key, place } => {
                recorder.live.open.remove(key, &place);
                place.gathering.add(hop);
            }
            Filing::IfRemarkable(call_id) if ended.failed || home.is_slow(hop.duration) => {
                home.file(Trace { hops: vec![hop], failed: ended.failed, ..Trace::new(call_id) });
            }
            Filing::IfRemarkable(_) => {}
        }
    }
}

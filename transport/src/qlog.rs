//! Switching qlog on and off for the QUIC connections to and from one function's workers.

use std::cell::Cell;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use qfaas_api::credentials::Identity;
use qfaas_api::function::FunctionId;

use crate::quic::Connection;

/// Takes the traces of one function's connections.
pub trait Recorder: Send + Sync {
    /// For one connection, which this process has `dialled` or else accepted. The writer must not block.
    /// It gets JSON-SEQ records, and those of HTTP/3 hold the calls' headers.
    fn open(&self, dialled: bool) -> Box<dyn Write + Send + Sync>;
}

struct Recording {
    function: FunctionId,
    number: u64,
    recorder: Arc<dyn Recorder>,
}

static RECORDINGS: Mutex<Vec<Recording>> = Mutex::new(Vec::new());
/// Counts the changes to them. It is all that a call looks at.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Starts a recording, or with `None` ends it. Each connection follows with its next call.
pub fn record(function: &FunctionId, recorder: Option<Arc<dyn Recorder>>) {
    let mut recordings = RECORDINGS.lock();
    let number = CHANGES.fetch_add(1, Ordering::Relaxed);
    recordings.retain(|recording| recording.function != *function);
    recordings.extend(recorder.map(|recorder| Recording { function: function.clone(), number, recorder }));
}

/// Which recording a connection belongs to. quiche can't end a trace, so the connection ends with it.
pub(crate) struct Tap {
    changes_seen: Cell<u64>,
    recording: Option<u64>,
}

impl Tap {
    pub fn attach(connection: &Connection, peer: &Identity, dialled: bool) -> Self {
        let (changes, found) = look_up(peer);
        if let Some((_, recorder)) = &found {
            connection.trace_to(recorder.open(dialled), peer.to_string());
        }
        Self { changes_seen: Cell::new(changes), recording: found.map(|(number, _)| number) }
    }

    pub fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    pub fn is_current(&self, peer: &Identity) -> bool {
        if self.changes_seen.get() == CHANGES.load(Ordering::Relaxed) {
            return true;
        }
        let (changes, found) = look_up(peer);
        let is_current = found.map(|(number, _)| number) == self.recording;
        if is_current {
            self.changes_seen.set(changes);
        }
        is_current
    }
}

type Found = (u64, Arc<dyn Recorder>);

fn look_up(peer: &Identity) -> (u64, Option<Found>) {
    let recordings = RECORDINGS.lock();
    let is_for_peer = |it: &&Recording| matches!(peer, Identity::Function { id, .. } if *id == it.function);
    let found = recordings.iter().find(is_for_peer).map(|it| (it.number, Arc::clone(&it.recorder)));
    (CHANGES.load(Ordering::Relaxed), found)
}

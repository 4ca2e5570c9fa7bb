//! The live view: who called whom in the last minutes, how that went, and some recent calls hop by hop.
//! It is kept in memory, with no timer: a gateway without calls spends nothing on it.

mod api;
mod gathering;
mod hop;
mod latency;
mod operators;
mod overview;
mod recent;
mod tallies;
mod waterfall;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

pub(crate) use self::api::routes;
use self::gathering::OpenHops;
pub(crate) use self::hop::{OpenHop, Recorder, Trail};
use self::operators::OperatorCalls;
pub(crate) use self::recent::Recent;
use self::tallies::Tallies;
use crate::directory::Function;

/// How far back the view reaches.
const HISTORY: Duration = Duration::from_secs(300);

pub(crate) struct Live {
    since: Timestamp,
    tallies: Tallies,
    open: OpenHops,
    pub operator_calls: OperatorCalls,
}

impl Default for Live {
    fn default() -> Self {
        Self {
            since: Timestamp::now(),
            tallies: Tallies::new(Instant::now()),
            open: OpenHops::default(),
            operator_calls: OperatorCalls::default(),
        }
    }
}

/// One end of a hop. A function is the hash of its name, so that a call copies and counts no reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Node(u64);

impl Node {
    const OUTSIDE: Self = Self(0);
    const UNIDENTIFIED: Self = Self(1);

    fn named(name: impl AsRef<[u8]>) -> Self {
        Self(FxBuildHasher.hash_one(name.as_ref()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Call,
    /// A step of a pipeline, after its first.
    Step,
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Edge {
    from: Node,
    to: Node,
    kind: Kind,
}

fn is_error(status: u16) -> bool {
    status >= 500 || status == 429
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// The names of the functions that are deployed now.
struct Names<'a>(FxHashMap<Node, &'a str>);

impl<'a> Names<'a> {
    fn of(functions: &'a [Arc<Function>]) -> Self {
        let names = functions.iter().filter_map(|function| function.as_caller.to_str().ok());
        Self(names.map(|name| (Node::named(name), name)).collect())
    }

    fn deployed(&self, node: Node) -> Option<&'a str> {
        self.0.get(&node).copied()
    }

    /// `None` is outside.
    fn any(&self, node: Node) -> Option<&'a str> {
        (node != Node::OUTSIDE).then(|| self.deployed(node).unwrap_or("unidentified"))
    }
}

//! `/system/live/calls`: a kept call as JSON, with its hops in the order of a waterfall.

use std::time::Instant;

use jiff::Timestamp;
use qfaas_transport::Via;
use serde::Serialize;

use super::recent::{Filed, Hop};
use super::{Kind, Names, is_error, millis};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CallView<'a> {
    id: String,
    call_id: String,
    time: Timestamp,
    function: Option<&'a str>,
    from: Option<&'a str>,
    kind: Kind,
    status: u16,
    error: Option<&'a str>,
    failed: bool,
    duration_ms: f64,
    hop_count: usize,
    hops_left_out: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    hops: Option<Vec<HopView<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct HopView<'a> {
    /// An index into the call's hops.
    parent: Option<usize>,
    depth: usize,
    function: Option<&'a str>,
    from: Option<&'a str>,
    kind: Kind,
    start_ms: f64,
    wait_ms: f64,
    duration_ms: f64,
    status: u16,
    error: Option<&'a str>,
    transport: Option<&'static str>,
    cold_start: bool,
}

impl<'a> CallView<'a> {
    pub fn new(call: &'a Filed, names: &Names<'a>, with_hops: bool) -> Option<Self> {
        let mut hops: Vec<&Hop> = call.trace.hops.iter().collect();
        hops.sort_unstable_by_key(|hop| hop.number);
        let first = *hops.first()?;
        // A pipeline's caller gets the answer of the step that failed, or of the last.
        let mut steps = hops.iter().copied().filter(|hop| hop.parent.is_none());
        let decisive = steps.clone().find(|hop| is_error(hop.status)).or_else(|| steps.next_back())?;
        let mut tree = Tree { hops: &hops, names, start: call.start, rows: Vec::new() };
        if with_hops {
            tree.add_children(None, None, 0);
        }
        Some(Self {
            id: format!("{:016x}", call.trace.id),
            call_id: call.trace.call_id.text(),
            time: Timestamp::now().checked_sub(call.start.elapsed()).ok()?,
            function: names.any(first.edge.to),
            from: names.any(first.edge.from),
            kind: first.edge.kind,
            status: decisive.status,
            error: decisive.error.as_deref(),
            failed: call.trace.failed,
            duration_ms: millis(call.duration),
            hop_count: hops.len() + call.trace.left_out as usize,
            hops_left_out: call.trace.left_out,
            hops: with_hops.then_some(tree.rows),
        })
    }
}

struct Tree<'a, 'b> {
    hops: &'b [&'a Hop],
    names: &'b Names<'a>,
    start: Instant,
    rows: Vec<HopView<'a>>,
}

impl Tree<'_, '_> {
    /// Of the hop with that `number`, which is in `row`.
    fn add_children(&mut self, number: Option<u32>, row: Option<usize>, depth: usize) {
        for hop in self.hops.iter().copied().filter(|hop| hop.parent == number) {
            self.rows.push(HopView {
                parent: row,
                depth,
                function: self.names.any(hop.edge.to),
                from: self.names.any(hop.edge.from),
                kind: hop.edge.kind,
                start_ms: millis(hop.start - self.start),
                wait_ms: millis(hop.wait),
                duration_ms: millis(hop.duration),
                status: hop.status,
                error: hop.error.as_deref(),
                transport: hop.via.map(Via::as_str),
                cold_start: hop.cold_start,
            });
            self.add_children(Some(hop.number), Some(self.rows.len() - 1), depth + 1);
        }
    }
}

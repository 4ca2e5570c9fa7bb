//! What a comparison found, in the shape of its JSON.

use std::collections::BTreeMap;

use qfaas_api::link::Transport;
use serde::{Deserialize, Serialize};

use super::{Connections, Experiment, Functions};
use crate::line::LineReport;
use crate::machine::Machine;
use crate::statistics::{ErrorKinds, Percentiles};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub rows: Vec<Row>,
    pub machine: Machine,
    pub settings: Settings,
    /// One for each delay that was not measured on loopback.
    pub delay_lines: Vec<LineReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub transport: Transport,
    pub connections: Connections,
    pub chain: usize,
    pub rtt_ms: f64,
    #[serde(flatten)]
    pub latency: Percentiles,
    /// The calls that were answered rightly, which the percentiles describe.
    pub samples: u64,
    pub errors: u64,
    pub error_kinds: ErrorKinds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub command: String,
    pub experiment: Experiment,
    pub functions: Functions,
    pub size_bytes: usize,
    pub concurrency: usize,
    pub samples: usize,
    pub loss_percent: f64,
    pub seed: u64,
    /// The variables that were passed on to the gateways.
    pub environment: BTreeMap<String, String>,
}

impl Comparison {
    pub fn row(
        &self,
        transport: Transport,
        connections: Connections,
        chain: usize,
        rtt_ms: f64,
    ) -> Option<&Row> {
        let wanted = (transport, connections, chain, rtt_ms);
        self.rows.iter().find(|row| (row.transport, row.connections, row.chain, row.rtt_ms) == wanted)
    }

    /// The values that a column takes, in the order of the rows.
    pub fn distinct<T: PartialEq>(&self, column: impl Fn(&Row) -> T) -> Vec<T> {
        distinct(self.rows.iter().map(column))
    }
}

pub fn distinct<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for value in values {
        if !seen.contains(&value) {
            seen.push(value);
        }
    }
    seen
}

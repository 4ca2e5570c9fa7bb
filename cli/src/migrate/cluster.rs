//! Moves the functions of a cluster to QUIC, or back, one after the other.

use std::process::ExitCode;

use anyhow::bail;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_kubernetes::migrate::{Direction, MoveError, Need, carry_out, survey};
use qfaas_kubernetes::{Cluster, ClusterError};
use serde::Serialize;

use super::Common;
use crate::exit::Exit;
use crate::output;
use crate::runtime;
use crate::terminal::complain;

#[derive(clap::Args)]
#[group(id = "cluster", conflicts_with = "from")]
#[command(next_help_heading = "On Kubernetes, by KUBECONFIG")]
pub struct Options {
    /// Only these functions [default: all]
    #[arg(value_name = "NAME[.NAMESPACE]")]
    functions: Vec<String>,
    /// Take the handler out again. This needs no running gateway
    #[arg(long)]
    revert: bool,
    /// Where to look [default: openfaas-fn, and each with the label or annotation openfaas=1]
    #[arg(long, short, value_name = "NAME", value_parser = Namespace::new)]
    namespace: Vec<Namespace>,
}

#[derive(Serialize)]
struct Row {
    function: FunctionId,
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

pub(super) fn run(options: &Options, common: &Common) -> anyhow::Result<ExitCode> {
    runtime::run(async {
        let (direction, done) =
            if options.revert { (Direction::Back, "reverted") } else { (Direction::ToQuic, "migrated") };
        let cluster = Cluster::connect().await.map_err(coded)?;
        let found = survey(&cluster, &options.namespace, direction).await.map_err(coded)?;
        let mut rows = Vec::new();
        for (function, need) in options.choose(found)? {
            let (outcome, cause) = match need {
                Need::Nothing => ("unchanged", None),
                Need::Refused(cause) => ("refused", Some(cause)),
                Need::Move | Need::Rollout if common.dry_run => ("planned", None),
                Need::Move | Need::Rollout => {
                    complain(format_args!("Replacing the pods of {function}"));
                    match carry_out(&cluster, &function, direction, common.timeout).await {
                        Ok(()) => (done, None),
                        Err(MoveError::Failed(cause)) => ("failed", Some(cause)),
                        Err(MoveError::Cluster(error)) => {
                            return Err(
                                coded(error).context(format!("stopped at {function}, and safe to run again"))
                            );
                        }
                    }
                }
            };
            if !common.json {
                let why =
                    cause.as_deref().map(|cause| format!(": {}", output::inert(cause))).unwrap_or_default();
                output::line(format_args!("{outcome:<9}  {function}{why}"))?;
            }
            rows.push(Row { function, outcome, cause });
        }
        if common.json {
            output::json(&rows)?;
        } else if rows.is_empty() {
            complain("There are no functions there: name their namespace with --namespace.");
        }
        Ok(if rows.iter().all(|row| row.cause.is_none()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })?
}

impl Options {
    /// Nothing is changed unless each name means exactly one function.
    fn choose(&self, mut found: Vec<(FunctionId, Need)>) -> anyhow::Result<Vec<(FunctionId, Need)>> {
        let is_called = |id: &FunctionId, name: &str| name == id.name() || name == id.to_string();
        for name in &self.functions {
            match found.iter().filter(|(id, _)| is_called(id, name)).count() {
                0 => bail!("there is no function {name:?}: check the name, or give --namespace"),
                1 => {}
                _ => bail!("several namespaces have a function {name}: write {name}.NAMESPACE"),
            }
        }
        found.retain(|(id, _)| {
            self.functions.is_empty() || self.functions.iter().any(|name| is_called(id, name))
        });
        Ok(found)
    }
}

fn coded(error: ClusterError) -> anyhow::Error {
    match error {
        ClusterError::Unreachable(_) => Exit::Unreachable.because(error),
        ClusterError::Refused { code: 401 | 403, .. } => Exit::Denied.because(error),
        ClusterError::Unconfigured(_) => anyhow::Error::from(error)
            .context("set KUBECONFIG for a cluster, or give --from to copy from faasd"),
        ClusterError::Refused { .. } => error.into(),
    }
}

//! The commands and flags of `qfaas async`.

use super::calls::Id;
use crate::client::{GatewayOptions, Login};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  id=$(qfaas invoke --async render -d 7)\n  qfaas async status --wait $id\n  \
    qfaas async dead\n  qfaas async replay --all --function render"
)]
pub struct Options {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) gateway: GatewayOptions,
    #[command(flatten)]
    pub(super) login: Login,
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what has become of a call. It needs no password
    #[command(after_help = "Examples:\n  qfaas async status $id\n  \
        qfaas async status --wait --json $id")]
    Status {
        /// What `qfaas invoke --async` printed
        id: Id,
        /// Wait until it has finished, and exit with 1 unless it succeeded
        #[arg(long)]
        wait: bool,
    },
    /// Stop calls, even while they run. By id, it needs no password
    #[command(after_help = "Examples:\n  qfaas async cancel $id\n  \
        qfaas async cancel --all --function render")]
    Cancel(Selection),
    /// Count each function's waiting, running and dead calls
    #[command(after_help = "Examples:\n  qfaas async queues\n  \
        qfaas async queues --json")]
    Queues,
    /// List calls
    #[command(after_help = "Examples:\n  qfaas async list --state retrying\n  \
        qfaas async list --call-id order-7 --json")]
    List {
        /// Only those in this state
        #[arg(long, value_parser = ["queued", "running", "retrying", "succeeded", "dead", "cancelled"])]
        state: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// List the dead letters: the calls that have failed for good
    #[command(after_help = "Examples:\n  qfaas async dead\n  \
        qfaas async dead --function render --limit 0")]
    Dead(Listing),
    /// Show a call with its request
    #[command(after_help = "Examples:\n  qfaas async show $id\n  \
        qfaas async show $id --body > request.bin")]
    Show {
        /// What `qfaas invoke --async` printed
        id: Id,
        /// Print only the request's body
        #[arg(long, conflicts_with = "json")]
        body: bool,
    },
    /// Queue dead letters again
    #[command(after_help = "Examples:\n  qfaas async replay $id\n  \
        qfaas async replay --all --function render")]
    Replay(Selection),
    /// Forget dead letters, or other finished calls
    #[command(after_help = "Examples:\n  qfaas async delete $id\n  \
        qfaas async delete --all")]
    Delete(Selection),
}

#[derive(clap::Args)]
pub(super) struct Listing {
    /// Only this function's
    #[arg(long, value_name = "NAME")]
    pub(super) function: Option<String>,
    /// Only those with this X-Call-Id
    #[arg(long, value_name = "TEXT")]
    pub(super) call_id: Option<String>,
    /// The most to list; 0 lists all
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub(super) limit: usize,
}

#[derive(clap::Args)]
pub(super) struct Selection {
    /// The calls, as `qfaas async list` names them
    #[arg(required_unless_present = "all", value_name = "ID")]
    pub(super) ids: Vec<Id>,
    /// Every dead letter, or to cancel, every unfinished call
    #[arg(long, conflicts_with = "ids")]
    pub(super) all: bool,
    /// With --all, only this function's
    #[arg(long, conflicts_with = "ids", value_name = "NAME")]
    pub(super) function: Option<String>,
}

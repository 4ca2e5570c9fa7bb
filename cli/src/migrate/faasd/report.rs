//! What became of each thing that faasd has.

use serde::Serialize;

use crate::output::{self, inert};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub dry_run: bool,
    pub items: Vec<Item>,
}

#[derive(Serialize)]
pub struct Item {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub outcome: Outcome,
    /// Why it failed, and whatever else is left to do.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Namespace,
    Secret,
    Function,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Copied,
    Replaced,
    /// qfaas had it already.
    Present,
    /// qfaas has it, but it does not serve.
    NotReady,
    Failed,
}

impl Outcome {
    pub fn is_good(self) -> bool {
        !matches!(self, Self::NotReady | Self::Failed)
    }
}

impl Report {
    pub fn is_complete(&self) -> bool {
        self.items.iter().all(|item| item.outcome.is_good())
    }

    pub fn print(&self, json: bool) -> anyhow::Result<()> {
        if json {
            return output::json(self);
        }
        for Item { kind, namespace, name, outcome, notes } in &self.items {
            let word = match (outcome, self.dry_run) {
                (Outcome::Copied, false) => "copied",
                (Outcome::Copied, true) => "would copy",
                (Outcome::Replaced, false) => "replaced",
                (Outcome::Replaced, true) => "would replace",
                (Outcome::Present, _) => "already there",
                (Outcome::NotReady, _) => "NOT READY",
                (Outcome::Failed, _) => "NOT COPIED",
            };
            let subject = match kind {
                Kind::Namespace => format!("namespace {name}"),
                Kind::Secret => format!("secret    {namespace}/{name}"),
                Kind::Function => format!("function  {namespace}/{name}"),
            };
            output::line(format_args!("{word:<14} {}", inert(&subject)))?;
            for line in notes.iter().flat_map(|note| note.lines()) {
                output::line(format_args!("{:<17}{}", "", inert(line)))?;
            }
        }
        let left = self.items.iter().filter(|item| !item.outcome.is_good()).count();
        let changed = if self.dry_run { "Nothing was changed" } else { "faasd is unchanged" };
        match left {
            0 => output::line(format_args!("{changed}.")),
            _ => output::line(format_args!("{changed}. {left} of {} need attention.", self.items.len())),
        }
    }
}

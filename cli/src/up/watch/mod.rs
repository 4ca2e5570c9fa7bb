//! `qfaas up --watch`: deploys a function again when its definition or its code is saved.
//!
//! An event only says that it is time to look. What changed follows from comparing contents, so it
//! does not matter how an editor saves, or whether an event was lost.

mod events;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use qfaas_api::definition::Definition;
use qfaas_api::function::FunctionId;
use qfaas_api::openfaas::FunctionStatus;
use qfaas_api::stack::{self, Finding};
use qfaas_provider::LocalProvider;

use self::events::Events;
use self::files::{Contents, Scope};
use super::banner::short_name;
use super::stack_file::ThisMachine;
use crate::terminal::{complain, say};

/// A folder may gain a folder between being read and being watched, but not for ever.
const MAX_LOOKS: usize = 4;

type Functions = BTreeMap<FunctionId, (Definition, Contents)>;

pub struct Watch {
    file: PathBuf,
    data_dir: PathBuf,
    events: Events,
    deployed: Functions,
    /// What the operator was last told about the stack file.
    findings: Vec<Finding>,
}

impl Watch {
    /// Call it before the functions start, so that no save goes unnoticed.
    pub fn new(file: &Path, stack: &stack::Stack, data_dir: &Path) -> anyhow::Result<Self> {
        let data_dir = data_dir.canonicalize()?;
        let deployed = read_code(stack.functions.clone(), &mut Scope::without(&data_dir));
        Ok(Self {
            file: file.into(),
            data_dir,
            events: Events::new()?,
            deployed,
            findings: stack.warnings.clone(),
        })
    }

    /// Never returns.
    pub async fn run(mut self, provider: &LocalProvider) {
        say(format_args!("Watching {} and its functions for changes.", self.file.display()));
        let mut starting = BTreeSet::new();
        loop {
            if let Some(functions) = self.look() {
                starting.extend(self.deploy(functions, provider).await);
            }
            if !starting.is_empty() {
                tokio::select! {
                    Ok(statuses) = provider.settled() => report(&std::mem::take(&mut starting), &statuses),
                    () = self.events.next() => continue,
                }
            }
            self.events.next().await;
        }
    }

    /// Reads everything again, and watches all that was read. `None` if the stack file has errors.
    fn look(&mut self) -> Option<Functions> {
        let mut looks = 0;
        let (functions, findings) = loop {
            let (machine, mut scope) = (ThisMachine::default(), Scope::without(&self.data_dir));
            let outcome = match stack::load(&self.file, &machine) {
                Ok(stack) => (Some(read_code(stack.functions, &mut scope)), stack.warnings),
                Err(findings) => (None, findings),
            };
            machine.consulted.take().iter().for_each(|path| scope.add_path(path));
            looks += 1;
            // What was read before it was watched may have changed since.
            if !self.events.follow(scope) || looks == MAX_LOOKS {
                break outcome;
            }
        };
        if findings != self.findings {
            let was_broken = self.findings.iter().any(|finding| finding.severity == stack::Severity::Error);
            findings.iter().for_each(complain);
            if functions.is_none() {
                complain("Nothing is reloaded until that is corrected. The functions go on as they were.");
            } else if was_broken {
                say(format_args!("{} is correct again.", self.file.display()));
            }
            self.findings = findings;
        }
        functions
    }

    /// Returns the functions that got a new revision.
    async fn deploy(&mut self, functions: Functions, provider: &LocalProvider) -> Vec<FunctionId> {
        let mut before = std::mem::take(&mut self.deployed);
        let mut started = Vec::new();
        for (id, (definition, code)) in functions {
            let (name, earlier) = (short_name(&id), before.remove(&id));
            let changed = earlier.as_ref().map(|(_, old)| code.changed_since(old)).unwrap_or_default();
            let reason = match (&earlier, changed.as_slice()) {
                (None, _) => Some("it is new".to_owned()),
                (Some((old, _)), _) if *old != definition => Some("its definition changed".to_owned()),
                (_, []) => None,
                (_, [file, others @ ..]) => {
                    let file = file.strip_prefix(&definition.folder).unwrap_or(file).display();
                    let more =
                        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
                    Some(format!("{file}{more} changed"))
                }
            };
            if let Some(reason) = reason {
                say(format_args!("Reloading {name}: {reason}"));
                changed.into_iter().for_each(files::forget_compiled);
                if let Err(error) = provider.deploy_from_stack(definition.clone()).await {
                    complain(format_args!("error: {name} is not reloaded: {error}"));
                    self.deployed.extend(earlier.map(|earlier| (id, earlier)));
                    continue;
                }
                started.push(id.clone());
            }
            self.deployed.insert(id, (definition, code));
        }
        for id in before.into_keys() {
            match provider.remove_from_stack(id.clone()).await {
                Ok(()) => say(format_args!("Removed {}", short_name(&id))),
                Err(error) => complain(format_args!("error: {} is not removed: {error}", short_name(&id))),
            }
        }
        started
    }
}

fn read_code(definitions: Vec<Definition>, scope: &mut Scope) -> Functions {
    let with_code = |definition: Definition| {
        let code = Contents::of(&definition, scope);
        (definition.id.clone(), (definition, code))
    };
    definitions.into_iter().map(with_code).collect()
}

fn report(started: &BTreeSet<FunctionId>, statuses: &[FunctionStatus]) {
    for status in statuses {
        let id = FunctionId::new(&status.name, status.spec.namespace.as_deref()).ok();
        let Some(name) = id.filter(|id| started.contains(id)).map(|id| short_name(&id)) else { continue };
        match (&status.problem, status.available_replicas) {
            (None, _) => say(format_args!("Reloaded {name}")),
            (Some(problem), 0) => complain(format_args!("error: {name} does not start: {problem}")),
            (Some(problem), _) => {
                complain(format_args!(
                    "error: {name} does not start, so its last revision goes on serving: {problem}"
                ));
            }
        }
    }
}

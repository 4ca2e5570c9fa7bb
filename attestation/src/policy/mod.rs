//! What an operator accepts for each confidential function.

mod allowance;
mod draft;
mod file;
mod services;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use qfaas_api::function::FunctionId;

pub use allowance::Allowance;
pub(crate) use allowance::Feature;
pub use draft::Draft;
pub(crate) use services::{KeyService, Sources, Trustee};

use crate::report::Firmware;
use crate::{Product, Root, Tcb};

/// The default has no functions, and so refuses all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    functions: BTreeMap<FunctionId, Rules>,
    pub(crate) sources: Sources,
}

/// All that decides one function's fate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub(crate) root: Root,
    pub(crate) machines: Vec<Arc<Machines>>,
    pub(crate) measurements: BTreeSet<[u8; 48]>,
    pub(crate) host_data: BTreeSet<[u8; 32]>,
    pub(crate) id_keys: Option<BTreeSet<[u8; 48]>>,
    pub(crate) author_keys: Option<BTreeSet<[u8; 48]>>,
    pub(crate) trustee: Option<Arc<Trustee>>,
    allowances: BTreeSet<Allowance>,
}

/// Hosts of one model, which share their floors.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Machines {
    pub name: String,
    pub product: Product,
    pub members: Members,
    pub minimum_tcb: Tcb,
    pub minimum_firmware: Option<Firmware>,
    pub mitigations: Option<u64>,
    pub features: BTreeSet<Feature>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Members {
    Chips(BTreeSet<[u8; 64]>),
    /// Whatever signs with this cloud provider's VLEK.
    Provider(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct PolicyError {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl Policy {
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        let text = std::fs::read_to_string(path).map_err(|error| PolicyError {
            path: path.to_owned(),
            line: None,
            cause: format!("the policy cannot be read as UTF-8 text: {error}"),
        })?;
        Self::parse(&text, path)
    }

    /// `path` is for messages, and for finding the files that the policy names.
    pub fn parse(text: &str, path: &Path) -> Result<Self, PolicyError> {
        file::parse(text, path.parent().unwrap_or(path)).map_err(|file::Mistake { offset, cause }| {
            let line_at = |offset| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            let line = offset.map(line_at);
            // Text from a web page brings them, and nobody can see them.
            let code = line.and_then(|line| text.lines().nth(line - 1)?.split('#').next());
            let cause = match code {
                Some(code) if code.contains('\u{a0}') => {
                    "replace the no-break spaces with plain ones".to_owned()
                }
                _ => cause,
            };
            PolicyError { path: path.to_owned(), line, cause }
        })
    }

    pub fn rules(&self, function: &FunctionId) -> Option<&Rules> {
        self.functions.get(function)
    }

    pub fn functions(&self) -> impl Iterator<Item = (&FunctionId, &Rules)> {
        self.functions.iter()
    }

    /// Also looks for certificates and revocation lists in this file or folder.
    pub fn with_endorsements(mut self, path: PathBuf) -> Self {
        self.sources.places.push(path);
        self
    }
}

impl Rules {
    pub fn is_simulated(&self) -> bool {
        self.root == Root::Simulated
    }

    pub fn allows(&self, allowance: Allowance) -> bool {
        self.allowances.contains(&allowance)
    }
}

//! The policy file. Whatever it does not understand is an error, since a key passed over could be a
//! check left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use qfaas_api::function::FunctionId;
use serde::Deserialize;
use toml::Spanned;

use super::services::{EndorsementsTable, TrusteeTable};
use super::values::{self, List, Text, mistake};
use super::{Allowance, Feature, Machines, Members, Policy, Rules, Trustee};
use crate::{Product, Root, Tcb};

pub(super) const VERSION: i64 = 1;

pub(super) struct Mistake {
    pub offset: Option<usize>,
    pub cause: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message().trim();
        let remedy = if message.starts_with("missing field") {
            ". Add it to this table: no check is optional"
        } else if message.starts_with("unknown field") && message.contains("`measurements`") {
            ". Correct it; a name with a namespace needs quotes, as in [functions.\"name.namespace\"]"
        } else if message.starts_with("unknown") {
            ""
        } else {
            ". `qfaas attest draft` prints a policy in the right form"
        };
        Self { offset: error.span().map(|span| span.start), cause: format!("{message}{remedy}") }
    }
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    machines: BTreeMap<Text, MachinesTable>,
    #[serde(default)]
    functions: BTreeMap<Text, FunctionTable>,
    endorsements: Option<EndorsementsTable>,
    trustee: Option<TrusteeTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MachinesTable {
    product: Product,
    chips: Option<List>,
    vlek_provider: Option<Text>,
    minimum_tcb: Spanned<Tcb>,
    minimum_firmware: Option<Text>,
    mitigations: Option<u64>,
    #[serde(default)]
    require: BTreeSet<Feature>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FunctionTable {
    machines: List,
    measurements: List,
    host_data: List,
    id_key_digests: Option<List>,
    author_key_digests: Option<List>,
    #[serde(default)]
    allow: BTreeSet<Allowance>,
    #[serde(default)]
    simulated: bool,
}

pub(super) fn parse(text: &str, base: &Path) -> Result<Policy, Mistake> {
    // First and alone, so that a later format is not reported as a misspelling.
    match toml::from_str::<Versioned>(text)?.version {
        Some(version) if *version.get_ref() == VERSION => {}
        Some(other) => {
            let cause = format!("this qfaas reads version {VERSION}, not {}: upgrade it", other.get_ref());
            return Err(mistake(other.span(), cause));
        }
        None => {
            return Err(mistake(
                0..0,
                format!("the policy has no version: start it with `version = {VERSION}`"),
            ));
        }
    }
    let file: File = toml::from_str(text)?;
    let sources = file.endorsements.map(|table| table.check(base)).transpose()?.unwrap_or_default();
    let trustee = file.trustee.map(|table| table.check(base)).transpose()?.map(Arc::new);
    let machines = file.machines.into_iter().map(|(name, table)| table.check(&name).map(Arc::new));
    let machines = machines.collect::<Result<Vec<_>, _>>()?;
    let mut functions = BTreeMap::new();
    for (name, table) in file.functions {
        let id =
            FunctionId::parse(name.get_ref()).map_err(|error| mistake(name.span(), error.to_string()))?;
        if functions.insert(id.clone(), table.check(&machines, trustee.clone())?).is_some() {
            return Err(mistake(
                name.span(),
                format!("{id} is here twice, with and without its namespace: keep one"),
            ));
        }
    }
    Ok(Policy { functions, sources })
}

impl MachinesTable {
    fn check(self, name: &Text) -> Result<Machines, Mistake> {
        let members = match (&self.chips, self.vlek_provider) {
            (Some(chips), None) => Members::Chips(values::chips(chips, self.product)?),
            (None, Some(provider)) if !provider.get_ref().is_empty() => {
                Members::Provider(provider.into_inner())
            }
            _ => return Err(mistake(name.span(), "give these machines either chips or a vlek_provider")),
        };
        if self.minimum_tcb.get_ref().fmc.is_some() != (self.product == Product::Turin) {
            let cause = "minimum_tcb has fmc for turin, and for no other product: add or remove it";
            return Err(mistake(self.minimum_tcb.span(), cause));
        }
        Ok(Machines {
            name: name.get_ref().clone(),
            product: self.product,
            members,
            minimum_tcb: self.minimum_tcb.into_inner(),
            minimum_firmware: self.minimum_firmware.as_ref().map(values::firmware).transpose()?,
            mitigations: self.mitigations,
            features: self.require,
        })
    }
}

impl FunctionTable {
    fn check(self, defined: &[Arc<Machines>], trustee: Option<Arc<Trustee>>) -> Result<Rules, Mistake> {
        let find = |name: &Text| {
            let found = defined.iter().find(|machines| machines.name == *name.get_ref()).cloned();
            found.ok_or_else(|| {
                mistake(
                    name.span(),
                    format!("there is no [machines.{}]: add it, or correct the name", name.get_ref()),
                )
            })
        };
        let optional = |key, list: Option<List>| list.map(|list| values::digests(key, &list)).transpose();
        Ok(Rules {
            root: if self.simulated { Root::Simulated } else { Root::Amd },
            machines: values::entries("machines", &self.machines)?
                .iter()
                .map(find)
                .collect::<Result<_, _>>()?,
            measurements: values::digests("measurements", &self.measurements)?,
            host_data: values::digests("host_data", &self.host_data)?,
            id_keys: optional("id_key_digests", self.id_key_digests)?,
            author_keys: optional("author_key_digests", self.author_key_digests)?,
            trustee,
            allowances: self.allow,
        })
    }
}

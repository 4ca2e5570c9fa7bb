//! Private functions: the annotation that lists who may call one.

use crate::function::{FunctionId, InvalidName};
use crate::openfaas::FunctionSpec;

pub const ANNOTATION: &str = "com.qfaas.callers";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCallers {
    #[error(
        "annotation {ANNOTATION} is empty: list the functions that may call this one, such as \
         \"checkout,audit.shop\", or remove it to let anyone call"
    )]
    Empty,
    #[error("annotation {ANNOTATION}: {0}")]
    Name(#[from] InvalidName),
    #[error("{ANNOTATION} is a label here, which would leave the function public: make it an annotation")]
    Misplaced,
}

/// The only functions that may call `id`, or `None` if anyone may. A bare name is in `id`'s namespace.
pub fn read(id: &FunctionId, spec: &FunctionSpec) -> Result<Option<Vec<FunctionId>>, InvalidCallers> {
    let Some(list) = spec.annotations.get(ANNOTATION) else {
        return if spec.labels.contains_key(ANNOTATION) { Err(InvalidCallers::Misplaced) } else { Ok(None) };
    };
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let callers = entries.map(|entry| match entry.split_once('.') {
        Some((_, namespace)) if !namespace.is_empty() => FunctionId::parse(entry),
        _ => FunctionId::new(entry, Some(id.namespace())),
    });
    let callers = callers.collect::<Result<Vec<_>, _>>()?;
    if callers.is_empty() { Err(InvalidCallers::Empty) } else { Ok(Some(callers)) }
}

/// For a function that is deployed already: a list that can't be read admits nobody.
pub fn in_force(id: &FunctionId, spec: &FunctionSpec) -> Option<Vec<FunctionId>> {
    read(id, spec).unwrap_or(Some(Vec::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(list: &str) -> Option<Vec<String>> {
        let spec =
            FunctionSpec { annotations: [(ANNOTATION.into(), list.into())].into(), ..Default::default() };
        let callers = in_force(&FunctionId::parse("ledger.shop").unwrap(), &spec)?;
        Some(callers.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_bare_name_is_a_neighbour() {
        assert_eq!(listed(" checkout, audit.bank,").unwrap(), ["checkout.shop", "audit.bank"]);
    }

    #[test]
    fn a_mistake_admits_nobody() {
        for list in ["", " , ", "*", "a,B", "a.", "a.b.c", "a b"] {
            assert_eq!(listed(list), Some(Vec::new()), "{list:?}");
        }
    }
}

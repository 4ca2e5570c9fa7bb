//! The operator's `OTEL_*` variables, as a worker gets them: for its handler, and for the function's own SDK.

use std::collections::BTreeMap;
use std::ffi::OsString;

use qfaas_api::definition::Definition;

const EXPORTER: &str = "OTEL_EXPORTER_OTLP_";

pub fn inherited(
    definition: &Definition,
    operators: &[(OsString, OsString)],
) -> BTreeMap<OsString, OsString> {
    // The operator's keys are for the operator's collector, and must not follow a function to another.
    let names_a_collector = |name: &String| name.starts_with(EXPORTER) && name.ends_with("_ENDPOINT");
    let has_own_collector = definition.spec.env_vars.keys().any(names_a_collector);
    let is_passed =
        |name: &str| name.starts_with("OTEL_") && !(has_own_collector && name.starts_with(EXPORTER));
    let passed = operators.iter().filter(|(name, _)| name.to_str().is_some_and(is_passed));
    let mut variables: BTreeMap<_, _> = passed.cloned().collect();
    if has_own_collector || !variables.is_empty() {
        variables.insert("OTEL_SERVICE_NAME".into(), definition.id.name().into());
    }
    variables
}

//! What is odd about a deployment that is accepted all the same.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use qfaas_api::definition::Definition;
use qfaas_api::settings::conflicting_limits;
use qfaas_api::stack::stray_setting;

pub(super) struct Warnings(Vec<String>);

impl Warnings {
    pub fn of(definition: &Definition) -> Self {
        let Definition { id, spec, .. } = definition;
        let conflicts = conflicting_limits(spec).into_iter().map(|conflict| conflict.to_string());
        let strays = [("labels", &spec.labels), ("annotations", &spec.annotations)]
            .into_iter()
            .flat_map(|(place, map)| map.keys().filter_map(move |name| stray_setting(name, place)));
        Self(conflicts.chain(strays).map(|warning| format!("function {id}: {warning}")).collect())
    }

    /// They go to the log as well, because faas-cli shows no body of a 202.
    pub fn accepted(self) -> Response {
        if self.0.is_empty() {
            return StatusCode::ACCEPTED.into_response();
        }
        let mut text = String::new();
        for warning in self.0 {
            tracing::warn!("{warning}");
            text.extend(["warning: ", &warning, "\n"]);
        }
        (StatusCode::ACCEPTED, text).into_response()
    }
}

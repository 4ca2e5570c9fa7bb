//! `/system/alert`: scaling by Alertmanager's webhook.

use std::collections::BTreeMap;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};
use qfaas_api::function::FunctionId;
use qfaas_api::json::{BadInput, MAX_BODY_BYTES, Object};
use qfaas_api::openfaas::FunctionStatus;
use qfaas_api::policy::Policy;
use serde_json::json;

use super::problem;
use super::provider::{Failure, ProviderApi};

pub(super) async fn receive(State(provider): State<ProviderApi>, request: Request) -> Response {
    let body = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES).await.unwrap_or_default();
    let alerts = match read(&body) {
        Ok(alerts) => alerts,
        Err(error) => return problem(StatusCode::BAD_REQUEST, "bad-request", error),
    };
    let mut answer = StatusCode::OK.into_response();
    for (id, firing) in alerts {
        match apply(&provider, &id, firing).await {
            Ok(()) => {}
            // An alert can outlive its function, and Alertmanager would send it again and again.
            Err(failure @ Failure::Refused(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND, _)) => {
                tracing::warn!("an alert for function {id} is ignored: {failure}");
            }
            Err(failure) => {
                let message = format_args!("Function {id} was not scaled: {failure}");
                answer = problem(StatusCode::BAD_GATEWAY, "provider-failed", message);
            }
        }
    }
    answer
}

/// For each function, whether any of its alerts fires. Alerts about other things are passed over.
fn read(body: &[u8]) -> Result<BTreeMap<FunctionId, bool>, BadInput> {
    let mut functions = BTreeMap::new();
    for mut alert in Object::parse(body)?.objects("alerts")? {
        let firing = alert.text("status")?.is_some_and(|status| status == "firing");
        let Some(mut labels) = alert.object("labels")? else { continue };
        let Some(name) = labels.text("function_name")? else { continue };
        let id = FunctionId::parse(&name).map_err(|error| labels.refuse("function_name", error))?;
        *functions.entry(id).or_default() |= firing;
    }
    Ok(functions)
}

async fn apply(provider: &ProviderApi, id: &FunctionId, firing: bool) -> Result<(), Failure> {
    let (name, namespace) = (id.name(), id.namespace());
    let status: FunctionStatus =
        provider.get(&format!("/system/function/{name}?namespace={namespace}")).await?;
    let (policy, mistakes) = Policy::read(&status.spec);
    if let Some(mistake) = mistakes.first() {
        return Err(Failure::Refused(StatusCode::BAD_REQUEST, mistake.to_string()));
    }
    let present = u32::try_from(status.replicas).unwrap_or(u32::MAX);
    let replicas = policy.scaling.after_alert(present, firing);
    if replicas != present {
        let body = json!({"serviceName": name, "namespace": namespace, "replicas": replicas});
        let target = format!("/system/scale-function/{name}?namespace={namespace}");
        provider.ask(Method::POST, &target, body.to_string()).await?;
    }
    Ok(())
}

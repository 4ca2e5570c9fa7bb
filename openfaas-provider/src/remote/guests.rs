//! A gateway's requests about one confidential worker.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::{HeaderMap, StatusCode};
use qfaas_api::confidential::Provision;
use qfaas_api::provider::{Provider, ProviderError};
use qfaas_api::watch::{GuestName, Verdict};

use super::{Desk, as_reached};
use crate::supervisor::Witness;

type Answer<T> = Result<T, (StatusCode, String)>;

pub(super) async fn provision(
    State(desk): State<Arc<Desk>>,
    Json(guest): Json<GuestName>,
) -> Answer<Json<Provision>> {
    check_run(&desk, &guest)?;
    desk.config.provider.provision(guest.id, guest.serial).await.map(Json).map_err(failed)
}

pub(super) async fn attested(
    State(desk): State<Arc<Desk>>,
    fields: HeaderMap,
    Json(Verdict { guest, worker_listener, outcome }): Json<Verdict>,
) -> Answer<()> {
    check_run(&desk, &guest)?;
    let witness =
        Witness { gateway: Some(as_reached(worker_listener, &fields)), present: desk.gateways.watching() };
    let asked = desk.config.provider.ask(move |it| it.attested(&guest.id, guest.serial, witness, outcome));
    asked.await.flatten().map_err(failed)
}

/// After a restart, the same serial names another worker.
fn check_run(desk: &Desk, guest: &GuestName) -> Answer<()> {
    if guest.run == desk.feed.position().run {
        return Ok(());
    }
    Err((StatusCode::CONFLICT, "that worker ended when the provider restarted".to_owned()))
}

fn failed(error: ProviderError) -> (StatusCode, String) {
    match error {
        ProviderError::Invalid(_) => (StatusCode::CONFLICT, error.to_string()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

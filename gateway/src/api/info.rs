//! `/system/info`: the provider's word on itself, inside the gateway's.

use axum::Json;
use axum::extract::State;
use qfaas_api::openfaas::{ProviderInfo, VersionInfo};
use serde::Serialize;

use super::provider::ProviderApi;

#[derive(Serialize)]
pub(super) struct GatewayInfo {
    provider: ProviderInfo,
    version: VersionInfo,
    arch: &'static str,
}

/// faas-cli crashes on a missing provider, so one that does not answer is described as such.
pub(super) async fn describe(State(provider): State<ProviderApi>) -> Json<GatewayInfo> {
    let provider = provider.get("/system/info").await.unwrap_or_else(|failure| {
        tracing::warn!("cannot describe the provider: {failure}");
        ProviderInfo { provider: "unavailable".to_owned(), ..ProviderInfo::default() }
    });
    Json(GatewayInfo { provider, version: VersionInfo::of_this_build(), arch: std::env::consts::ARCH })
}

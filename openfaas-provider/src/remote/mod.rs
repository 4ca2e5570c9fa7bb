//! What `qfaas provider` serves to qfaas gateways, beyond OpenFaaS's API. These routes give out keys, so
//! they belong behind TLS and the password.

mod feed;
mod gateways;
mod guests;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use qfaas_api::credentials::Credentials;
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_api::provider::{Provider, ProviderError};
use qfaas_api::scaling::Report;
use qfaas_api::watch::{
    ALIVE_PATH, ATTESTED_PATH, GatewayKeys, HEARTBEAT, Hello, LOADS_PATH, POSITION_HEADER, PROVISION_PATH,
    USAGE_PATH, WAKE_PATH, WATCH_PATH,
};
use qfaas_transport::{Authority, BoxError, CredentialsError, headers};

use self::feed::{Feed, Reader};
use self::gateways::{Attendance, Gateways};
use crate::LocalProvider;

/// Enough for the loads of some 100,000 functions.
const MAX_REPORT_BYTES: usize = 32 << 20;

pub struct Config {
    pub provider: Arc<LocalProvider>,
    pub authority: Arc<Authority>,
    pub certificate_lifetime: Duration,
    pub link: LinkSettings,
    /// Takes the workers' outgoing calls while no gateway watches.
    pub relay: Option<SocketAddr>,
}

struct Desk {
    config: Config,
    feed: Arc<Feed>,
    gateways: Arc<Gateways>,
}

/// Adds the routes to `api`. Each request needs its client's address in `X-Forwarded-For`.
pub fn routes(api: Router, config: Config) -> Router {
    let provider = Arc::clone(&config.provider);
    let feed = Arc::new(Feed::new(provider.gateway_credentials()));
    provider.watch(feed.clone());
    let gateways = Arc::new(Gateways::new(config.relay, move |address| provider.direct_workers(address)));
    let desk = Arc::new(Desk { config, feed, gateways });
    let own = Router::new()
        .route(WATCH_PATH, post(watch))
        .route("/qfaas/{version}/watch", post(other_version))
        .route(ALIVE_PATH, post(alive))
        .route(WAKE_PATH, post(wake))
        .route(PROVISION_PATH, post(guests::provision))
        .route(ATTESTED_PATH, post(guests::attested))
        .route(LOADS_PATH, post(loads).layer(DefaultBodyLimit::max(MAX_REPORT_BYTES)))
        .route(USAGE_PATH, get(usage));
    api.layer(middleware::map_response_with_state(Arc::clone(&desk), tell_position))
        .merge(own.with_state(desk))
}

async fn tell_position(State(desk): State<Arc<Desk>>, mut response: Response) -> Response {
    if let Ok(position) = HeaderValue::try_from(desk.feed.position().to_string()) {
        response.headers_mut().insert(POSITION_HEADER, position);
    }
    response
}

/// A gateway shows the text of this refusal.
async fn other_version(uri: Uri) -> (StatusCode, String) {
    let (asked, release) = (uri.path(), env!("CARGO_PKG_VERSION"));
    let text = format!(
        "the gateway asks for {asked}, and this provider, of qfaas {release}, has {WATCH_PATH}: run one \
         release of both"
    );
    (StatusCode::CONFLICT, text)
}

async fn alive(
    State(desk): State<Arc<Desk>>,
    fields: HeaderMap,
    Json(address): Json<SocketAddr>,
) -> StatusCode {
    desk.gateways.heard_from(as_reached(address, &fields), Instant::now());
    StatusCode::NO_CONTENT
}

async fn wake(State(desk): State<Arc<Desk>>, Json(id): Json<FunctionId>) -> Response {
    answer(desk.config.provider.wake(id).await.map(|()| StatusCode::ACCEPTED))
}

async fn loads(State(desk): State<Arc<Desk>>, Json(report): Json<Report>) -> Response {
    answer(desk.config.provider.report(report).await.map(|()| StatusCode::ACCEPTED))
}

async fn usage(State(desk): State<Arc<Desk>>) -> Response {
    answer(desk.config.provider.usage().await.map(Json))
}

fn answer(outcome: Result<impl IntoResponse, ProviderError>) -> Response {
    outcome.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string())).into_response()
}

async fn watch(State(desk): State<Arc<Desk>>, fields: HeaderMap, Json(hello): Json<Hello>) -> Response {
    if let Some(objection) = objection(&hello, desk.config.link) {
        return (StatusCode::CONFLICT, objection).into_response();
    }
    let address = as_reached(hello.worker_listener, &fields);
    let (reader, _attendance) = (desk.feed.reader(), desk.gateways.attend(address, Instant::now()));
    let watch = Watch { desk, reader, hosts: hello.hosts, _attendance };
    let lines = stream::unfold(watch, async |mut watch| {
        let line = watch.next_line().await.inspect_err(|error| tracing::error!("a watch ends: {error}"));
        Some((Ok::<_, Infallible>(line.ok()?), watch))
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

/// An unspecified address stands for the one that the gateway calls from.
fn as_reached(mut address: SocketAddr, fields: &HeaderMap) -> SocketAddr {
    let client = fields.get(headers::FORWARDED_FOR).and_then(|value| value.to_str().ok()?.parse().ok());
    if let Some(client) = client.filter(|_| address.ip().is_unspecified()) {
        address.set_ip(client);
    }
    address
}

fn objection(hello: &Hello, link: LinkSettings) -> Option<String> {
    let Hello { transport, post_quantum, hosts, .. } = hello;
    if *transport != link.transport {
        return Some(format!(
            "its workers have --transport {}, and the gateway has {transport}. Give both the same",
            link.transport
        ));
    }
    if *post_quantum != link.post_quantum {
        return Some("only one of gateway and provider has --post-quantum. Give it to both".to_owned());
    }
    let unfit = hosts.iter().find(|host| !is_public_host(host))?;
    Some(format!(
        "it signs no certificate for {unfit:?}. Give --tls-host an address, or a name outside qfaas.internal"
    ))
}

/// With a name under `qfaas.internal`, a gateway could pose as the provider.
fn is_public_host(host: &str) -> bool {
    let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.:_*".contains(&byte));
    is_plain
        && !host.is_empty()
        && !host.to_ascii_lowercase().trim_end_matches('.').ends_with("qfaas.internal")
}

struct Watch {
    desk: Arc<Desk>,
    reader: Reader,
    hosts: Vec<String>,
    _attendance: Attendance,
}

impl Watch {
    async fn next_line(&mut self) -> Result<Vec<u8>, BoxError> {
        let _ = tokio::time::timeout(HEARTBEAT, self.reader.until_changed()).await;
        let (mut update, credentials) = self.reader.take();
        update.keys = credentials.map(|credentials| self.keys(credentials)).transpose()?;
        let mut line = serde_json::to_vec(&update)?;
        line.push(b'\n');
        Ok(line)
    }

    fn keys(&self, credentials: Credentials) -> Result<GatewayKeys, CredentialsError> {
        let Config { authority, certificate_lifetime, .. } = &self.desk.config;
        let issued =
            (!self.hosts.is_empty()).then(|| authority.issue_public(&self.hosts, *certificate_lifetime));
        let https = issued.transpose()?.map(|issued| (issued.certificate_pem, issued.private_key_pem));
        Ok(GatewayKeys { credentials, https })
    }
}

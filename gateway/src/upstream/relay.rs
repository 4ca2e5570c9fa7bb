//! Passing the API's requests on to the provider, with the gateway's own credentials.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, EXPECT};
use http::{HeaderValue, StatusCode};
use qfaas_api::json::MAX_BODY_BYTES;
use qfaas_api::provider::Provider;
use qfaas_api::watch::POSITION_HEADER;
use qfaas_transport::{CredentialsError, headers, platform_error_text};

use super::{Client, Failure, ProviderUrl, broken, no_provider};
use crate::{BasicAuth, RemoteProvider, StockProvider, Timeouts};

/// For the head of an answer, unless `upstream_timeout` is longer. faasd pulls an image before it answers.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub enum Apart {
    Qfaas(Arc<RemoteProvider>),
    Stock(Arc<StockProvider>),
}

impl Apart {
    pub fn provider(&self) -> Arc<dyn Provider> {
        match self {
            Self::Qfaas(remote) => remote.clone(),
            Self::Stock(stock) => stock.clone(),
        }
    }
}

pub struct ApiRelay {
    provider: Apart,
    logs: Option<Client>,
    patience: Duration,
}

impl ApiRelay {
    pub fn new(provider: Apart, timeouts: Timeouts) -> Self {
        Self { provider, logs: None, patience: PATIENCE.max(timeouts.upstream.unwrap_or_default()) }
    }

    /// The password of a qfaas provider does not travel in plain text to a log server either.
    pub fn with_logs(
        mut self,
        url: ProviderUrl,
        login: Option<&BasicAuth>,
    ) -> Result<Self, CredentialsError> {
        let may_log_in = url.is_https() || matches!(self.provider, Apart::Stock(_));
        if url.to_string() != self.url().to_string() {
            self.logs = Some(Client::ordinary(url, login.filter(|_| may_log_in))?);
        }
        Ok(self)
    }

    pub fn into_routes(self) -> axum::Router {
        let health = match self.provider {
            // Calls go around this provider, so a load balancer should keep the gateway while it is away.
            Apart::Qfaas(_) => any("OK"),
            Apart::Stock(_) => any(relay),
        };
        axum::Router::new().route("/healthz", health).fallback(relay).with_state(Arc::new(self))
    }

    fn url(&self) -> &ProviderUrl {
        match &self.provider {
            Apart::Qfaas(remote) => &remote.client.url,
            Apart::Stock(stock) => stock.url(),
        }
    }

    async fn pass_on(&self, request: Request, log_server: Option<&Client>) -> Result<Response, Failure> {
        let (mut head, body) = request.into_parts();
        let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(broken)?;
        let (uri, changes) = (head.uri.clone(), !head.method.is_safe());
        let fields = &mut head.headers;
        headers::strip_hop_by_hop(fields);
        headers::strip_platform(fields);
        // The gateway has read the body, and reads some of the answers.
        fields.remove(EXPECT);
        fields.remove(ACCEPT_ENCODING);
        fields.remove(http::header::CONTENT_LENGTH);
        let client = match (log_server, &self.provider) {
            (Some(client), _) => client,
            (None, Apart::Qfaas(remote)) => &remote.client,
            (None, Apart::Stock(stock)) => stock.client().await?,
        };
        if matches!(self.provider, Apart::Qfaas(_)) {
            fields.remove(AUTHORIZATION);
        }
        let request = Request::from_parts(head, Body::from(body.clone()));
        let sending = async {
            if uri.path() == "/healthz" {
                client.send_as_is(request).await
            } else {
                client.send(request).await
            }
        };
        let late =
            |_| broken(format!("none came within {:?}, which upstream_timeout can raise", self.patience));
        let mut answer = tokio::time::timeout(self.patience, sending).await.map_err(late)??;
        match &self.provider {
            _ if !changes || !answer.status().is_success() => {}
            Apart::Qfaas(remote) => remote.follow_change(answer.headers()).await,
            Apart::Stock(stock) => stock.follow_change(&uri, &body).await,
        }
        *answer.version_mut() = http::Version::HTTP_11;
        answer.headers_mut().remove(POSITION_HEADER);
        answer.headers_mut().insert(headers::TRANSPORT, HeaderValue::from_static(client.via().as_str()));
        Ok(answer.map(Body::new))
    }
}

async fn relay(State(relay): State<Arc<ApiRelay>>, request: Request) -> Response {
    let is_logs = request.uri().path() == "/system/logs";
    let log_server = relay.logs.as_ref().filter(|_| is_logs);
    match relay.pass_on(request, log_server).await {
        Ok(answer) if is_logs && has_no_logs(&answer) => {
            let message = "The provider serves no such logs. logs_provider_url can name a server that does.";
            platform_error_text(StatusCode::NOT_IMPLEMENTED, "no-logs", message).into_response()
        }
        Ok(answer) => answer,
        Err(failure) => {
            no_provider(log_server.map_or(relay.url(), |client| &client.url), failure).into_response()
        }
    }
}

/// A 404 that qfaas made says which function is unknown, and stays.
fn has_no_logs(answer: &Response) -> bool {
    answer.status() == StatusCode::NOT_FOUND && !answer.headers().contains_key(headers::ERROR)
}

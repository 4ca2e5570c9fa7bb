//! Requests to a provider's API. They are few, so each has a connection of its own: none meets one that
//! the provider is just closing, and each looks the provider's name up anew.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use boring::ssl::SslConnector;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use qfaas_api::watch::{PROVIDER_HEADER, PROVIDER_NAME};
use qfaas_transport::{BoxError, CredentialsError, Trust, Via, headers};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::ProviderUrl;
use crate::BasicAuth;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For the requests that the gateway makes by itself.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("it did not prove who it is: {0}")]
    Unproven(String),
    #[error("{0}")]
    Broken(String),
    #[error("it answered {0}: {1}")]
    Refused(StatusCode, String),
}

pub(crate) struct Client {
    pub url: ProviderUrl,
    /// With the name that the certificate must have.
    tls: Option<(SslConnector, String)>,
    authorization: Option<HeaderValue>,
    reached_at: Mutex<Option<SocketAddr>>,
}

impl Client {
    pub fn plain(url: ProviderUrl, login: Option<&BasicAuth>) -> Self {
        Self::new(url, None, login)
    }

    /// Uses TLS if the URL says so, trusting the system's authorities.
    pub fn ordinary(url: ProviderUrl, login: Option<&BasicAuth>) -> Result<Self, CredentialsError> {
        Self::trusting(url, login, &Trust::System)
    }

    pub fn trusting(
        url: ProviderUrl,
        login: Option<&BasicAuth>,
        trust: &Trust,
    ) -> Result<Self, CredentialsError> {
        let tls = url.is_https().then(|| trust.connector(b"http/1.1")).transpose()?;
        let tls = tls.map(|connector| (connector, url.host().to_owned()));
        Ok(Self::new(url, tls, login))
    }

    /// Always uses TLS, and talks only to the qfaas provider that holds this authority's key.
    pub fn pinned(
        url: ProviderUrl,
        login: Option<&BasicAuth>,
        authority_pem: String,
    ) -> Result<Self, CredentialsError> {
        let connector = Trust::Authority(authority_pem).connector(b"http/1.1")?;
        Ok(Self::new(url, Some((connector, PROVIDER_NAME.to_owned())), login))
    }

    fn new(url: ProviderUrl, tls: Option<(SslConnector, String)>, login: Option<&BasicAuth>) -> Self {
        let authorization = login.and_then(|BasicAuth { user, password }| {
            HeaderValue::try_from(format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.0)))).ok()
        });
        Self { url, tls, authorization, reached_at: Mutex::new(None) }
    }

    pub fn via(&self) -> Via {
        if self.tls.is_some() { Via::Tls } else { Via::Tcp }
    }

    /// The address of the last connection that worked.
    pub fn reached_at(&self) -> Option<SocketAddr> {
        *self.reached_at.lock()
    }

    /// Sends no credentials.
    pub async fn claims_to_be_qfaas(&self) -> Result<bool, Failure> {
        let asking = self.send_as_is(request(Method::GET, "/healthz", Body::empty())?);
        Ok(in_time(asking).await?.headers().contains_key(PROVIDER_HEADER))
    }

    /// Resolves with the answer's head, however long that takes. Dropping the answer closes the connection.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        self.send_as_is(request).await
    }

    pub async fn get(&self, path: &str) -> Result<Bytes, Failure> {
        let answer = self.succeed(request(Method::GET, path, Body::empty())?).await?;
        read(answer.into_body()).await
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> Result<Incoming, Failure> {
        let mut request = request(Method::POST, path, serde_json::to_vec(body).map_err(broken)?.into())?;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(self.succeed(request).await?.into_body())
    }

    /// The answer's body may hold secrets, so no error quotes it.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        serde_json::from_slice(&read(self.post(path, body).await?).await?).map_err(|error| {
            broken(format!("its answer is unreadable at byte {}: run one version of qfaas", error.column()))
        })
    }

    async fn succeed(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        const EXCERPT_CHARS: usize = 400;
        let answer = in_time(self.send(request)).await?;
        let status = answer.status();
        if status.is_success() {
            return Ok(answer);
        }
        let text = read(answer.into_body()).await.unwrap_or_default();
        let excerpt = String::from_utf8_lossy(&text).trim().replace(char::is_control, " ");
        Err(Failure::Refused(status, excerpt.chars().take(EXCERPT_CHARS).collect()))
    }

    /// Adds no credentials.
    pub async fn send_as_is(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let target =
            self.url.target(request.uri()).ok_or_else(|| broken("the request's path is too long"))?;
        (*request.uri_mut(), *request.version_mut()) = (target, Version::HTTP_11);
        request.headers_mut().insert(HOST, self.url.host_header());
        let silent = |_| Failure::Unreachable(format!("no answer within {CONNECT_TIMEOUT:?}"));
        let mut sender = timeout(CONNECT_TIMEOUT, self.connect()).await.map_err(silent)??;
        let mut answer = sender.send_request(request).await.map_err(broken)?;
        headers::strip_hop_by_hop(answer.headers_mut());
        Ok(answer)
    }

    async fn connect(&self) -> Result<Sender, Failure> {
        let unreachable = |error: std::io::Error| Failure::Unreachable(error.to_string());
        let stream = TcpStream::connect((self.url.host(), self.url.port())).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let address = stream.peer_addr().map_err(unreachable)?;
        let sender = match &self.tls {
            None => start(stream).await?,
            Some((connector, name)) => {
                let settings = connector.configure().map_err(broken)?;
                let handshake = tokio_boring::connect(settings, name, stream).await;
                start(handshake.map_err(|error| match error.ssl().map(|ssl| ssl.verify_result()) {
                    Some(Err(refusal)) if is_a_verdict(refusal) => Failure::Unproven(refusal.to_string()),
                    _ => Failure::Unreachable("it did not finish a TLS handshake".to_owned()),
                })?)
                .await?
            }
        };
        *self.reached_at.lock() = Some(address);
        Ok(sender)
    }
}

/// BoringSSL reports an invalid call when the handshake never got as far as a certificate.
fn is_a_verdict(error: boring::x509::X509VerifyError) -> bool {
    error != boring::x509::X509VerifyError::INVALID_CALL
}

type Sender = hyper::client::conn::http1::SendRequest<Body>;

async fn start(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Sender, Failure> {
    let (sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection);
    Ok(sender)
}

fn request(method: Method, path: &str, body: Body) -> Result<Request<Body>, Failure> {
    Request::builder().method(method).uri(path).body(body).map_err(broken)
}

async fn read(body: Incoming) -> Result<Bytes, Failure> {
    let whole = async { Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(broken) };
    Ok(in_time(whole).await?.to_bytes())
}

async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(ANSWER_TIMEOUT, work).await.map_err(|_| broken(format!("no answer within {ANSWER_TIMEOUT:?}")))?
}

pub(crate) fn broken(error: impl Into<BoxError>) -> Failure {
    Failure::Broken(error.into().to_string())
}

//! Reading a gateway's API. TCP comes first, since the doctor must work where UDP does not.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use boring::x509::X509VerifyError;
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use qfaas_gateway::diagnosis::Certificate;
use qfaas_transport::{Body, Http3Client, Trust, Validity};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_boring::SslStream;

use crate::up::listeners::fingerprint;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Api {
    pub url: Uri,
    pub address: SocketAddr,
    /// The name that its certificate must have.
    pub name: String,
    pub way: Way,
    pub trust: Trust,
    /// The fingerprint of the only certificate to accept on TCP.
    pub pinned: Option<String>,
    pub authorization: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Http,
    Https,
    Http3,
}

/// Why its certificate is not believed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unproven(pub X509VerifyError);

/// Something listens, and does not speak what the URL's scheme says.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unintelligible(&'static str);

impl Api {
    pub async fn get(&self, path: &str) -> anyhow::Result<Response<Bytes>> {
        let host = self.url.authority().map(ToString::to_string).unwrap_or_default();
        let mut request =
            Request::get(format!("{}{path}", self.url.path().trim_end_matches('/'))).header(HOST, host);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::new())?;
        let exchange = async {
            match self.way {
                Way::Http => over(within(CONNECT_TIMEOUT, self.tcp()).await?, request).await,
                Way::Https => over(within(CONNECT_TIMEOUT, self.tls()).await?, request).await,
                Way::Http3 => {
                    let connect =
                        async { Ok(Http3Client::connect(self.address, &self.name, &self.trust).await?) };
                    let client = within(CONNECT_TIMEOUT, connect).await?;
                    whole(client.send(request.map(|_| Body::empty())).await?).await
                }
            }
        };
        within(ANSWER_TIMEOUT, exchange).await
    }

    /// `None` if there is no such route, as in an older gateway or behind another provider.
    pub async fn json<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Option<T>> {
        const EXCERPT_CHARS: usize = 300;
        let answer = self.get(path).await?;
        match answer.status().as_u16() {
            200 => serde_json::from_slice(answer.body()).context("the answer is unreadable"),
            404 | 405 | 501 => Ok(None),
            status => {
                let text: String =
                    String::from_utf8_lossy(answer.body()).chars().take(EXCERPT_CHARS).collect();
                bail!("{status}: {}", text.trim())
            }
        }
    }

    /// What it shows on TCP, believed or not.
    pub async fn chain(&self) -> anyhow::Result<Vec<Certificate>> {
        let stream =
            within(CONNECT_TIMEOUT, Self { trust: Trust::Anyone, pinned: None, ..self.clone() }.tls())
                .await?;
        let chain = stream.ssl().peer_cert_chain().into_iter().flatten();
        Ok(chain.filter_map(Validity::of).map(Certificate::from).collect())
    }

    async fn tcp(&self) -> anyhow::Result<TcpStream> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    async fn tls(&self) -> anyhow::Result<SslStream<TcpStream>> {
        let settings = self.trust.connector(b"http/1.1")?.configure()?;
        let handshake = tokio_boring::connect(settings, &self.name, self.tcp().await?).await;
        let stream = handshake.map_err(|error| match error.ssl().map(|ssl| ssl.verify_result()) {
            Some(Err(verdict)) if verdict != X509VerifyError::INVALID_CALL => {
                anyhow::Error::from(Unproven(verdict))
            }
            _ => Unintelligible("it does not finish a TLS handshake").into(),
        })?;
        if self.pinned.is_some()
            && stream.ssl().peer_certificate().and_then(|leaf| fingerprint(&leaf)) != self.pinned
        {
            return Err(Unproven(X509VerifyError::CERT_UNTRUSTED).into());
        }
        Ok(stream)
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| anyhow!("no answer within {limit:?}"))?
}

async fn over(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    request: Request<Empty<Bytes>>,
) -> anyhow::Result<Response<Bytes>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::task::spawn_local(connection);
    whole(sender.send_request(request).await.context(Unintelligible("it gives no HTTP answer"))?).await
}

async fn whole<B>(answer: Response<B>) -> anyhow::Result<Response<Bytes>>
where
    B: http_body::Body<Error: Into<qfaas_transport::BoxError>>,
{
    let (head, body) = answer.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    Ok(Response::from_parts(head, body.map_err(|cut| anyhow!("the answer broke off: {cut}"))?.to_bytes()))
}

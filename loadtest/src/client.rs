//! Connections to a public listener, over any version of HTTP.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::{Context, bail, ensure};
use boring::ssl::SslConnector;
use bytes::Bytes;
use http::header::HOST;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use qfaas_transport::{Body, Http3Client, LocalExecutor, Trust, headers};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::spawn_local;

use crate::statistics::Failure;

const MAX_EXAMPLE_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    Http3,
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "1" | "1.1" => Ok(Self::Http1),
            "2" => Ok(Self::Http2),
            "3" => Ok(Self::Http3),
            _ => Err("use 1.1, 2 or 3"),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Http1 => "HTTP/1.1",
            Self::Http2 => "HTTP/2",
            Self::Http3 => "HTTP/3",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub(crate) String);

/// A server, and how to talk to it.
#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    authority: Authority,
    host_header: HeaderValue,
    protocol: Protocol,
    security: Security,
}

#[derive(Clone)]
enum Security {
    Plain,
    Tls(SslConnector),
    Quic(Rc<Trust>),
}

impl Endpoint {
    pub fn plain(address: SocketAddr) -> anyhow::Result<Self> {
        let host = address.to_string();
        let (authority, host_header) = (host.parse()?, host.parse()?);
        Ok(Self { address, authority, host_header, protocol: Protocol::Http1, security: Security::Plain })
    }

    /// Finds the first of the host's addresses that completes a handshake.
    pub async fn reach(url: &Uri, protocol: Protocol, trust: Trust) -> anyhow::Result<Self> {
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            bail!("{url} is not an HTTP URL: write one like http://127.0.0.1:8080/function/NAME");
        };
        ensure!(!authority.as_str().contains('@'), "pass credentials with --header, not in the URL");
        let security = match (scheme, protocol) {
            ("http", Protocol::Http3) => bail!("HTTP/3 needs an https:// URL; qfaas serves it on port 8443"),
            ("http", _) => Security::Plain,
            (_, Protocol::Http1) => Security::Tls(trust.connector(b"http/1.1")?),
            (_, Protocol::Http2) => Security::Tls(trust.connector(b"h2")?),
            (_, Protocol::Http3) => Security::Quic(Rc::new(trust)),
        };
        let port = match authority.as_str()[authority.host().len()..].strip_prefix(':') {
            Some(port) => port.parse().with_context(|| format!("{port:?} is not a port"))?,
            None if scheme == "http" => 80,
            None => 443,
        };
        let host = bare_host(authority);
        let host_header = HeaderValue::from_str(authority.as_str())?;
        let addresses = tokio::net::lookup_host((host, port)).await;
        let addresses = addresses.with_context(|| Unreachable(format!("cannot find {host}")))?;
        let attempts = Vec::from_iter(addresses.map(|address| {
            let (authority, host_header) = (authority.clone(), host_header.clone());
            let endpoint = Self { address, authority, host_header, protocol, security: security.clone() };
            Box::pin(async move { endpoint.dial().await.map(|_| endpoint) })
        }));
        ensure!(!attempts.is_empty(), "{host} has no address");
        let reached = futures_util::future::select_ok(attempts).await.map_err(|failure| {
            let untrusted = failure.detail.to_lowercase().contains("certificate");
            let remedy = if untrusted {
                "pass its authority with --ca (for qfaas up, ca.pem in the data folder), or use --insecure"
            } else {
                "check that the gateway runs, and the URL's scheme and port"
            };
            Unreachable(format!("cannot connect to {authority} over {protocol}: {failure}; {remedy}"))
        })?;
        Ok(reached.0)
    }

    async fn dial(&self) -> Result<Connection, Failure> {
        let host = bare_host(&self.authority);
        match &self.security {
            Security::Plain => self.start_http(self.open_tcp().await?).await,
            Security::Tls(connector) => {
                let settings = connector.configure().map_err(caused("tls"))?;
                let stream = tokio_boring::connect(settings, host, self.open_tcp().await?).await;
                let stream = stream.map_err(|error| Failure::new("tls", error))?;
                if self.protocol == Protocol::Http2 && stream.ssl().selected_alpn_protocol() != Some(b"h2") {
                    return Err(Failure::new("tls", "the server does not offer HTTP/2"));
                }
                self.start_http(stream).await
            }
            Security::Quic(trust) => {
                let client = Http3Client::connect(self.address, host, trust).await;
                Ok(Connection::Http3(Rc::new(client.map_err(|error| Failure::new("connect", error))?)))
            }
        }
    }

    async fn open_tcp(&self) -> Result<TcpStream, Failure> {
        let stream = TcpStream::connect(self.address).await.map_err(caused("connect"))?;
        stream.set_nodelay(true).map_err(caused("connect"))?;
        Ok(stream)
    }

    async fn start_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    ) -> Result<Connection, Failure> {
        let stream = TokioIo::new(stream);
        if self.protocol == Protocol::Http2 {
            let (sender, driver) =
                http2::handshake(LocalExecutor, stream).await.map_err(caused("connect"))?;
            spawn_local(driver);
            Ok(Connection::Http2(sender))
        } else {
            let (sender, driver) = http1::handshake(stream).await.map_err(caused("connect"))?;
            spawn_local(driver);
            Ok(Connection::Http1(sender))
        }
    }

    /// HTTP/2 carries the scheme and the host in the request's target.
    fn with_absolute_target(&self, mut request: Request<Body>) -> Result<Request<Body>, http::Error> {
        let mut target = request.uri().clone().into_parts();
        target.scheme =
            Some(if matches!(self.security, Security::Plain) { Scheme::HTTP } else { Scheme::HTTPS });
        target.authority = Some(match request.headers_mut().remove(HOST) {
            Some(host) => Authority::try_from(host.as_bytes())?,
            None => self.authority.clone(),
        });
        *request.uri_mut() = Uri::from_parts(target)?;
        Ok(request)
    }
}

fn bare_host(authority: &Authority) -> &str {
    authority.host().trim_start_matches('[').trim_end_matches(']')
}

fn caused<E: std::error::Error + Send + Sync + 'static>(kind: &'static str) -> impl Fn(E) -> Failure {
    move |error| Failure::new(kind, format_args!("{:#}", anyhow::Error::new(error)))
}

enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
    Http3(Rc<Http3Client>),
}

impl Connection {
    async fn is_usable(&mut self) -> bool {
        match self {
            Self::Http1(sender) => sender.ready().await.is_ok(),
            Self::Http2(sender) => sender.ready().await.is_ok(),
            Self::Http3(client) => client.is_usable(),
        }
    }
}

/// One kept-alive connection, opened on first use and again whenever it has closed.
pub struct Channel {
    endpoint: Endpoint,
    connection: Mutex<Option<Connection>>,
}

impl Channel {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, connection: Mutex::default() }
    }

    /// Sends a request whose target is a path. A status of 400 or more is a failure.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let response = self.exchange(request).await?;
        if response.status().as_u16() < 400 { Ok(response) } else { Err(refusal(response).await) }
    }

    async fn exchange(&self, mut request: Request<Body>) -> Result<Response<Body>, Failure> {
        request.headers_mut().entry(HOST).or_insert_with(|| self.endpoint.host_header.clone());
        let mut held = self.connection.lock().await;
        let mut kept = held.take();
        if let Some(connection) = &mut kept
            && !connection.is_usable().await
        {
            kept = None;
        }
        let connection = match kept {
            Some(connection) => connection,
            None => self.endpoint.dial().await?,
        };
        let answer = match held.insert(connection) {
            Connection::Http1(sender) => sender.send_request(request).await,
            Connection::Http2(sender) => {
                let request = self.endpoint.with_absolute_target(request).map_err(caused("request"))?;
                let answer = sender.send_request(request);
                drop(held);
                answer.await
            }
            Connection::Http3(client) => {
                let client = client.clone();
                drop(held);
                return client.send(request).await.map_err(|error| Failure::new("no-answer", error));
            }
        };
        Ok(answer.map_err(caused("no-answer"))?.map(Body::from))
    }
}

/// Hands each piece of a body to `take`, until it ends.
pub async fn read_body(mut body: Body, mut take: impl FnMut(Bytes)) -> Result<(), Failure> {
    while let Some(frame) = body.frame().await {
        if let Ok(data) = frame.map_err(|error| Failure::new("cut-body", error))?.into_data() {
            take(data);
        }
    }
    Ok(())
}

async fn refusal(response: Response<Body>) -> Failure {
    let (head, body) = response.into_parts();
    let mut kind = format!("http-{}", head.status.as_u16());
    if let Some(code) = head.headers.get(headers::ERROR) {
        kind = format!("{kind} {}", printable(code.as_bytes()));
    }
    let mut start = Vec::new();
    // The status is the failure, whatever becomes of the body.
    let _ = read_body(body, |data| start.extend(data.iter().take(MAX_EXAMPLE_CHARS - start.len()))).await;
    Failure::new(kind, if start.is_empty() { head.status.to_string() } else { printable(&start) })
}

/// A server's words, made short and safe for one line of a terminal.
pub fn printable(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    text.trim().chars().take(MAX_EXAMPLE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

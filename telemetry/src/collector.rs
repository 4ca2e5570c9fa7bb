//! The kept connection to an OTLP collector, over HTTP/1.1 or gRPC, with or without TLS.

use std::fmt;
use std::path::Path;

use boring::pkey::{PKey, Private};
use boring::ssl::SslConnector;
use boring::x509::X509;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::percent_decode;
use qfaas_transport::{BoxError, Trust};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::settings::{Protocol, Settings};

const MAX_ANSWER_BYTES: usize = 64 << 10;

pub(crate) struct Collector {
    settings: Settings,
    tls: Option<Tls>,
    /// Made by the first export, on the thread that runs it.
    runtime: Option<Runtime>,
    kept: Option<Sender>,
}

struct Tls {
    connector: SslConnector,
    client: Option<(Vec<X509>, PKey<Private>)>,
}

enum Sender {
    Http(http1::SendRequest<Full<Bytes>>),
    Grpc(http2::SendRequest<Full<Bytes>>),
}

impl Collector {
    pub fn new(settings: Settings) -> Result<Self, String> {
        let tls = (settings.url.scheme_str() == Some("https")).then(|| Tls::new(&settings)).transpose();
        let tls = tls.map_err(|cause| format!("TLS to the collector cannot be set up: {cause}"))?;
        Ok(Self { settings, tls, runtime: None, kept: None })
    }

    pub fn deliver(&mut self, body: Bytes) -> Result<(), BoxError> {
        let runtime = match self.runtime.take() {
            Some(runtime) => runtime,
            None => tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        };
        let limit = self.settings.timeout;
        let outcome = runtime.block_on(async { tokio::time::timeout(limit, self.exchange(body)).await });
        let outcome = outcome.unwrap_or_else(|_| Err(format!("it gave no answer within {limit:?}").into()));
        if outcome.is_ok() {
            self.runtime = Some(runtime);
        } else {
            // This closes whatever connection was left half-way.
            runtime.shutdown_background();
        }
        outcome
    }

    async fn exchange(&mut self, body: Bytes) -> Result<(), BoxError> {
        // Nothing watches the connection between exports, so only using it shows that it was closed.
        if let Some(mut sender) = self.kept.take()
            && let Ok(response) = sender.send(self.request(body.clone())?).await
        {
            return self.conclude(sender, response).await;
        }
        let mut sender = self.connect().await?;
        let response = sender.send(self.request(body)?).await?;
        self.conclude(sender, response).await
    }

    fn request(&self, body: Bytes) -> Result<Request<Full<Bytes>>, http::Error> {
        let url = &self.settings.url;
        let request = match self.settings.protocol {
            Protocol::Http => Request::post(url.path_and_query().map_or("/", |target| target.as_str()))
                .header(HOST, self.to_string())
                .header(CONTENT_TYPE, "application/x-protobuf"),
            Protocol::Grpc => {
                Request::post(url).header(TE, "trailers").header(CONTENT_TYPE, "application/grpc")
            }
        };
        let request = request.header(USER_AGENT, concat!("qfaas/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(Full::new(body))?;
        request.headers_mut().extend(self.settings.headers.clone());
        Ok(request)
    }

    async fn conclude(&mut self, sender: Sender, response: Response<Incoming>) -> Result<(), BoxError> {
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            return Err(format!("it answered {}", head.status).into());
        }
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?;
        let verdict = body.trailers().unwrap_or(&head.headers);
        let field = |name| verdict.get(name).map(HeaderValue::as_bytes).unwrap_or_default();
        if self.settings.protocol == Protocol::Grpc && field("grpc-status") != b"0" {
            let message = percent_decode(field("grpc-message")).decode_utf8_lossy();
            return Err(format!(
                "it answered gRPC status {}: {message:?}",
                field("grpc-status").escape_ascii()
            )
            .into());
        }
        self.kept = Some(sender);
        Ok(())
    }

    async fn connect(&self) -> Result<Sender, BoxError> {
        let Settings { url, protocol, .. } = &self.settings;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Sender::start(stream, *protocol).await };
        let mut session = tls.connector.configure()?;
        if let Some((chain, key)) = &tls.client
            && let Some((own, issuers)) = chain.split_first()
        {
            session.set_certificate(own)?;
            session.set_private_key(key)?;
            issuers.iter().try_for_each(|issuer| session.add_chain_cert(issuer))?;
        }
        let stream = tokio_boring::connect(session, host, stream).await.map_err(|error| error.to_string())?;
        Sender::start(stream, *protocol).await
    }
}

/// Its host and port. The rest of its URL may hold a secret.
impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.settings.url.authority().map_or("", |authority| authority.as_str()))
    }
}

impl Tls {
    fn new(settings: &Settings) -> Result<Self, BoxError> {
        let read = |path: &Path| {
            std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let trust =
            settings.authority_file.as_deref().map(read).transpose()?.map_or(Trust::System, Trust::Authority);
        let client = match &settings.client_files {
            Some((chain, key)) => Some((
                X509::stack_from_pem(read(chain)?.as_bytes())?,
                PKey::private_key_from_pem(read(key)?.as_bytes())?,
            )),
            None => None,
        };
        let alpn: &[u8] = if settings.protocol == Protocol::Grpc { b"h2" } else { b"http/1.1" };
        Ok(Self { connector: trust.connector(alpn)?, client })
    }
}

/// One type for plain and encrypted streams, so that hyper's clients are compiled once.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Sender {
    async fn start(stream: impl Stream + 'static, protocol: Protocol) -> Result<Self, BoxError> {
        let stream = TokioIo::new(Box::new(stream) as Box<dyn Stream>);
        if protocol == Protocol::Grpc {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            return Ok(Self::Grpc(sender));
        }
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self::Http(sender))
    }

    async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Grpc(sender) => sender.send_request(request).await,
        }
    }
}

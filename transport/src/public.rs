//! Calling a gateway's public listener, or any other HTTP/3 server, as an anonymous client.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use boring::ssl::{SslConnector, SslConnectorBuilder, SslContextBuilder, SslMethod, SslRef, SslVerifyMode};
use boring::x509::X509;
use http::header::HOST;
use http::{HeaderValue, Request, Response};

use crate::identity::trust_store;
use crate::quic::{self, Connection, Exchange, Sockets};
use crate::{Body, BoxError, CallError, CredentialsError, headers};

/// Where systems keep their bundle of authorities. BoringSSL by itself looks at the last one only.
const SYSTEM_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// Whose certificates a client believes.
#[derive(Clone, Debug)]
pub enum Trust {
    System,
    /// The system's authorities, and those in this PEM text.
    SystemAnd(String),
    /// The authorities in this PEM text, and no others.
    Authority(String),
    Anyone,
}

impl Trust {
    /// For HTTPS over TCP. `alpn` is one protocol's name, such as `h2`, or a list in wire form.
    pub fn connector(&self, alpn: &[u8]) -> Result<SslConnector, CredentialsError> {
        let mut builder: SslConnectorBuilder = SslConnector::builder(SslMethod::tls())?;
        self.apply(&mut builder)?;
        let is_name = alpn.first().is_some_and(u8::is_ascii_graphic);
        builder.set_alpn_protos(&if is_name {
            [&[alpn.len() as u8], alpn].concat()
        } else {
            alpn.to_vec()
        })?;
        Ok(builder.build())
    }

    fn apply(&self, context: &mut SslContextBuilder) -> Result<(), CredentialsError> {
        context.set_verify(SslVerifyMode::PEER);
        match self {
            Self::Anyone => context.set_verify(SslVerifyMode::NONE),
            Self::System => {
                context.set_default_verify_paths()?;
                if std::env::var_os("SSL_CERT_FILE").is_none() {
                    SYSTEM_BUNDLES.iter().find(|bundle| context.set_ca_file(bundle).is_ok());
                }
            }
            Self::SystemAnd(pem) => {
                Self::System.apply(context)?;
                for authority in authorities(pem)? {
                    context.cert_store_mut().add_cert(&authority)?;
                }
            }
            Self::Authority(pem) => context.set_verify_cert_store(trust_store(&authorities(pem)?)?)?,
        }
        Ok(())
    }
}

fn authorities(pem: &str) -> Result<Vec<X509>, CredentialsError> {
    let authorities = X509::stack_from_pem(pem.as_bytes()).ok().filter(|list| !list.is_empty());
    authorities.ok_or(CredentialsError::Unreadable("the authority's certificate"))
}

/// One HTTP/3 connection, which carries many requests at once.
pub struct Http3Client {
    connection: Rc<Connection>,
    authority: HeaderValue,
}

impl Http3Client {
    /// `host` is the name or address that the server's certificate must have.
    pub async fn connect(address: SocketAddr, host: &str, trust: &Trust) -> Result<Self, CallError> {
        let client =
            Self::dial(address, host, trust).map_err(|error| CallError::Unreachable(error.to_string()))?;
        client.connection.established().await.map_err(|closed| CallError::Unreachable(closed.to_string()))?;
        Ok(client)
    }

    fn dial(address: SocketAddr, host: &str, trust: &Trust) -> Result<Self, BoxError> {
        let mut context = SslContextBuilder::new(SslMethod::tls())?;
        trust.apply(&mut context)?;
        let expect = |ssl: &mut SslRef| match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ssl.param_mut().set_ip(ip),
            Err(_) => ssl.set_hostname(host).and_then(|()| ssl.param_mut().set_host(host)),
        };
        let authority = format!("{host}:{}", address.port()).try_into()?;
        let connection = Sockets::new_port(address)?.dial(
            address,
            &mut quic::public_config(context)?,
            None,
            None,
            expect,
        )?;
        Ok(Self { connection, authority })
    }

    pub fn is_usable(&self) -> bool {
        self.connection.takes_calls()
    }

    /// The server has owed a packet for some round trips. It may have restarted, or just be busy.
    pub fn is_doubted(&self) -> bool {
        self.connection.status().doubted
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, CallError> {
        let (mut head, body) = request.into_parts();
        headers::to_origin_form(&mut head);
        head.headers.entry(HOST).or_insert_with(|| self.authority.clone());
        let exchange = Exchange::open(&self.connection, &head, body, |_| None).await;
        let exchange = exchange.map_err(|closed| CallError::Unreachable(closed.to_string()))?;
        exchange.response().await.map_err(|cut| CallError::Interrupted(cut.to_string()))
    }
}

impl Drop for Http3Client {
    fn drop(&mut self) {
        self.connection.retire();
    }
}

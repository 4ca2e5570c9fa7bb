//! The certificate that the public listeners show, which can be replaced while they run.

use std::sync::Arc;

use arc_swap::ArcSwap;
use boring::error::ErrorStack;
use boring::pkey::{PKey, Private};
use boring::ssl::{AlpnError, SelectCertError, SslContext, SslContextBuilder, SslMethod, SslRef, SslVersion};
use boring::x509::X509;
use qfaas_api::credentials::Secret;

/// Forward-secret and authenticated. It concerns TLS 1.2 only.
const CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20";

#[derive(Clone, Debug)]
pub struct PublicCertificate {
    /// The server's certificate, then any intermediates.
    pub chain_pem: String,
    pub key_pem: Secret<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error(
        "the file of --tls-cert holds no certificate: it must be PEM, with the server's certificate first"
    )]
    Chain,
    #[error("the file of --tls-key holds no private key: it must be PEM, with no passphrase")]
    Key,
    #[error("the key of --tls-key does not belong to the first certificate of --tls-cert")]
    Mismatch,
    #[error("the TLS library refused the public certificate: {0}")]
    Tls(#[from] ErrorStack),
}

struct Chain {
    leaf: X509,
    intermediates: Vec<X509>,
    key: PKey<Private>,
}

#[derive(Clone)]
pub(crate) struct Certificates {
    current: Arc<ArcSwap<Chain>>,
    /// One for all threads, so that a session resumes on any of them.
    tcp: SslContext,
}

impl Certificates {
    pub fn new(certificate: &PublicCertificate) -> Result<Self, CertificateError> {
        let current = Arc::new(ArcSwap::from_pointee(Chain::parse(certificate)?));
        let mut tcp = context(Arc::clone(&current))?;
        tcp.set_alpn_select_callback(|_, offered| {
            boring::ssl::select_next_proto(b"\x02h2\x08http/1.1", offered).ok_or(AlpnError::NOACK)
        });
        Ok(Self { current, tcp: tcp.build() })
    }

    pub fn replace(&self, certificate: &PublicCertificate) -> Result<(), CertificateError> {
        self.current.store(Arc::new(Chain::parse(certificate)?));
        Ok(())
    }

    pub fn for_tcp(&self) -> &SslContext {
        &self.tcp
    }

    /// It offers no other protocol.
    pub fn for_http1(&self) -> Result<SslContext, ErrorStack> {
        context(Arc::clone(&self.current)).map(SslContextBuilder::build)
    }

    pub fn for_quic(&self) -> Result<SslContextBuilder, ErrorStack> {
        context(Arc::clone(&self.current))
    }
}

fn context(current: Arc<ArcSwap<Chain>>) -> Result<SslContextBuilder, ErrorStack> {
    let mut context = SslContextBuilder::new(SslMethod::tls())?;
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list(CIPHERS)?;
    context.set_select_certificate_callback(move |mut hello| {
        current.load().present(hello.ssl_mut()).map_err(|_| SelectCertError::ERROR)
    });
    Ok(context)
}

impl Chain {
    fn parse(certificate: &PublicCertificate) -> Result<Self, CertificateError> {
        let mut chain =
            X509::stack_from_pem(certificate.chain_pem.as_bytes()).unwrap_or_default().into_iter();
        let leaf = chain.next().ok_or(CertificateError::Chain)?;
        let key = PKey::private_key_from_pem_passphrase(certificate.key_pem.0.as_bytes(), b"")
            .map_err(|_| CertificateError::Key)?;
        if !leaf.public_key()?.public_eq(&key) {
            return Err(CertificateError::Mismatch);
        }
        Ok(Self { leaf, intermediates: chain.collect(), key })
    }

    fn present(&self, ssl: &mut SslRef) -> Result<(), ErrorStack> {
        ssl.set_certificate(&self.leaf)?;
        ssl.set_private_key(&self.key)?;
        self.intermediates.iter().try_for_each(|certificate| ssl.add_chain_cert(certificate))
    }
}

//! The certificate of the public listener, and the authority that signs all others.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use qfaas_api::credentials::Secret;
use qfaas_gateway::PublicCertificate;
use qfaas_transport::Authority;

use super::values::at_least;
use crate::files::read_pem;

/// Certificates count whole seconds, and one must still be valid when its renewal is due.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct Https {
    /// The PEM certificate chain for --tls-listen [default: one that the authority signs]
    #[arg(long, env = "QFAAS_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "QFAAS_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// More names or addresses for the certificate that the authority signs
    #[arg(long, env = "QFAAS_TLS_HOST", value_delimiter = ',', value_name = "HOST")]
    tls_host: Vec<String>,
}

impl Https {
    /// The operator's own.
    pub fn certificate(&self) -> anyhow::Result<Option<PublicCertificate>> {
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(None) };
        let (chain_pem, key_pem) = (read_pem("--tls-cert", chain)?, Secret(read_pem("--tls-key", key)?));
        Ok(Some(PublicCertificate { chain_pem, key_pem }))
    }

    /// For a certificate that the authority signs.
    pub fn hosts(&self, listener: SocketAddr) -> Vec<String> {
        let mut hosts = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        let own = Some(listener.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        for host in own.into_iter().chain(self.tls_host.iter().map(|host| host.trim().to_owned())) {
            if !host.is_empty() && !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        hosts
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct Signing {
    /// The authority's PEM certificate [default: ca.pem in the data folder, made on first start]
    #[arg(long, env = "QFAAS_CA_CERT", requires = "ca_key", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "QFAAS_CA_KEY", requires = "ca_cert", value_name = "FILE")]
    pub ca_key: Option<PathBuf>,

    /// How long the certificates that the authority signs last; each is renewed after a third of it
    #[arg(long, env = "QFAAS_CERTIFICATE_LIFETIME", default_value = "24h", value_name = "DURATION")]
    #[arg(value_parser = at_least(SHORTEST_LIFETIME))]
    pub certificate_lifetime: Duration,
}

/// The operator's own, if `--ca-cert` and `--ca-key` name one.
pub fn read_authority(certificate: Option<&Path>, key: Option<&Path>) -> anyhow::Result<Option<Authority>> {
    let Some((certificate, key)) = certificate.zip(key) else { return Ok(None) };
    let authority = Authority::from_pem(&read_pem("--ca-cert", certificate)?, &read_pem("--ca-key", key)?);
    authority.map(Some).context("cannot use --ca-cert and --ca-key")
}

//! The NATS server of a queue that several gateways share.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use qfaas_api::credentials::Secret;
use qfaas_queue::{NatsLogin, NatsServer, NatsSettings};

use crate::files::read_pem;

const LONGEST_PREFIX: usize = 64;

#[derive(clap::Args)]
#[command(next_help_heading = "The queue on NATS")]
pub struct Nats {
    // A string, because clap would print a refused URL with its password.
    /// Keep async calls in NATS JetStream: nats://HOST[:PORT] or tls://, with commas between a cluster's
    #[arg(long, env = "QFAAS_NATS_URL", hide_env_values = true, value_delimiter = ',', value_name = "URL")]
    nats_url: Vec<String>,

    /// The same as in OpenFaaS, except that the built-in queue is used if the server has no JetStream
    #[arg(long, env = "faas_nats_address", value_name = "HOST", value_parser = host)]
    faas_nats_address: Option<String>,

    /// Its port
    #[arg(long, env = "faas_nats_port", default_value = "4222", value_name = "PORT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    faas_nats_port: u16,

    /// The user to log in as
    #[arg(long, env = "QFAAS_NATS_USER", requires = "nats_password_file", value_name = "NAME")]
    nats_user: Option<String>,

    /// The file with that user's password
    #[arg(long, env = "QFAAS_NATS_PASSWORD_FILE", requires = "nats_user", value_name = "FILE")]
    nats_password_file: Option<PathBuf>,

    /// The file with a token to log in with
    #[arg(long, env = "QFAAS_NATS_TOKEN_FILE", conflicts_with = "nats_user", value_name = "FILE")]
    nats_token_file: Option<PathBuf>,

    /// Require TLS, and trust the authorities in this PEM file
    #[arg(long, env = "QFAAS_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,

    /// Require TLS, and show this PEM certificate
    #[arg(long, env = "QFAAS_NATS_CERT", requires = "nats_key", value_name = "FILE")]
    nats_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "QFAAS_NATS_KEY", requires = "nats_cert", value_name = "FILE")]
    nats_key: Option<PathBuf>,

    /// Begins the names of the streams and subjects. Gateways with the same one share their calls
    #[arg(long, env = "QFAAS_NATS_PREFIX", default_value = "qfaas", value_name = "NAME", value_parser = prefix)]
    nats_prefix: String,

    /// On how many servers of a cluster a new stream is kept
    #[arg(long, env = "QFAAS_NATS_REPLICAS", default_value = "1", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    nats_replicas: u8,
}

impl Nats {
    /// `None` if no server is named.
    pub fn settings(&self) -> anyhow::Result<Option<NatsSettings>> {
        let servers = self.servers()?;
        if servers.is_empty() {
            return Ok(None);
        }
        let files =
            [("--nats-ca", &self.nats_ca), ("--nats-cert", &self.nats_cert), ("--nats-key", &self.nats_key)];
        for (flag, file) in files.into_iter().filter_map(|(flag, file)| Some((flag, file.as_ref()?))) {
            ensure!(read_pem(flag, file)?.contains("-----BEGIN "), "{flag} {} is not PEM", file.display());
        }
        Ok(Some(NatsSettings {
            servers,
            login: self.login()?,
            authority: self.nats_ca.clone(),
            certificate_and_key: self.nats_cert.clone().zip(self.nats_key.clone()),
            prefix: self.nats_prefix.clone(),
            replicas: self.nats_replicas,
        }))
    }

    /// OpenFaaS's variable may still name the NATS Streaming server of the installation before.
    pub fn may_be_streaming(&self) -> bool {
        self.nats_url.is_empty()
    }

    fn servers(&self) -> anyhow::Result<Vec<NatsServer>> {
        let parse = |flag: &str, url: &str| url.parse().map_err(|why| anyhow!("cannot use {flag}: {why}"));
        match &self.faas_nats_address {
            Some(host) if self.nats_url.is_empty() => {
                Ok(vec![parse("faas_nats_address", &format!("nats://{host}:{}", self.faas_nats_port))?])
            }
            _ => self.nats_url.iter().map(|url| parse("--nats-url", url)).collect(),
        }
    }

    fn login(&self) -> anyhow::Result<Option<NatsLogin>> {
        if let Some((user, file)) = self.nats_user.clone().zip(self.nats_password_file.as_ref()) {
            return Ok(Some(NatsLogin::Password {
                user,
                password: read_secret("--nats-password-file", file)?,
            }));
        }
        let token = self.nats_token_file.as_ref().map(|file| read_secret("--nats-token-file", file));
        Ok(token.transpose()?.map(NatsLogin::Token))
    }
}

fn read_secret(flag: &str, file: &Path) -> anyhow::Result<Secret<String>> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {flag} {}", file.display()))?;
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.is_empty(), "{flag} {} is empty: fill it in", file.display());
    Ok(Secret(secret.to_owned()))
}

/// As it stands in a URL.
fn host(text: &str) -> Result<String, &'static str> {
    match text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(address) => Ok(format!("[{address}]")),
        Err(_) if text.contains([':', '/', '@']) => {
            Err("write only the host, and its port in faas_nats_port. A whole URL goes in --nats-url")
        }
        Err(_) => Ok(text.to_owned()),
    }
}

fn prefix(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    if is_plain && (1..=LONGEST_PREFIX).contains(&text.len()) {
        return Ok(text.to_owned());
    }
    Err(format!("write 1 to {LONGEST_PREFIX} letters, digits, - or _"))
}

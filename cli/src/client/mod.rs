//! What the commands that call a gateway have in common: its flags, its login and its API.

mod api;
mod login;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use http::{HeaderName, HeaderValue, Uri};
use qfaas_transport::{Http3Client, Trust};

pub use self::api::{Api, Refused, explain};
pub use self::login::Login;
use crate::exit::Exit;
use crate::files;

#[derive(clap::Args)]
pub struct GatewayOptions {
    /// The gateway's HTTPS address
    #[arg(short = 'g', long = "gateway", env = "QFAAS_GATEWAY", default_value = "https://127.0.0.1:8443")]
    #[arg(global = true)]
    pub url: Uri,
    /// Trust the authority in this PEM file [default: for a gateway on this machine, ca.pem in the
    /// data folder; otherwise the system's]
    #[arg(long, env = "QFAAS_CA", value_name = "FILE", global = true)]
    pub ca: Option<PathBuf>,
    /// The data folder of `qfaas up`
    #[arg(long, env = "QFAAS_DATA_DIR", value_name = "DIR", global = true)]
    pub data_dir: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, global = true)]
    pub insecure: bool,
}

impl GatewayOptions {
    /// Finds the mistakes that no later try can mend.
    pub fn check(&self) -> anyhow::Result<()> {
        let url = &self.url;
        if url.scheme_str() != Some("https") {
            return Err(Exit::Usage.because(anyhow!(
                "--gateway {url} is not an https URL. HTTP/3 is on the gateway's --tls-listen port, 8443 by default"
            )));
        }
        if !names_a_server(url) {
            let form = "write --gateway as https://HOST or https://HOST:PORT, with a port up to 65535";
            return Err(Exit::Usage.because(anyhow!(form)));
        }
        if let Some(file) = &self.ca {
            let usable = trust(Some(file), self.insecure)?.connector(b"h3");
            usable.with_context(|| format!("cannot use --ca {}", file.display()))?;
        }
        Ok(())
    }

    pub fn path_prefix(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// IPv4 comes first.
    pub async fn addresses(&self) -> anyhow::Result<Vec<SocketAddr>> {
        let host = self.url.host().unwrap_or_default();
        let port =
            self.url.port_u16().unwrap_or(if self.url.scheme_str() == Some("http") { 80 } else { 443 });
        let addresses = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
        let mut addresses: Vec<_> =
            addresses.with_context(|| format!("cannot find the host {host}"))?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }

    pub async fn connect(&self) -> anyhow::Result<Http3Client> {
        self.check()?;
        let (url, host) = (&self.url, self.url.host().unwrap_or_default());
        let addresses = self.addresses().await.map_err(|error| Exit::Unreachable.because(error))?;
        let mut first_failure = None;
        for address in addresses {
            match Http3Client::connect(address, host, &self.trust(address)?).await {
                Ok(client) => return Ok(client),
                Err(error) => first_failure.get_or_insert(error.to_string()),
            };
        }
        let cause = first_failure.unwrap_or_else(|| "it has no address".to_owned());
        let remedy = if cause.contains("certificate") {
            "Pass the authority that signed its certificate with --ca, or its --data-dir"
        } else {
            "Check that it runs and that UDP reaches it, or pass another --gateway"
        };
        Err(Exit::Unreachable.because(anyhow!("cannot reach {url} over HTTP/3: {cause}. {remedy}")))
    }

    /// The data folder, if the gateway is its own: on this machine, or checked against its authority.
    /// No other gateway is sent its password.
    pub fn own_data_dir(&self) -> Option<PathBuf> {
        if is_loopback(self.url.host().unwrap_or_default()) {
            return files::data_dir(self.data_dir.as_deref());
        }
        self.data_dir
            .clone()
            .filter(|folder| self.ca.is_none() && !self.insecure && folder.join("ca.pem").exists())
    }

    pub fn trust(&self, gateway: SocketAddr) -> anyhow::Result<Trust> {
        let local = || files::data_dir(None).filter(|_| gateway.ip().is_loopback());
        let own = self
            .data_dir
            .clone()
            .or_else(local)
            .map(|folder| folder.join("ca.pem"))
            .filter(|file| file.exists());
        trust(self.ca.as_deref().or(own.as_deref()), self.insecure)
    }
}

/// `Uri` takes a port that is too large for none at all, which would lead to another server.
pub fn names_a_server(url: &Uri) -> bool {
    url.authority().is_some_and(|server| {
        let has_login = server.as_str().contains('@');
        !has_login
            && !server.host().is_empty()
            && (server.as_str() == server.host() || server.port().is_some())
    })
}

/// `host` is as in a URL.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn trust(authority: Option<&Path>, insecure: bool) -> anyhow::Result<Trust> {
    match authority {
        _ if insecure => Ok(Trust::Anyone),
        Some(path) => std::fs::read_to_string(path)
            .map(Trust::Authority)
            .with_context(|| format!("cannot read --ca {}", path.display())),
        None => Ok(Trust::System),
    }
}

pub fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write a header as 'Name: value'")?;
    Ok((name.parse()?, value.trim().parse()?))
}

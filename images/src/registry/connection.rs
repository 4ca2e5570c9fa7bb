//! Whether a registry is reached over HTTPS, and whose certificates count.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Certificate, Client, ClientBuilder, StatusCode, Url};

use super::failure;
use crate::error::{At, Error, Result, bail};
use crate::name::Name;
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// Where Docker looks for a registry's own authorities.
const DOCKER_AUTHORITIES: &str = "/etc/docker/certs.d";

/// reqwest panics unless rustls has been given its cryptography, so every client starts here.
pub fn http_client() -> ClientBuilder {
    #[expect(deprecated, reason = "aws-lc, its successor, would be a second large C build")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if there is a provider already.
    let _ = provider.install_default();
    Client::builder().user_agent(concat!("qfaas/", env!("CARGO_PKG_VERSION")))
}

pub struct Connection {
    pub client: Client,
    /// `SCHEME://HOST[:PORT]`.
    pub origin: String,
}

impl Connection {
    pub async fn open(settings: &Settings, name: &Name) -> Result<Self> {
        let authority = name.authority();
        let host = authority.split(':').next().unwrap_or(authority);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_insecure = settings.insecure_registries.iter().any(|it| it == name.registry() || it == host);
        let authorities = authorities(settings, name)?;

        let builder = || {
            let builder = http_client()
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(SILENCE_TIMEOUT)
                .referer(false)
                // This covers redirects and the token service too.
                .https_only(!is_local && !is_insecure)
                .tls_danger_accept_invalid_certs(is_insecure);
            if is_local { builder.no_proxy() } else { builder }
        };
        // The first fails on a machine that trusts no authority at all.
        let client = builder().tls_certs_merge(authorities.clone()).build();
        let client = client.or_else(|_| builder().tls_certs_only(authorities).build());
        let client =
            client.map_err(|error| Error::new(format_args!("cannot use --registry-ca: {error:?}")))?;

        let (plain, secure) = (format!("http://{authority}"), format!("https://{authority}"));
        let probe = async |origin: &str| client.get(format!("{origin}/v2/")).send().await;
        let is_plain = if is_local {
            match probe(&plain).await {
                // That is how Go and nginx answer plain text on a TLS port.
                Ok(response) => response.status() != StatusCode::BAD_REQUEST,
                Err(error) if error.is_timeout() => return Err(failure::of_transport(error)),
                Err(_) => false,
            }
        } else {
            is_insecure && probe(&secure).await.is_err()
        };
        Ok(Self { client, origin: if is_plain { plain } else { secure } })
    }

    pub fn is_origin_of(&self, url: &Url) -> bool {
        Url::parse(&self.origin).is_ok_and(|own| own.origin() == url.origin())
    }
}

fn authorities(settings: &Settings, name: &Name) -> Result<Vec<Certificate>> {
    let dockers = fs::read_dir(Path::new(DOCKER_AUTHORITIES).join(name.registry())).into_iter().flatten();
    let dockers = dockers.flatten().map(|entry| entry.path());
    let dockers: Vec<PathBuf> =
        dockers.filter(|file| file.extension().is_some_and(|it| it == "crt")).collect();
    let mut all = Vec::new();
    for file in settings.authorities.iter().chain(&dockers) {
        match Certificate::from_pem_bundle(&fs::read(file).at(file)?) {
            Ok(certificates) if !certificates.is_empty() => all.extend(certificates),
            _ => bail!("{} holds no PEM certificate, which a registry's authority must be", file.display()),
        }
    }
    Ok(all)
}

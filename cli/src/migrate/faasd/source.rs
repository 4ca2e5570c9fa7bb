//! Reads faasd through the OpenFaaS API. It can send nothing but GET.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use http::header::AUTHORIZATION;
use qfaas_api::function::DEFAULT_NAMESPACE;
use qfaas_api::openfaas::FunctionNamespace;
use reqwest::{Certificate, Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Options;
use crate::exit::Exit;
use crate::output::inert;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Source {
    client: Client,
    url: Url,
    /// `USER:PASSWORD` in base64.
    login: Option<String>,
}

/// All that faasd has in one namespace.
pub struct Contents {
    pub namespace: FunctionNamespace,
    pub secrets: BTreeSet<String>,
    /// Statuses, unread, so that an odd one stops no other.
    pub functions: Vec<Value>,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

pub fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("write the gateway's URL, such as http://127.0.0.1:8080")?;
    if url.password().is_some() { Err("give the password with --from-password-file") } else { Ok(url) }
}

pub fn is_loopback(url: &Url) -> bool {
    crate::client::is_loopback(url.host_str().unwrap_or_default())
}

impl Source {
    pub fn new(url: &Url, options: &Options) -> anyhow::Result<Self> {
        let mut client =
            qfaas_images::http_client().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if let Some(file) = &options.from_ca {
            let pem = crate::files::read_pem("--from-ca", file)?;
            client = client.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes())?);
        } else if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        if is_loopback(url) {
            client = client.no_proxy();
        }
        let login = match &options.from_password_file {
            Some(file) => {
                let password = std::fs::read_to_string(file)
                    .with_context(|| format!("cannot read --from-password-file {}", file.display()))?;
                let user = options.from_username.as_deref().unwrap_or("admin");
                Some(STANDARD.encode(format!("{user}:{}", password.trim())))
            }
            None => saved_login(url),
        };
        Ok(Self { client: client.build()?, url: url.clone(), login })
    }

    pub async fn read(&self) -> anyhow::Result<Vec<Contents>> {
        let mut names: BTreeSet<String> = self.get(&["namespaces"], None).await?.unwrap_or_default();
        if names.is_empty() {
            names.insert(DEFAULT_NAMESPACE.to_owned());
        }
        let mut all = Vec::new();
        for name in names {
            let lacks =
                |what| anyhow!("{} does not list {what}: check that --from is faasd's gateway", self.url);
            let functions = self.get(&["functions"], Some(&name)).await?.ok_or_else(|| lacks("functions"))?;
            let secrets: Vec<Named> =
                self.get(&["secrets"], Some(&name)).await?.ok_or_else(|| lacks("secrets"))?;
            // Not every version has labels for namespaces.
            let described = self.get(&["namespace", &name], None).await.ok().flatten().unwrap_or_default();
            let secrets = secrets.into_iter().map(|secret| secret.name).collect();
            all.push(Contents { namespace: FunctionNamespace { name, ..described }, secrets, functions });
        }
        Ok(all)
    }

    /// `None` if there is no such route.
    async fn get<T: DeserializeOwned + Default>(
        &self,
        route: &[&str],
        namespace: Option<&str>,
    ) -> anyhow::Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("--from has no host"))?
            .pop_if_empty()
            .push("system")
            .extend(route);
        if let Some(namespace) = namespace {
            url.query_pairs_mut().append_pair("namespace", namespace);
        }
        let mut request = self.client.get(url.clone());
        if let Some(login) = &self.login {
            request = request.header(AUTHORIZATION, format!("Basic {login}"));
        }
        let unreachable = |error: reqwest::Error| {
            let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
            Exit::Unreachable
                .because(anyhow!("cannot read {url}: {cause}. Check --from, and that faasd runs"))
        };
        let mut answer = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(unreachable)? {
            ensure!(
                body.len() + chunk.len() <= MAX_ANSWER_BYTES,
                "{url} gives more than {MAX_ANSWER_BYTES} bytes"
            );
            body.extend_from_slice(&chunk);
        }
        match answer.status() {
            // Go writes an empty list as null.
            StatusCode::OK => match serde_json::from_slice::<Option<T>>(&body) {
                Ok(value) => Ok(Some(value.unwrap_or_default())),
                Err(error) => bail!("{url} is not the OpenFaaS API: {:.200}", inert(&error.to_string())),
            },
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => Ok(None),
            StatusCode::UNAUTHORIZED => Err(Exit::Denied.because(anyhow!(
                "faasd {}. Give --from-password-file, or use `faas-cli login` as this user",
                if self.login.is_some() { "refused the password" } else { "needs its password" }
            ))),
            status => bail!("{url} answered {status}: {:.200}", inert(String::from_utf8_lossy(&body).trim())),
        }
    }
}

/// What `faas-cli login` has stored for exactly this gateway.
fn saved_login(url: &Url) -> Option<String> {
    #[derive(Deserialize)]
    struct Config {
        auths: Vec<Saved>,
    }
    #[derive(Deserialize)]
    struct Saved {
        gateway: String,
        auth: String,
        token: String,
    }
    let folder = std::env::var_os("OPENFAAS_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".openfaas")))?;
    let config: Config =
        serde_saphyr::from_str(&std::fs::read_to_string(folder.join("config.yml")).ok()?).ok()?;
    let fits = |saved: &Saved| saved.auth == "basic" && Url::parse(&saved.gateway).is_ok_and(|it| it == *url);
    config.auths.into_iter().find(fits).map(|saved| saved.token)
}

//! Logins, from a function's pull secrets or from Docker's configuration.

use std::collections::BTreeMap;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::error::{At, Error, Result};
use crate::manifest::or_default;
use crate::name::Name;
use crate::settings::Settings;

const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HELPER_BYTES: u64 = 1 << 20;
/// The name under which Docker keeps the login for Docker Hub.
const HUB: &str = "https://index.docker.io/v1/";

pub enum Login {
    Password {
        user: String,
        password: String,
    },
    /// An OAuth refresh token.
    Identity(String),
    /// One that the registry takes as it is.
    Token(String),
}

pub struct Credentials {
    pub login: Option<Login>,
    /// Where it was found, or looked for.
    pub origin: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    #[serde(deserialize_with = "or_default")]
    auths: BTreeMap<String, Entry>,
    #[serde(deserialize_with = "or_default")]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
    registrytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

/// Whether a secret is a Docker configuration with logins.
pub fn is_pull_secret(value: &[u8]) -> bool {
    pull_secret(value).is_some()
}

fn pull_secret(value: &[u8]) -> Option<DockerConfig> {
    let config = serde_json::from_slice::<DockerConfig>(value).ok();
    config.filter(|config| config.auths.values().any(|entry| entry.login().is_some()))
}

pub async fn find(settings: &Settings, name: &Name, secrets: &[Vec<u8>]) -> Result<Credentials> {
    // A secret's credential helpers are ignored: whoever deploys must not choose a program for root to run.
    if let Some(login) = secrets.iter().find_map(|value| closest(&pull_secret(value)?.auths, name)?.login()) {
        return Ok(Credentials { login: Some(login), origin: "the function's pull secret".into() });
    }
    let Some(file) = settings.docker_config.as_ref().map(|folder| folder.join("config.json")) else {
        return Ok(Credentials { login: None, origin: "any --docker-config".into() });
    };
    let mut origin = file.display().to_string();
    let config: DockerConfig = match std::fs::read(&file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => DockerConfig::default(),
        // The parser's own message may quote a password.
        read => serde_json::from_slice(&read.at(&file)?).map_err(|error| {
            Error::new(format_args!("{origin} is not a Docker configuration: mend its line {}", error.line()))
        })?,
    };
    let helper = closest(&config.cred_helpers, name).or(config.creds_store.as_ref());
    if let Some(program) = helper.filter(|it| !it.is_empty()).map(|it| format!("docker-credential-{it}")) {
        let server = if name.registry() == "docker.io" { HUB } else { name.registry() };
        let asked = tokio::time::timeout(HELPER_TIMEOUT, ask_helper(&program, server)).await;
        match asked.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(None) => {}
            Ok(login) => return Ok(Credentials { login, origin: program }),
            // A public image needs no login.
            Err(error) => origin = format!("{origin}, whose {program} failed ({error})"),
        }
    }
    Ok(Credentials { login: closest(&config.auths, name).and_then(Entry::login), origin })
}

/// Keys are hosts or URLs, and may have a part of the repository's path. The longest that fits wins.
pub fn closest<'a, T>(by_registry: &'a BTreeMap<String, T>, name: &Name) -> Option<&'a T> {
    let wanted = format!("{}/{}/", name.registry(), name.repository());
    let scopes = by_registry.iter().map(|(key, value)| {
        let key = key.split_once("://").map_or(key.as_str(), |(_, rest)| rest).trim_end_matches('/');
        let (host, path) = key.split_once('/').unwrap_or((key, ""));
        let host =
            if ["index.docker.io", "registry-1.docker.io"].contains(&host) { "docker.io" } else { host };
        let is_whole = ["", "v1", "v2"].contains(&path);
        (if is_whole { format!("{host}/") } else { format!("{host}/{path}/") }, value)
    });
    scopes
        .filter(|(scope, _)| wanted.starts_with(scope))
        .max_by_key(|(scope, _)| scope.len())
        .map(|(_, it)| it)
}

impl Entry {
    fn login(&self) -> Option<Login> {
        if !self.registrytoken.is_empty() {
            return Some(Login::Token(self.registrytoken.clone()));
        }
        if !self.identitytoken.is_empty() {
            return Some(Login::Identity(self.identitytoken.clone()));
        }
        let pair = STANDARD_NO_PAD.decode(self.auth.trim().trim_end_matches('=')).unwrap_or_default();
        let pair = String::from_utf8(pair).unwrap_or_default();
        let (user, password) = pair.split_once(':').unwrap_or((&self.username, &self.password));
        (!password.is_empty()).then(|| Login::Password { user: user.into(), password: password.into() })
    }
}

async fn ask_helper(program: &str, server: &str) -> io::Result<Option<Login>> {
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let (mut child, mut output) = (command.spawn()?, Vec::new());
    if let Some(mut input) = child.stdin.take() {
        // One that needs no input may be gone already.
        let _ = input.write_all(server.as_bytes()).await;
    }
    if let Some(answer) = child.stdout.take() {
        answer.take(MAX_HELPER_BYTES).read_to_end(&mut output).await?;
    }
    let status = child.wait().await?;
    match serde_json::from_slice(&output) {
        Ok(HelperAnswer { secret, .. }) if secret.is_empty() => Ok(None),
        Ok(HelperAnswer { username, secret }) if username == "<token>" => Ok(Some(Login::Identity(secret))),
        Ok(HelperAnswer { username, secret }) => {
            Ok(Some(Login::Password { user: username, password: secret }))
        }
        Err(_) if output.starts_with(b"credentials not found") => Ok(None),
        Err(_) => Err(io::Error::other(format!("it gave no login, and ended with {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_path() {
        let keys = [HUB, "ghcr.io", "ghcr.io/team", "https://quay.io/v2/", "local:5000"];
        let logins = keys.map(|key| (key.to_owned(), key)).into();
        for (image, key) in [
            ("alpine", Some(HUB)),
            ("ghcr.io/team/fn", Some("ghcr.io/team")),
            ("ghcr.io/teammate/fn", Some("ghcr.io")),
            ("quay.io/a/b", Some("https://quay.io/v2/")),
            ("local:5000/fn", Some("local:5000")),
            ("local:50001/fn", None),
            ("ghcr.io.example.com/fn", None),
        ] {
            assert_eq!(closest(&logins, &Name::parse(image).unwrap()).copied(), key, "{image}");
        }
    }

    #[test]
    fn only_a_configuration_with_a_login_is_a_pull_secret() {
        assert!(is_pull_secret(br#"{"auths": {"ghcr.io": {"auth": "YTpi"}}}"#));
        for other in ["hunter2", "{}", "[]", r#"{"auths": {"a": {}}}"#, r#"{"credsStore": "x"}"#] {
            assert!(!is_pull_secret(other.as_bytes()), "{other}");
        }
    }
}

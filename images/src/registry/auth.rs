//! Answers a registry's challenge: with the login itself, or with a token that the login buys.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_auth::{ChallengeParser, ChallengeRef};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Url};
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use super::credentials::{self, Credentials, Login};
use super::{failure, read_body};
use crate::error::{Error, Result};
use crate::name::Name;
use crate::settings::Settings;

const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// It serves one pull, so one function's login never opens a registry to another's.
pub struct Authorizer<'a> {
    settings: &'a Settings,
    name: &'a Name,
    secrets: &'a [Vec<u8>],
    /// Looked for at the first challenge, since that may run a program.
    credentials: OnceCell<Credentials>,
    authorization: Mutex<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Authorizer<'a> {
    pub fn new(settings: &'a Settings, name: &'a Name, secrets: &'a [Vec<u8>]) -> Self {
        Self { settings, name, secrets, credentials: OnceCell::new(), authorization: Mutex::new(None) }
    }

    pub async fn current(&self) -> Option<HeaderValue> {
        self.authorization.lock().await.clone()
    }

    /// What to send after `refused` got these headers, if anything else is worth a try.
    pub async fn answer(
        &self,
        client: &Client,
        headers: &HeaderMap,
        refused: Option<HeaderValue>,
    ) -> Result<Option<HeaderValue>> {
        let mut current = self.authorization.lock().await;
        if *current != refused {
            // Another layer's download has renewed it.
            return Ok(current.clone());
        }
        let find = || credentials::find(self.settings, self.name, self.secrets);
        let login = self.credentials.get_or_try_init(find).await?.login.as_ref();
        let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges = texts.flat_map(ChallengeParser::new).flatten();
        let value = match (challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")), login) {
            (_, Some(Login::Token(token))) => format!("Bearer {token}"),
            (Some(challenge), _) => format!("Bearer {}", self.fetch_token(client, &challenge, login).await?),
            (None, Some(Login::Password { user, password })) => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
            }
            (None, _) => return Ok(None),
        };
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| Error::new("the registry's token can't be sent in a header"))?;
        value.set_sensitive(true);
        Ok(Some(current.insert(value).clone()))
    }

    /// For a refusal.
    pub fn advice(&self) -> String {
        let registry = self.name.registry();
        match self.credentials.get() {
            Some(Credentials { login: Some(_), origin }) => {
                format!("Check the image's name, and that the login from {origin} may pull it")
            }
            Some(Credentials { login: None, origin }) => format!(
                "Check the image's name. No login for {registry} was found in {origin}: \
                 use `docker login {registry}`, or give the function a pull secret"
            ),
            None => format!("Check the image's name, and that {registry} serves this machine"),
        }
    }

    async fn fetch_token(
        &self,
        client: &Client,
        challenge: &ChallengeRef<'_>,
        login: Option<&Login>,
    ) -> Result<String> {
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let realm =
            realm.ok_or_else(|| Error::new("the registry wants a token, and does not say from where"))?;
        let mut url = realm.clone();
        url.query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.name.repository()))
            .extend_pairs(parameter("service").map(|service| ("service", service)));
        let request = match login {
            Some(Login::Password { user, password }) => client.get(url).basic_auth(user, Some(password)),
            Some(Login::Identity(token)) => {
                let grant =
                    [("grant_type", "refresh_token"), ("client_id", "qfaas"), ("refresh_token", token)];
                url.query_pairs_mut().extend_pairs(grant);
                let form = url.query().unwrap_or_default().to_owned();
                client.post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            Some(Login::Token(_)) | None => client.get(url),
        };
        let response = request.send().await.map_err(failure::of_transport)?;
        if !response.status().is_success() {
            return Err(failure::of_answer(response, &self.advice()).await.during("cannot get a token"));
        }
        let grant = serde_json::from_slice::<Grant>(&read_body(response, MAX_TOKEN_BYTES).await?).ok();
        let token =
            grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        token.ok_or_else(|| Error::new("the registry's token service answered with no token"))
    }
}

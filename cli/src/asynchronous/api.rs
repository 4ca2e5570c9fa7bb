//! Requests to the gateway's routes for queued calls.

use std::cell::RefCell;
use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use qfaas_api::asynchronous::{AsyncCall, CallList};
use qfaas_transport::{Body, Http3Client, headers};
use serde::de::DeserializeOwned;

use crate::client::GatewayOptions;
use crate::exit::Exit;
use crate::flags::read_login;
use crate::output::inert;

pub const CALLS: &str = "/system/async/calls";
const PAGE: usize = 500;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: usize = 1 << 30;
const MAX_QUOTED_BYTES: usize = 8 << 10;

/// Of a queued call. It is safe in a path and on a terminal.
#[derive(Clone)]
pub struct Id(String);

impl FromStr for Id {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let is_plain =
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_plain, "it is not a queued call's id. Find that with `qfaas async list --call-id TEXT`");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(clap::Args)]
pub struct Login {
    /// The folder with basic-auth-user and basic-auth-password [default: the data folder]
    #[arg(long, env = "secret_mount_path", value_name = "DIR", global = true)]
    secret_mount_path: Option<PathBuf>,
    /// The API's password. Others can read a command line, so prefer the variable
    #[arg(long, env = "QFAAS_PASSWORD", hide_env_values = true, global = true)]
    password: Option<String>,
    /// The user that --password is for
    #[arg(long, env = "QFAAS_USERNAME", default_value = "admin", value_name = "NAME", global = true)]
    username: String,
}

impl Login {
    /// The header's value, unless no password is to be found. `data_dir` must be the gateway's own.
    pub fn authorization(&self, data_dir: Option<PathBuf>) -> anyhow::Result<Option<String>> {
        let basic =
            |user: &str, password: &str| format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        if let Some(password) = &self.password {
            return Ok(Some(basic(&self.username, password)));
        }
        let Some(folder) = self.secret_mount_path.clone().or(data_dir) else { return Ok(None) };
        let login = read_login(&folder, self.secret_mount_path.is_some())?;
        Ok(login.map(|login| basic(&login.user, &login.password.0)))
    }
}

/// The gateway's refusal of one call, which says nothing of the next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

pub struct Filter<'a> {
    pub state: Option<&'a str>,
    pub function: Option<&'a str>,
    pub call_id: Option<&'a str>,
}

pub struct Api<'a> {
    gateway: &'a GatewayOptions,
    login: &'a Login,
    client: RefCell<Rc<Http3Client>>,
}

impl<'a> Api<'a> {
    pub async fn connect(gateway: &'a GatewayOptions, login: &'a Login) -> anyhow::Result<Self> {
        Ok(Self { gateway, login, client: RefCell::new(Rc::new(gateway.connect().await?)) })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        serde_json::from_slice(&self.send(Method::GET, path).await?).map_err(|error| {
            anyhow!(
                "cannot read the answer: {}. Check that --gateway is qfaas, of this version",
                inert(&error.to_string())
            )
        })
    }

    /// Up to `limit`, over as many pages as it takes.
    pub async fn list(&self, filter: &Filter<'_>, limit: usize) -> anyhow::Result<Vec<AsyncCall>> {
        let (mut calls, mut after) = (Vec::new(), None);
        while calls.len() < limit {
            let mut path = format!("{CALLS}?limit={}", PAGE.min(limit - calls.len()));
            let Filter { state, function, call_id } = *filter;
            for (name, value) in
                [("state", state), ("function", function), ("callId", call_id), ("after", after.as_deref())]
            {
                path.extend(
                    value.map(|value| format!("&{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))),
                );
            }
            let page: CallList = self.get(&path).await?;
            calls.extend(page.calls);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(calls)
    }

    pub async fn send(&self, method: Method, path: &str) -> anyhow::Result<Bytes> {
        self.send_body(method, path, Body::empty()).await
    }

    /// The body of a 2xx.
    pub async fn send_body(&self, method: Method, path: &str, body: Body) -> anyhow::Result<Bytes> {
        let mut request =
            Request::builder().method(method).uri(format!("{}{path}", self.gateway.path_prefix()));
        let login = if path.starts_with("/system/") {
            self.login.authorization(self.gateway.own_data_dir())?
        } else {
            None
        };
        if let Some(login) = &login {
            request = request.header(AUTHORIZATION, login);
        }
        let exchange = async {
            let answer = self.client().await?.send(request.body(body)?).await;
            let answer = answer.context("no answer from the gateway")?;
            match answer.status() {
                status if status.is_success() => {
                    let body = Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await;
                    Ok(body.map_err(|cut| anyhow!("the answer broke off: {cut}"))?.to_bytes())
                }
                StatusCode::UNAUTHORIZED => Err(Exit::Denied.because(anyhow!(
                    "the gateway {}. Set QFAAS_PASSWORD, or pass its --data-dir or --secret-mount-path",
                    if login.is_some() { "refused the password" } else { "needs its password" }
                ))),
                status if status.is_client_error() => Err(Refused(explain(answer).await).into()),
                _ => bail!(explain(answer).await),
            }
        };
        let in_time = tokio::time::timeout(ANSWER_TIMEOUT, exchange).await;
        in_time.map_err(|_| anyhow!("the gateway did not answer within {ANSWER_TIMEOUT:?}"))?
    }

    /// A long wait may outlast a connection.
    async fn client(&self) -> anyhow::Result<Rc<Http3Client>> {
        if !self.client.borrow().is_usable() {
            self.client.replace(Rc::new(self.gateway.connect().await?));
        }
        Ok(Rc::clone(&self.client.borrow()))
    }
}

/// A refusal, in one line.
pub async fn explain(answer: Response<Body>) -> String {
    let (head, body) = answer.into_parts();
    let code = head.headers.get(headers::ERROR).and_then(|code| code.to_str().ok());
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let text =
        Limited::new(body, MAX_QUOTED_BYTES).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    inert(&format!("the gateway answered {}{code}: {}", head.status, String::from_utf8_lossy(&text).trim()))
}

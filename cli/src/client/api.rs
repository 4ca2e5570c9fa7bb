//! Requests to a gateway's API, over HTTP/3.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use qfaas_transport::{Body, Http3Client, headers};
use serde::de::DeserializeOwned;

use super::{GatewayOptions, Login};
use crate::exit::Exit;
use crate::output::inert;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: usize = 1 << 30;
const MAX_QUOTED_BYTES: usize = 8 << 10;

/// The gateway's refusal of one call, which says nothing of the next.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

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

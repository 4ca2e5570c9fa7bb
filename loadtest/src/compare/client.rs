//! The measuring client of one gateway.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Method, Request};
use qfaas_api::openfaas::{DeleteFunction, FunctionDeployment, FunctionSpec, FunctionStatus};
use qfaas_transport::Body;
use tokio::time::{sleep, timeout};

use super::variant::Variant;
use super::{Plan, stack};
use crate::client::{Channel, Endpoint, read_body};
use crate::statistics::Failure;

const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// One caller, with its own warm connection, which never crosses the delay line.
pub struct Caller {
    channel: Channel,
    variant: Variant,
    payload: Bytes,
    timeout: Duration,
    authorization: String,
}

impl Caller {
    pub fn new(plan: &Plan, variant: Variant, gateway: Endpoint, credentials: &str, payload: Bytes) -> Self {
        let authorization = format!("Basic {}", boring::base64::encode_block(credentials.as_bytes()));
        Self { channel: Channel::new(gateway), variant, payload, timeout: plan.timeout, authorization }
    }

    /// Times one call to `function`, the head of a chain of that length, and then checks the answer.
    pub async fn call(&self, function: &str, chain: usize) -> Result<Duration, Failure> {
        let request = Request::post(format!("/function/{function}")).body(Body::from(self.payload.clone()));
        let request = request.map_err(|error| Failure::new("request", error))?;
        let started = Instant::now();
        let (headers, body) = self.exchange(request).await?;
        let latency = started.elapsed();
        self.variant.check(chain, &self.payload, &headers, &body).map(|()| latency)
    }

    /// Deploys a native function, and waits until its replica is ready.
    pub async fn deploy(&self, name: &str) -> anyhow::Result<()> {
        let (command, env_vars) = stack::native_function()?;
        let spec = FunctionSpec { env_process: Some(command), env_vars, ..FunctionSpec::default() };
        let deployment = FunctionDeployment { service: name.to_owned(), spec };
        self.api(Method::POST, serde_json::to_vec(&deployment)?).await?;
        let deadline = Instant::now() + self.timeout;
        while Instant::now() < deadline {
            let listed: Vec<FunctionStatus> =
                serde_json::from_slice(&self.api(Method::GET, Vec::new()).await?)?;
            match listed.into_iter().find(|status| status.name == name) {
                Some(FunctionStatus { available_replicas: 1.., .. }) => return Ok(()),
                Some(FunctionStatus { problem: Some(problem), .. }) => {
                    bail!("{name} cannot start: {problem}")
                }
                _ => sleep(STATUS_POLL_INTERVAL).await,
            }
        }
        bail!("{name} was not ready within {:?}; --timeout sets the limit", self.timeout)
    }

    pub async fn delete(&self, name: &str) -> anyhow::Result<()> {
        let deletion = DeleteFunction { function_name: name.to_owned(), namespace: None };
        self.api(Method::DELETE, serde_json::to_vec(&deletion)?).await.map(drop)
    }

    async fn api(&self, method: Method, json: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let request = Request::builder().method(&method).uri("/system/functions");
        let request =
            request.header(AUTHORIZATION, &self.authorization).header(CONTENT_TYPE, "application/json");
        let answer = self.exchange(request.body(Body::from(Bytes::from(json)))?).await;
        Ok(answer.with_context(|| format!("{method} /system/functions"))?.1.concat())
    }

    async fn exchange(&self, request: Request<Body>) -> Result<(HeaderMap, Vec<Bytes>), Failure> {
        let exchange = async {
            let (head, body) = self.channel.send(request).await?.into_parts();
            let mut pieces = Vec::new();
            read_body(body, |piece| pieces.push(piece)).await?;
            Ok((head.headers, pieces))
        };
        timeout(self.timeout, exchange).await.unwrap_or_else(|_| Err(Failure::timeout(self.timeout)))
    }
}

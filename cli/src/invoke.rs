//! `qfaas invoke`: one call over HTTP/3, streamed both ways.

use std::io::{ErrorKind, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use bytes::{Bytes, BytesMut};
use http::header::CONTENT_LENGTH;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use qfaas_api::function::FunctionId;
use qfaas_transport::{Body, headers};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{self, GatewayOptions};
use crate::runtime;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas invoke greet -d Ada\n  \
    qfaas invoke 'resize/small?format=png' < photo.jpg > small.png\n  \
    qfaas invoke --async render -d 7 --callback https://example.com/done")]
pub struct Options {
    /// The function, with a path and a query if it takes them
    #[arg(value_name = "NAME[/PATH][?QUERY]")]
    function: String,
    /// The body [default: standard input, unless that is a terminal]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    data: Option<String>,
    /// The request's method
    #[arg(short = 'X', long, default_value = "POST")]
    method: Method,
    /// Add a header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = client::header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Print the status and the headers before the body
    #[arg(short, long)]
    include: bool,
    /// Queue the call, and print its id
    #[arg(short = 'a', long = "async")]
    queued: bool,
    /// Where a queued call's last answer is posted: a URL, or a public function
    #[arg(long, requires = "queued", value_name = "URL", value_parser = callback)]
    callback: Option<HeaderValue>,
    #[command(flatten)]
    gateway: GatewayOptions,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let fate = if self.queued { "the call may have been queued" } else { "the call is cancelled" };
        let outcome = runtime::run(async {
            let (mut interrupt, mut terminate) =
                (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            tokio::select! {
                outcome = self.call() => outcome,
                _ = interrupt.recv() => Err(anyhow!("interrupted: {fate}")),
                _ = terminate.recv() => Err(anyhow!("terminated: {fate}")),
            }
        })?;
        outcome.map(|()| ExitCode::SUCCESS)
    }

    async fn call(self) -> anyhow::Result<()> {
        let request = self.request()?;
        let client = self.gateway.connect().await?;
        let mut response = client.send(request).await.context("no answer from the gateway")?;
        if self.queued {
            response = id_as_body(response).await?;
        }
        let (status, code) = (response.status(), response.headers().get(headers::ERROR).cloned());
        match print(response, self.include).await {
            Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => {}
            printed => printed?,
        }
        match code.as_ref().and_then(|code| code.to_str().ok()) {
            _ if status.as_u16() < 400 => Ok(()),
            Some(code) => bail!("the gateway answered {status} ({code})"),
            None => bail!("the function answered {status}"),
        }
    }

    fn request(&self) -> anyhow::Result<Request<Body>> {
        let prefix = self.gateway.path_prefix();
        let route = if self.queued { "async-function" } else { "function" };
        let target = Uri::try_from(format!("{prefix}/{route}/{}", self.function))
            .with_context(|| format!("{:?} can't stand in a URL: percent-encode it", self.function))?;
        let mut request = Request::new(Body::empty());
        (*request.method_mut(), *request.uri_mut()) = (self.method.clone(), target);
        *request.headers_mut() = self.header.iter().cloned().collect();
        if let Some(url) = &self.callback {
            request.headers_mut().insert("x-callback-url", url.clone());
        }
        if let Some(text) = &self.data {
            request.headers_mut().insert(CONTENT_LENGTH, text.len().into());
            *request.body_mut() = text.clone().into();
        } else if !self.method.is_safe() && !std::io::stdin().is_terminal() {
            *request.body_mut() = standard_input();
        }
        Ok(request)
    }
}

/// Scripts take standard output for the id, so a refusal stays out of it.
async fn id_as_body(response: Response<Body>) -> anyhow::Result<Response<Body>> {
    match response
        .headers()
        .get(headers::ASYNC_ID)
        .and_then(|id| id.to_str().ok())
        .map(|id| format!("{id}\n"))
    {
        Some(id) if response.status() == StatusCode::ACCEPTED => Ok(response.map(|_| id.into())),
        _ => bail!(client::explain(response).await),
    }
}

fn callback(text: &str) -> anyhow::Result<HeaderValue> {
    if text.contains("://") {
        return Ok(text.parse()?);
    }
    let name = text.split(['/', '?']).next().unwrap_or_default();
    FunctionId::parse(name).map_err(|_| anyhow!("write an http:// or https:// URL, or a function's name"))?;
    Ok(format!("http://gateway:8080/function/{text}").parse()?)
}

fn standard_input() -> Body {
    let chunks = futures_util::stream::try_unfold(tokio::io::stdin(), async |mut input| {
        let mut chunk = BytesMut::with_capacity(64 << 10);
        let length = input.read_buf(&mut chunk).await?;
        Ok::<_, std::io::Error>((length > 0).then(|| (Frame::<Bytes>::data(chunk.freeze()), input)))
    });
    Body::boxed(StreamBody::new(chunks))
}

async fn print(response: Response<Body>, with_head: bool) -> anyhow::Result<()> {
    let (head, mut body) = response.into_parts();
    let mut output = tokio::io::stdout();
    if with_head {
        let mut text = format!("HTTP/3 {}\n", head.status).into_bytes();
        for (name, value) in &head.headers {
            text.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat());
        }
        text.push(b'\n');
        output.write_all(&text).await?;
        output.flush().await?;
    }
    while let Some(frame) = body.frame().await {
        if let Ok(data) = frame.map_err(|cut| anyhow!("the answer broke off: {cut}"))?.into_data() {
            output.write_all(&data).await?;
            output.flush().await?;
        }
    }
    Ok(())
}

fn is_closed_pipe(error: &std::io::Error) -> bool {
    error.kind() == ErrorKind::BrokenPipe
}

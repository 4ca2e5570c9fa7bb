//! `qfaas loadtest run`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::value_parser;
use http::{HeaderName, HeaderValue, Method, Uri};
use qfaas_api::duration;
use qfaas_loadtest::run::{Length, Plan, Progress};
use qfaas_loadtest::{Protocol, Unreachable, report, size};

use super::{Bar, body_size};
use crate::exit::Exit;
use crate::flags::values::time_limit;
use crate::{client, files, output};

const DEFAULT_CONCURRENCY: u16 = 10;
const DEFAULT_CONCURRENCY_AT_A_RATE: u16 = 256;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  qfaas loadtest run http://127.0.0.1:8080/function/greet -c 50 -d 30s\n  \
    qfaas loadtest run https://127.0.0.1:8443/function/greet --http 3 --ca ca.pem --rate 1000 --json"
)]
pub struct Options {
    /// What to call, such as http://127.0.0.1:8080/function/NAME
    url: Uri,
    /// The version of HTTP: 1.1, 2 or 3
    #[arg(long, value_name = "VERSION", default_value = "1.1")]
    http: Protocol,
    /// Requests in flight; with --rate, the most that may be [default: 10, or 256 with --rate]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// Start this many requests a second, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// How long to measure
    #[arg(short, long, default_value = "10s", value_parser = time_limit)]
    duration: Duration,
    /// Measure this many requests, however long they take
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// How long to send the same load, unmeasured, beforehand
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::parse)]
    warmup: Duration,
    /// How long a request may take, from when it was due to its answer's last byte
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = time_limit)]
    timeout: Duration,
    /// Send a body of this size, such as 512, 16KiB or 1MiB
    #[arg(long, value_parser = body_size)]
    size: Option<usize>,
    /// Send this file as the body
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    body: Option<PathBuf>,
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    method: Option<Method>,
    /// Add a header; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = client::header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Trust the certificate authority in this PEM file, instead of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Accept any certificate
    #[arg(long, conflicts_with = "ca")]
    insecure: bool,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let trust = client::trust(self.ca.as_deref(), self.insecure)?;
        let body = self.body.as_deref().map(read_body).transpose()?.or(self.size.map(size::payload));
        let usual = if self.rate.is_some() { DEFAULT_CONCURRENCY_AT_A_RATE } else { DEFAULT_CONCURRENCY };
        let plan = Plan {
            url: self.url,
            protocol: self.http,
            method: self.method.unwrap_or(if body.is_some() { Method::POST } else { Method::GET }),
            headers: self.header.into_iter().collect(),
            body: body.unwrap_or_default(),
            concurrency: self.concurrency.unwrap_or(usual).into(),
            rate: self.rate,
            warmup: self.warmup,
            length: self.requests.map_or(Length::Time(self.duration), Length::Requests),
            timeout: self.timeout,
        };
        let bar = Bar::new()?;
        let summary =
            qfaas_loadtest::run::run(plan, trust, move |Progress { warming_up, done, requests, errors }| {
                bar.show(
                    done,
                    if warming_up {
                        "warming up".into()
                    } else {
                        format!("{requests} requests, {errors} failed")
                    },
                );
            });
        let summary = summary.map_err(|error| {
            if error.is::<Unreachable>() { Exit::Unreachable.because(error) } else { error }
        })?;
        if self.json { output::json(&summary) } else { output::line(report::run_text(&summary)) }?;
        ensure!(summary.succeeded > 0, "no request succeeded");
        Ok(ExitCode::SUCCESS)
    }
}

fn read_body(path: &Path) -> anyhow::Result<Bytes> {
    let body = files::read_at_most(path, size::MAX_BYTES)
        .with_context(|| format!("cannot read --body {}", path.display()))?
        .with_context(|| format!("--body is too large: the limit is {}", size::display(size::MAX_BYTES)))?;
    Ok(body.into())
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0.001..=1e6).contains(rate))
        .ok_or("write a number from 0.001 to 1000000")
}

//! `/_/health`, `/_/ready` and the lock file: how an orchestrator learns whether to send calls.

use std::cell::Cell;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use qfaas_transport::Body;
use tokio::time::{Instant, sleep, timeout};

use crate::calls::Calls;
use crate::errors::{handler_error, wrong_method};
use crate::modes::Mode;
use crate::settings::ProbeSettings;

const READY_PATH_WAIT: Duration = Duration::from_secs(10);
pub const READY_PATH_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    Health,
    Ready,
    WrongMethod,
}

impl Probe {
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let probe = match request.uri().path() {
            "/_/health" => Self::Health,
            "/_/ready" => Self::Ready,
            _ => return None,
        };
        Some(if matches!(*request.method(), Method::GET | Method::HEAD) { probe } else { Self::WrongMethod })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Starting,
    Serving,
    /// The lock file could not be written, so its absence says nothing.
    ServingWithoutLock,
    Stopping,
}

pub struct Probes {
    settings: ProbeSettings,
    stage: Cell<Stage>,
}

impl Probes {
    pub fn new(settings: ProbeSettings) -> Self {
        let probes = Self { settings, stage: Cell::new(Stage::Starting) };
        if !probes.settings.suppress_lock {
            // A restarted container may find the one that it wrote before it was killed.
            probes.remove_lock();
        }
        probes
    }

    pub fn pass(&self) {
        if self.is_stopping() {
            return;
        }
        self.stage.set(Stage::Serving);
        let Some(path) = &self.settings.lock_file else { return };
        if self.settings.suppress_lock {
            tracing::warn!("suppress_lock is set: probes fail until something creates {}", path.display());
        } else if let Err(error) = write_lock(path) {
            tracing::warn!(
                "can't write {}: {error}. /_/health works without it, but --run-healthcheck fails. \
                 Point TMPDIR at a folder that can be written",
                path.display()
            );
            self.stage.set(Stage::ServingWithoutLock);
        }
    }

    /// From here on every probe fails.
    pub fn fail(&self) {
        if self.stage.replace(Stage::Stopping) != Stage::Stopping {
            self.remove_lock();
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stage.get() == Stage::Stopping
    }

    pub async fn answer(&self, probe: Probe, calls: &Calls, mode: Option<&Mode>) -> Response<Body> {
        match (probe, self.trouble(), mode.zip(self.settings.ready_path.as_ref())) {
            (Probe::WrongMethod, ..) => wrong_method("GET, HEAD"),
            (_, Some(trouble), _) => not_ready(trouble),
            (Probe::Health, ..) => {
                let mut response = Response::new(Body::from(String::from("OK")));
                let plain_text = HeaderValue::from_static("text/plain; charset=utf-8");
                response.headers_mut().insert(CONTENT_TYPE, plain_text);
                response
            }
            (Probe::Ready, ..) if calls.is_full() => calls.refusal(),
            (Probe::Ready, _, Some((mode, path))) => ask(mode, path).await,
            (Probe::Ready, _, None) => Response::new(Body::empty()),
        }
    }

    /// Waits until `ready_path`, if there is one, answers as Kubernetes wants a probe answered.
    pub async fn function_agrees(&self, mode: &Mode) {
        let Some(path) = &self.settings.ready_path else { return };
        let started = Instant::now();
        let mut told = None;
        loop {
            let status = ask(mode, path).await.status();
            if status.is_success() || status.is_redirection() {
                return;
            }
            if told.replace(status) != Some(status) {
                tracing::info!("waiting for ready_path {path}, which answers {status}");
            }
            sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
        }
    }

    fn trouble(&self) -> Option<&'static str> {
        match self.stage.get() {
            Stage::Starting => Some("the function does not listen yet"),
            Stage::Stopping => Some("this replica is stopping"),
            Stage::Serving if self.settings.lock_file.as_ref().is_some_and(|path| !path.exists()) => {
                Some("the lock file is missing")
            }
            Stage::Serving | Stage::ServingWithoutLock => None,
        }
    }

    fn remove_lock(&self) {
        if let Some(path) = &self.settings.lock_file {
            let _ = fs::remove_file(path);
        }
    }
}

fn write_lock(path: &Path) -> io::Result<()> {
    // An image built from scratch has no /tmp.
    path.parent().map(fs::create_dir_all).transpose()?;
    // `create_new` follows no link that another user of /tmp may have planted.
    match OpenOptions::new().write(true).create_new(true).mode(0o660).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub fn not_ready(why: impl std::fmt::Display) -> Response<Body> {
    handler_error(StatusCode::SERVICE_UNAVAILABLE, "not-ready", why)
}

/// Nothing of the prober's request is passed on: a worker's plain port is open to anyone.
pub fn question(path: &Uri) -> Request<Body> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = path.clone();
    request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("qfaas-handler"));
    request
}

pub async fn ask(mode: &Mode, path: &Uri) -> Response<Body> {
    let answer = async {
        let (head, body) = mode.run(question(path)).await.ok()?.into_parts();
        let body = Limited::new(body, READY_PATH_BYTES).collect().await.ok()?.to_bytes();
        Some(Response::from_parts(head, Body::from(body)))
    };
    timeout(READY_PATH_WAIT, answer).await.ok().flatten().unwrap_or_else(|| {
        not_ready(format_args!(
            "ready_path {path} gave no whole answer of at most {READY_PATH_BYTES} bytes within {READY_PATH_WAIT:?}"
        ))
    })
}

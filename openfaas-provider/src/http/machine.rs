//! `/system/machine`: what functions can have on the provider's machine or cluster, for `qfaas doctor`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use qfaas_api::isolation::Isolation;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::Provider;
use crate::backend::host::find_handler;
use crate::{Availability, isolation_levels};

const HANDLER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Machine {
    /// Of the `qfaas` that starts workers.
    pub version: String,
    /// The one that the next worker would run.
    pub handler: Handler,
    pub isolation: Vec<Level>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum Handler {
    Runs {
        path: String,
        version: String,
    },
    Broken {
        path: String,
        cause: String,
    },
    Missing,
    /// On a cluster, whose nodes pull it.
    InImage {
        image: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Level {
    pub level: Isolation,
    /// What it is built on, or why it cannot be had.
    pub detail: String,
    /// Set if it cannot be had.
    pub remedy: Option<String>,
}

impl Machine {
    /// Runs the handler once, and tries each level.
    pub async fn examine() -> Self {
        let (handler, levels) = tokio::join!(try_handler(), tokio::task::spawn_blocking(isolation_levels));
        let level = |Availability { level, outcome }| match outcome {
            Ok(detail) => Level { level, detail, remedy: None },
            Err(lack) => Level { level, detail: lack.reason, remedy: Some(lack.remedy) },
        };
        let isolation = levels.unwrap_or_default().into_iter().map(level).collect();
        Self { version: env!("CARGO_PKG_VERSION").to_owned(), handler, isolation }
    }
}

pub(super) async fn describe(State(provider): Provider) -> Json<Machine> {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    Json(provider.machine().await)
}

async fn try_handler() -> Handler {
    let Ok(file) = find_handler() else { return Handler::Missing };
    let path = file.display().to_string();
    match version_of(&file).await {
        Ok(version) => Handler::Runs { path, version },
        Err(cause) => Handler::Broken { path, cause },
    }
}

async fn version_of(handler: &Path) -> Result<String, String> {
    let run = Command::new(handler).arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(HANDLER_TIMEOUT, run).await;
    let output = output.map_err(|_| format!("it gave no version within {HANDLER_TIMEOUT:?}"))?;
    let output = output.map_err(|error| error.to_string())?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.trim().strip_prefix("qfaas-handler ").filter(|_| output.status.success());
    let version = version.and_then(|words| words.split_whitespace().next());
    version.map(str::to_owned).ok_or_else(|| format!("--version names no qfaas-handler ({})", output.status))
}

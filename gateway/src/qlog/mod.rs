//! qlog for one function at a time: `/system/qlog` starts and ends recordings, and serves their files.

mod folder;
mod writer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use parking_lot::Mutex;
use qfaas_api::function::FunctionId;
use qfaas_transport::qlog;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use self::folder::Folder;
use self::writer::{Scribe, Traces};
use crate::api::{bad_request, off_thread, problem};
use crate::directory::Directory;

/// A recording slows its function's calls, so one that is forgotten ends by itself.
const DEFAULT_SECONDS: u64 = 600;
const MAX_SECONDS: u64 = 86_400;

struct Qlog {
    directory: Arc<Directory>,
    folder: Option<Folder>,
    /// Starts with the first recording.
    scribe: Mutex<Option<Scribe>>,
    recordings: Mutex<BTreeMap<FunctionId, Recording>>,
}

#[derive(Serialize)]
struct Recording {
    function: String,
    until: Timestamp,
    #[serde(skip)]
    _ending: AbortOnDropHandle<()>,
}

type Shared = State<Arc<Qlog>>;
type Name = Result<Path<String>, PathRejection>;

pub(crate) fn routes(directory: Arc<Directory>, folder: Option<PathBuf>) -> axum::Router {
    let (scribe, recordings) = Default::default();
    axum::Router::new()
        .route("/system/qlog", get(list))
        .route("/system/qlog/functions/{name}", put(start).delete(stop))
        .route("/system/qlog/files/{name}", get(download))
        .with_state(Arc::new(Qlog { directory, folder: folder.map(Folder::new), scribe, recordings }))
}

async fn list(State(qlog): Shared) -> Response {
    off_thread(move || {
        let files = qlog.folder.iter().flat_map(Folder::files).collect::<Vec<_>>();
        let recordings = json!(qlog.recordings.lock().values().collect::<Vec<_>>());
        Json(json!({"recordings": recordings, "files": files})).into_response()
    })
    .await
}

#[derive(Deserialize)]
struct Starting {
    seconds: Option<u64>,
}

async fn start(State(qlog): Shared, name: Name, query: Result<Query<Starting>, QueryRejection>) -> Response {
    let length = match query.map(|starting| starting.seconds.unwrap_or(DEFAULT_SECONDS)) {
        Ok(seconds @ 1..=MAX_SECONDS) => Duration::from_secs(seconds),
        Ok(_) => return bad_request(format_args!("seconds takes 1 to {MAX_SECONDS}")),
        Err(rejection) => return bad_request(rejection.body_text()),
    };
    let Some(id) = qlog.find(name) else { return not_deployed() };
    off_thread(move || {
        let scribe = match qlog.scribe() {
            Ok(scribe) => scribe,
            Err(cause) => {
                let message = format_args!("qlog has nowhere to go: {cause}. Name a folder with --qlog-dir.");
                return problem(StatusCode::CONFLICT, "no-qlog-dir", message);
            }
        };
        let mut recordings = qlog.recordings.lock();
        let (later, ended) = (Arc::clone(&qlog), id.clone());
        let ending = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(length).await;
            later.end(&ended);
        }));
        if !recordings.contains_key(&id) {
            qlog::record(&id, Some(Arc::new(Traces::new(id.to_string(), scribe))));
        }
        tracing::info!("the QUIC connections of function {id} are recorded as qlog for {length:?}");
        let recording =
            Recording { function: id.to_string(), until: Timestamp::now() + length, _ending: ending };
        let response = Json(&recording).into_response();
        recordings.insert(id, recording);
        response
    })
    .await
}

async fn stop(State(qlog): Shared, name: Name) -> Response {
    let Some(id) = qlog.find(name) else { return not_deployed() };
    qlog.end(&id);
    StatusCode::NO_CONTENT.into_response()
}

async fn download(State(qlog): Shared, name: Name) -> Response {
    off_thread(move || {
        match qlog.folder.as_ref().zip(name.ok()).and_then(|(folder, name)| folder.read(&name)) {
            Some(records) => ([(CONTENT_TYPE, "application/qlog+json-seq")], records).into_response(),
            None => problem(
                StatusCode::NOT_FOUND,
                "file-not-found",
                "There is no such file. /system/qlog lists them.",
            ),
        }
    })
    .await
}

fn not_deployed() -> Response {
    let message = "There is no such function. Write NAME or NAME.NAMESPACE of one that is deployed.";
    problem(StatusCode::NOT_FOUND, "function-not-found", message)
}

impl Qlog {
    fn find(&self, name: Name) -> Option<FunctionId> {
        self.directory.find(&name.ok()?).map(|function| function.id.clone())
    }

    fn scribe(&self) -> Result<Scribe, String> {
        let folder = self.folder.as_ref().ok_or("there is no data folder")?;
        folder.prepare()?;
        let mut scribe = self.scribe.lock();
        if let Some(running) = &*scribe {
            return Ok(running.clone());
        }
        Ok(scribe.insert(Scribe::start(folder.clone()).map_err(|error| error.to_string())?).clone())
    }

    fn end(&self, id: &FunctionId) {
        let mut recordings = self.recordings.lock();
        if recordings.remove(id).is_some() {
            qlog::record(id, None);
            tracing::info!("the qlog recording of function {id} has ended");
        }
    }
}

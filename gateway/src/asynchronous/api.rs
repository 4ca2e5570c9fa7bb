//! `/system/async/`: the operator's view of the queue, behind the API's password.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use http::StatusCode;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use jiff::Timestamp;
use qfaas_api::asynchronous::{AsyncCall, CallList, CallState, QueueList, QueueStatus};
use qfaas_api::function::FunctionId;
use qfaas_queue::{Backlog, CallId, Error, Filter};
use serde::Deserialize;

use super::refusal::Refusal;
use super::stored::{Head, noted};
use super::{AsyncCalls, backlog, status};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
/// Nothing indexes `X-Call-Id`. One request looks through this many pages for it.
const SEARCHED_PAGES: usize = 100;

type Calls = State<Arc<AsyncCalls>>;
type Id = Result<Path<String>, PathRejection>;

pub(crate) fn routes(calls: Arc<AsyncCalls>) -> axum::Router {
    axum::Router::new()
        .route("/system/async/queues", get(queues))
        .route("/system/async/calls", get(list))
        .route("/system/async/calls/{id}", get(inspect).delete(delete))
        .route("/system/async/calls/{id}/body", get(body))
        .route("/system/async/calls/{id}/cancel", post(cancel))
        .route("/system/async/calls/{id}/replay", post(replay))
        .with_state(calls)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    function: Option<String>,
    namespace: Option<String>,
    state: Option<CallState>,
    call_id: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

async fn list(
    calls: Calls,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<CallList>, Refusal> {
    let Query(listing) = listing.map_err(|rejection| Refusal::BadQuery(rejection.body_text()))?;
    let function = listing.function.map(|name| match name.contains('.') {
        true => FunctionId::parse(&name),
        false => {
            FunctionId::new(&name, Some(listing.namespace.as_ref().unwrap_or(&calls.directory.namespace)))
        }
    });
    let function = function.transpose().map_err(|error| Refusal::BadQuery(error.to_string()))?;
    let after = listing.after.map(|cursor| cursor.parse()).transpose();
    let mut after =
        after.map_err(|_| Refusal::BadQuery("after: pass the last page's \"next\".".to_owned()))?;
    let limit = Some(listing.limit.unwrap_or(DEFAULT_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit = limit.ok_or_else(|| Refusal::BadQuery(format!("limit: write 1 to {MAX_PAGE}.")))?;
    let call_id = listing.call_id.map(noted);

    let mut found = Vec::new();
    for _ in 0..SEARCHED_PAGES {
        let filter = Filter { function: function.as_ref().map(FunctionId::to_string), state: listing.state };
        let page = calls.queue()?.list(filter, after, limit).await?;
        let described = page.calls.into_iter().filter_map(|call| status::describe(call).ok());
        found.extend(described.filter(|call| call_id.as_ref().is_none_or(|wanted| call.call_id == *wanted)));
        after = page.next;
        if !found.is_empty() || after.is_none() {
            break;
        }
    }
    Ok(Json(CallList { calls: found, next: after.map(|cursor| cursor.to_string()) }))
}

async fn inspect(calls: Calls, path: Id) -> Result<Json<AsyncCall>, Refusal> {
    let (queue, id) = (calls.queue()?, id(path)?);
    let call = status::describe(queue.get(id).await?)?;
    let request = match queue.request_head(id).await.and_then(|head| Head::read(&head)) {
        Ok(head) => Some(status::request(head)),
        Err(Error::WrongState(_) | Error::Damaged(_)) => None,
        Err(error) => return Err(error.into()),
    };
    Ok(Json(AsyncCall { request, ..call }))
}

async fn body(calls: Calls, path: Id) -> Result<impl IntoResponse, Refusal> {
    let body = calls.queue()?.request_body(id(path)?).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body))
}

async fn cancel(calls: Calls, path: Id) -> Result<impl IntoResponse, Refusal> {
    let call = calls.queue()?.cancel(id(path)?).await?;
    Ok((StatusCode::ACCEPTED, Json(status::describe(call)?)))
}

async fn replay(calls: Calls, path: Id) -> Result<impl IntoResponse, Refusal> {
    let call =
        calls.queue()?.replay(id(path)?).await.map_err(|error| Refusal::of(error, Refusal::NotDead))?;
    calls.metrics.submitted(&call.queue);
    Ok((StatusCode::ACCEPTED, Json(status::describe(call)?)))
}

async fn delete(calls: Calls, path: Id) -> Result<StatusCode, Refusal> {
    calls.queue()?.delete(id(path)?).await.map_err(|error| Refusal::of(error, Refusal::NotFinished))?;
    Ok(StatusCode::NO_CONTENT)
}

async fn queues(calls: Calls) -> Result<Json<QueueList>, Refusal> {
    let (backlogs, now) = (calls.queue()?.backlog().await?, Timestamp::now());
    let describe = |backlog: Backlog| {
        Some(QueueStatus {
            function: FunctionId::parse(&backlog.function).ok()?,
            oldest_seconds: backlog::age(backlog.oldest, now).as_secs_f64(),
            queue: backlog.queue,
            pending: backlog.pending,
            running: backlog.running,
            dead: backlog.dead,
        })
    };
    Ok(Json(QueueList { queues: backlogs.into_iter().filter_map(describe).collect() }))
}

fn id(path: Id) -> Result<CallId, Refusal> {
    status::id(&path.map_err(|_| Refusal::NotFound)?)
}

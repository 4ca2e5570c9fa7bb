//! The routes under `/system/live`. Their work grows with the number of functions, so it is done off the
//! threads that carry calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use serde::Deserialize;

use super::overview::Overview;
use super::recent::{CallId, Filed};
use super::tallies::STEP;
use super::waterfall::CallView;
use super::{HISTORY, Names, Node};
use crate::api::{bad_request, off_thread, problem};
use crate::directory::{Directory, Function};

const DEFAULT_CALLS: usize = 50;
const MAX_CALLS: usize = 500;

type Shared = State<Arc<Directory>>;

pub(crate) fn routes(directory: Arc<Directory>) -> axum::Router {
    axum::Router::new()
        .route("/system/live", get(overview))
        .route("/system/live/calls", get(list))
        .route("/system/live/calls/{id}", get(inspect))
        .with_state(directory)
}

#[derive(Deserialize)]
struct Looking {
    window: Option<u64>,
    series: Option<bool>,
}

async fn overview(State(directory): Shared, query: Result<Query<Looking>, QueryRejection>) -> Response {
    let Looking { window, series } = match query {
        Ok(Query(looking)) => looking,
        Err(rejection) => return bad_request(rejection.body_text()),
    };
    let length = window.map_or(HISTORY, Duration::from_secs);
    if !(STEP..=HISTORY).contains(&length) {
        return bad_request(format_args!("window takes {} to {} seconds", STEP.as_secs(), HISTORY.as_secs()));
    }
    off_thread(move || {
        let (live, functions) = (&directory.live, directory.functions());
        let window = live.tallies.window(length, Instant::now());
        Json(Overview::new(&window, &Names::of(&functions), live.since, series.unwrap_or(true)))
            .into_response()
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    show: Show,
    function: Option<String>,
    call_id: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    hops: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Show {
    #[default]
    Recent,
    Failed,
    Slow,
}

async fn list(State(directory): Shared, query: Result<Query<Listing>, QueryRejection>) -> Response {
    let Listing { show, function, call_id, limit, hops } = match query {
        Ok(Query(listing)) => listing,
        Err(rejection) => return bad_request(rejection.body_text()),
    };
    let limit = limit.unwrap_or(DEFAULT_CALLS);
    if !(1..=MAX_CALLS).contains(&limit) {
        return bad_request(format_args!("limit takes 1 to {MAX_CALLS} calls"));
    }
    let node = function.map(|name| directory.find(&name).map(|function| Node::named(&function.as_caller)));
    let (call_id, now) = (call_id.map(|id| CallId::new(id.as_bytes())), Instant::now());
    let rank = move |call: &Filed| {
        let is_wanted = node.is_none_or(|node| call.trace.hops.iter().any(|hop| Some(hop.edge.to) == node))
            && call_id.as_ref().is_none_or(|id| *id == call.trace.call_id);
        match show {
            _ if !is_wanted => None,
            Show::Recent => Some((Duration::ZERO, call.start)),
            Show::Failed => call.trace.failed.then_some((Duration::ZERO, call.start)),
            Show::Slow => (!call.is_stale(now)).then_some((call.duration, call.start)),
        }
    };
    off_thread(move || {
        let functions = directory.functions();
        let (calls, names) = (best(&functions, limit, rank), Names::of(&functions));
        let views: Vec<_> = calls.iter().filter_map(|call| CallView::new(call, &names, hops)).collect();
        Json(views).into_response()
    })
    .await
}

async fn inspect(State(directory): Shared, id: Result<Path<String>, PathRejection>) -> Response {
    let id = id.ok().and_then(|id| u64::from_str_radix(&id, 16).ok());
    off_thread(move || {
        let functions = directory.functions();
        let found = best(&functions, 1, |call| (Some(call.trace.id) == id).then_some(()));
        match found.first().and_then(|call| CallView::new(call, &Names::of(&functions), true)) {
            Some(view) => Json(view).into_response(),
            None => {
                let message = "No such call is kept: newer ones may have taken its place. \
                               /system/live/calls?hops=true lists calls together with their hops.";
                problem(StatusCode::NOT_FOUND, "call-not-found", message)
            }
        }
    })
    .await
}

/// Copies of the calls that rank highest, in that order.
fn best<R: Ord>(functions: &[Arc<Function>], limit: usize, rank: impl Fn(&Filed) -> Option<R>) -> Vec<Filed> {
    let mut best = BTreeMap::new();
    for function in functions {
        function.meter.recent.for_each(|call| {
            let Some(key) = rank(call).map(|rank| (Reverse(rank), call.trace.id)) else { return };
            if best.len() < limit || best.last_key_value().is_some_and(|(worst, _)| key < *worst) {
                best.insert(key, call.clone());
            }
            if best.len() > limit {
                best.pop_last();
            }
        });
    }
    best.into_values().collect()
}

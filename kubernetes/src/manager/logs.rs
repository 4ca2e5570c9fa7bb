//! A function's log: the lines of all its pods, in order, and of those that start while it is followed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt};
use jiff::Timestamp;
use kube::api::LogParams;
use qfaas_api::function::FunctionId;
use qfaas_provider::http::{LogLine, LogQuery, Outcome};
use tokio::time::{Instant, timeout_at};

use crate::Kubernetes;
use crate::cluster::{Answer, Cluster};

/// The past is sorted in memory, so all pods together give no more than this of it.
const MOST_LINES: usize = 20_000;
const MOST_BYTES: usize = 32 << 20;
/// A longer line comes in parts.
const LINE_BYTES: u64 = 64 << 10;
const CONCURRENT_READS: usize = 8;
/// How often a follower looks for new pods, and for restarted ones.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

type Lines = BoxStream<'static, LogLine>;

pub(super) async fn read(
    this: &Kubernetes,
    id: FunctionId,
    query: LogQuery,
) -> Outcome<BoxStream<'static, Vec<LogLine>>> {
    let pods = pods(this, &id, &query);
    let (most, share) = (query.tail.unwrap_or(MOST_LINES).min(MOST_LINES), pods.len().max(1));
    let params = LogParams {
        tail_lines: Some(most.min(MOST_LINES.div_ceil(share)) as i64),
        limit_bytes: Some(MOST_BYTES.div_ceil(share) as i64),
        ..LogParams::default()
    };
    let reads = pods.into_iter().map(|(pod, container)| {
        let (cluster, namespace, params) = (this.cluster.clone(), id.namespace().to_owned(), params.clone());
        async move {
            Answer::Ok(open(&cluster, &namespace, pod, container, query.since, params).await?.collect().await)
        }
    });
    let reads: Vec<_> = reads.collect();
    let reads: Vec<Answer<Vec<LogLine>>> =
        stream::iter(reads).buffer_unordered(CONCURRENT_READS).collect().await;
    let mut past: Vec<_> = reads.into_iter().collect::<Answer<Vec<_>>>()?.into_iter().flatten().collect();
    past.sort_by_key(|line| line.time);
    let places = past.iter().map(|line| (line.instance.clone(), Place::after(line.time))).collect();
    past.drain(..past.len().saturating_sub(most));
    let past = stream::iter([past]);
    let Some(this) = this.itself.upgrade().filter(|_| query.follow) else { return Ok(past.boxed()) };
    let follower = Follower { this, id, query, places, open: SelectAll::new(), next_look: Instant::now() };
    Ok(past.chain(stream::unfold(follower, |mut it| async { Some((it.next().await?, it)) })).boxed())
}

/// Each with its function's container.
fn pods(this: &Kubernetes, id: &FunctionId, query: &LogQuery) -> Vec<(String, String)> {
    let model = this.model.lock();
    let workers = model.function(id).into_iter().flat_map(|function| &function.workers);
    let chosen = workers.filter(|(name, _)| query.instance.as_ref().is_none_or(|it| it == *name));
    chosen.map(|(name, worker)| (name.clone(), worker.container.clone())).collect()
}

/// A pod that has not started, or is gone, has no lines.
async fn open(
    cluster: &Cluster,
    namespace: &str,
    pod: String,
    container: String,
    since: Option<Timestamp>,
    params: LogParams,
) -> Answer<Lines> {
    // Kubernetes counts whole seconds, and the client would round up.
    let since_time =
        since.and_then(|since| k8s_openapi::jiff::Timestamp::from_second(since.as_second()).ok());
    let params = LogParams { container: Some(container), timestamps: true, since_time, ..params };
    match cluster.log(namespace, &pod, &params).await {
        Ok(log) => Ok(lines(log, pod).filter(move |it| std::future::ready(Some(it.time) >= since)).boxed()),
        Err(error) if matches!(error.code(), Some(400 | 404)) => Ok(stream::empty().boxed()),
        Err(error) => Err(error),
    }
}

fn lines(log: impl AsyncBufRead + Send + 'static, pod: String) -> Lines {
    let start = (Box::pin(log), pod, None::<Timestamp>);
    let lines = stream::unfold(start, |(mut log, pod, continued)| async move {
        let mut bytes = Vec::new();
        (&mut log).take(LINE_BYTES).read_until(b'\n', &mut bytes).await.ok().filter(|count| *count > 0)?;
        let whole = String::from_utf8_lossy(&bytes);
        let (time, text) = match continued {
            Some(time) => (time, &*whole),
            // What has no time is the kubelet's word that the log is gone.
            None => whole.split_once(' ').and_then(|(time, text)| Some((time.parse().ok()?, text)))?,
        };
        let line =
            LogLine { instance: pod.clone(), time, text: text.trim_end_matches(['\r', '\n']).to_owned() };
        Some((line, (log, pod, Some(time).filter(|_| !text.ends_with('\n')))))
    });
    lines.boxed()
}

/// How far one pod's log has been given.
#[derive(Default)]
struct Place {
    next: Option<Timestamp>,
    is_open: bool,
}

impl Place {
    fn after(time: Timestamp) -> Self {
        Self { next: time.checked_add(Duration::from_nanos(1)).ok(), is_open: false }
    }
}

struct Follower {
    this: Arc<Kubernetes>,
    id: FunctionId,
    query: LogQuery,
    places: BTreeMap<String, Place>,
    /// Each ends with its pod's name.
    open: SelectAll<BoxStream<'static, Result<LogLine, String>>>,
    next_look: Instant,
}

impl Follower {
    /// `None` once the function is gone.
    async fn next(&mut self) -> Option<Vec<LogLine>> {
        loop {
            if Instant::now() >= self.next_look {
                self.this.model.lock().function(&self.id).filter(|function| !function.is_gone())?;
                self.look().await;
                self.next_look = Instant::now() + LOOK_AGAIN;
            }
            match timeout_at(self.next_look, self.open.next()).await {
                Ok(Some(Ok(line))) => {
                    self.places
                        .insert(line.instance.clone(), Place { is_open: true, ..Place::after(line.time) });
                    return Some(vec![line]);
                }
                Ok(Some(Err(pod))) => self.places.entry(pod).or_default().is_open = false,
                Ok(None) => tokio::time::sleep_until(self.next_look).await,
                Err(_) => {}
            }
        }
    }

    async fn look(&mut self) {
        let pods = pods(&self.this, &self.id, &self.query);
        self.places.retain(|name, place| place.is_open || pods.iter().any(|(pod, _)| pod == name));
        for (pod, container) in pods {
            let place = self.places.entry(pod.clone()).or_default();
            if place.is_open {
                continue;
            }
            let (since, params) =
                (place.next.or(self.query.since), LogParams { follow: true, ..LogParams::default() });
            if let Ok(lines) =
                open(&self.this.cluster, self.id.namespace(), pod.clone(), container, since, params).await
            {
                place.is_open = true;
                self.open.push(lines.map(Ok).chain(stream::iter([Err(pod)])).boxed());
            }
        }
    }
}

//! Loads one URL, by concurrency or at a fixed rate.

mod schedule;
mod tally;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Uri};
use qfaas_transport::{Alarm, Body, Trust, headers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout, timeout_at};

pub use self::schedule::Length;
use self::schedule::{Schedule, Turn};
pub use self::tally::Summary;
use self::tally::{Answer, Tally};
use crate::client::{Channel, Endpoint, Protocol, printable, read_body};
use crate::statistics::Failure;

/// Under the 100 streams that servers usually allow, so that no request queues unseen in the client.
const STREAMS_PER_CONNECTION: usize = 64;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// Keeps a run from using up this machine's ports on a server that has gone away.
const PAUSE_AFTER_FAILED_CONNECT: Duration = Duration::from_millis(50);

pub struct Plan {
    pub url: Uri,
    pub protocol: Protocol,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Requests in flight: always so many, or at a fixed rate at most so many.
    pub concurrency: usize,
    /// Requests a second.
    pub rate: Option<f64>,
    pub warmup: Duration,
    pub length: Length,
    pub timeout: Duration,
}

pub struct Progress {
    pub warming_up: bool,
    /// From 0 to 1.
    pub done: f64,
    pub requests: u64,
    pub errors: u64,
}

/// Runs the plan to its end, or until SIGINT, which still gives a summary.
pub fn run(plan: Plan, trust: Trust, show: impl Fn(Progress)) -> anyhow::Result<Summary> {
    crate::raise_open_file_limit();
    crate::block_on(async {
        let reaching = timeout(plan.timeout, Endpoint::reach(&plan.url, plan.protocol, trust));
        let endpoint = reaching.await.with_context(|| {
            let Plan { url, protocol, timeout, .. } = &plan;
            crate::Unreachable(format!(
                "no {protocol} connection to {url} within {timeout:?}; check the address, or raise --timeout"
            ))
        })??;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let load = Rc::new(Load::new(plan, &endpoint));
        let interrupted = tokio::select! {
            ended = load.generate() => ended.map(|()| false)?,
            _ = interrupt.recv() => true,
            () = load.report_progress(show) => false,
        };
        let mut duration = load.start.elapsed().saturating_sub(load.plan.warmup);
        if let (Length::Time(planned), false) = (load.plan.length, interrupted) {
            // At a fixed rate, the last request is due one interval before the end.
            duration = duration.max(planned);
        }
        Ok(load.tally.borrow().summary(&load.plan, duration, interrupted))
    })
}

struct Load {
    plan: Plan,
    target: Uri,
    /// One for each request that may be in flight. Over HTTP/2 and HTTP/3, neighbours share.
    senders: Vec<Rc<Channel>>,
    start: Instant,
    schedule: RefCell<Schedule>,
    tally: RefCell<Tally>,
}

impl Load {
    fn new(plan: Plan, endpoint: &Endpoint) -> Self {
        let sharing = if plan.protocol == Protocol::Http1 { 1 } else { STREAMS_PER_CONNECTION };
        let channels = std::iter::repeat_with(|| Rc::new(Channel::new(endpoint.clone())));
        let senders = channels.flat_map(|channel| std::iter::repeat_n(channel, sharing));
        Self {
            target: plan.url.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            senders: senders.take(plan.concurrency).collect(),
            schedule: RefCell::new(Schedule::new(plan.rate, plan.warmup, plan.length)),
            tally: RefCell::default(),
            start: Instant::now(),
            plan,
        }
    }

    async fn generate(self: &Rc<Self>) -> anyhow::Result<()> {
        if self.plan.rate.is_some() {
            return self.at_fixed_rate().await;
        }
        let mut running = JoinSet::new();
        for sender in &self.senders {
            running.spawn_local(self.clone().back_to_back(sender.clone()));
        }
        running.join_all().await;
        Ok(())
    }

    async fn back_to_back(self: Rc<Self>, sender: Rc<Channel>) {
        while let Some(turn) = self.next_turn() {
            if !self.take_turn(&sender, turn).await {
                sleep(PAUSE_AFTER_FAILED_CONNECT).await;
            }
        }
    }

    async fn at_fixed_rate(self: &Rc<Self>) -> anyhow::Result<()> {
        let mut alarm = Alarm::new()?;
        // A stack, so that no more connections open than the rate needs.
        let mut idle: Vec<_> = self.senders.iter().rev().cloned().collect();
        let mut busy = JoinSet::new();
        while let Some(turn) = self.next_turn() {
            alarm.wait_until(self.start + turn.due).await?;
            while let Some(sender) = busy.try_join_next() {
                idle.push(sender?);
            }
            let sender = match idle.pop() {
                Some(sender) => sender,
                None => busy.join_next().await.context("the concurrency is zero")??,
            };
            let load = self.clone();
            busy.spawn_local(async move {
                load.take_turn(&sender, turn).await;
                sender
            });
        }
        busy.join_all().await;
        Ok(())
    }

    fn next_turn(&self) -> Option<Turn> {
        self.schedule.borrow_mut().next(self.start.elapsed())
    }

    /// Returns false if the server could not be reached.
    async fn take_turn(&self, sender: &Channel, turn: Turn) -> bool {
        let due = self.start + turn.due;
        let start_delay = due.elapsed();
        // The limit counts from the due time too, so no backlog can draw a run out.
        let outcome = if start_delay < self.plan.timeout {
            timeout_at((due + self.plan.timeout).into(), self.request(sender)).await.ok()
        } else {
            None
        };
        let outcome = outcome.unwrap_or_else(|| Err(Failure::timeout(self.plan.timeout)));
        let reached = !matches!(&outcome, Err(failure) if failure.kind == "connect");
        if turn.measured {
            self.tally.borrow_mut().record(start_delay, due.elapsed(), outcome);
        }
        reached
    }

    async fn request(&self, sender: &Channel) -> Result<Answer, Failure> {
        let mut request = Request::new(Body::from(self.plan.body.clone()));
        *request.method_mut() = self.plan.method.clone();
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.plan.headers.clone();
        let (head, body) = sender.send(request).await?.into_parts();
        let mut bytes = 0;
        read_body(body, |data| bytes += data.len() as u64).await?;
        Ok(Answer {
            transport: head.headers.get(headers::TRANSPORT).map(|name| printable(name.as_bytes())),
            bytes,
        })
    }

    /// Never ends.
    async fn report_progress(&self, show: impl Fn(Progress)) {
        loop {
            let now = self.start.elapsed();
            let (requests, errors) = self.tally.borrow().counts();
            let done = self.schedule.borrow().progress(now);
            show(Progress { warming_up: now < self.plan.warmup, done, requests, errors });
            sleep(PROGRESS_INTERVAL).await;
        }
    }
}

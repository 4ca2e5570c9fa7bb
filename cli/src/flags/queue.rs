//! Where async calls are stored, how many, and for how long.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use qfaas_queue::{Fallback, Limits, Queue};

use super::nats::Nats;
use super::values::{size, time_limit};

/// The database of the built-in queue.
pub trait QueueHome: Send + Sync + 'static {
    /// Where it is or would be.
    fn file(&self) -> Option<PathBuf>;
    /// Takes it for this process. The error says why there is none.
    fn take(&self) -> Result<PathBuf, String>;
}

/// One that this process has already.
impl QueueHome for PathBuf {
    fn file(&self) -> Option<PathBuf> {
        Some(self.clone())
    }

    fn take(&self) -> Result<PathBuf, String> {
        Ok(self.clone())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The queue")]
pub struct Storage {
    /// The most unfinished calls and dead letters of one function [default: 1000000]
    #[arg(long, env = "QFAAS_QUEUE_MAX_CALLS", value_name = "N")]
    #[arg(value_parser = super::values::count::<NonZeroU64>)]
    queue_max_calls: Option<NonZeroU64>,

    /// The most bytes that those may take [default: 2Gi]
    #[arg(long, env = "QFAAS_QUEUE_MAX_BYTES", value_name = "SIZE", value_parser = size)]
    queue_max_bytes: Option<u64>,

    /// The same for all functions together [default: 8Gi]
    #[arg(long, env = "QFAAS_QUEUE_MAX_TOTAL_BYTES", value_name = "SIZE", value_parser = size)]
    queue_max_total_bytes: Option<u64>,

    /// How long the status of a call that succeeded or was cancelled is kept [default: 1h]
    #[arg(long, env = "QFAAS_QUEUE_KEEP_FINISHED", value_name = "DURATION", value_parser = time_limit)]
    queue_keep_finished: Option<Duration>,

    /// How many of those are kept at most [default: 250000]
    #[arg(long, env = "QFAAS_QUEUE_MAX_FINISHED", value_name = "N")]
    #[arg(value_parser = super::values::count::<NonZeroU64>)]
    queue_max_finished: Option<NonZeroU64>,

    /// How long a dead letter is kept [default: 336h, which is 14 days]
    #[arg(long, env = "QFAAS_QUEUE_KEEP_DEAD", value_name = "DURATION", value_parser = time_limit)]
    queue_keep_dead: Option<Duration>,

    #[command(flatten)]
    pub nats: Nats,
}

impl Storage {
    /// `None`, with a warning, if there is no NATS server and `home` can't be had.
    pub async fn open(&self, home: impl QueueHome) -> anyhow::Result<Option<Queue>> {
        let Some(settings) = self.nats.settings()? else { return self.built_in(&home) };
        let (file, place) = (home.file(), settings.place());
        let fallback = self.nats.may_be_streaming().then(|| fall_back(home, place));
        let queue = Queue::nats(settings, self.limits(), fallback).await?;
        if let Some(file) = file.filter(|_| queue.is_shared()) {
            mention_left_calls(&file);
        }
        Ok(Some(queue))
    }

    fn built_in(&self, home: &impl QueueHome) -> anyhow::Result<Option<Queue>> {
        let Ok(file) = home.take().inspect_err(|why| tracing::warn!("async calls are refused: {why}")) else {
            return Ok(None);
        };
        let queue = Queue::sqlite(&file, self.limits());
        queue.map(Some).with_context(|| format!("cannot open the database {}", file.display()))
    }

    fn limits(&self) -> Limits {
        let usual = Limits::default();
        Limits {
            max_calls: self.queue_max_calls.map_or(usual.max_calls, NonZeroU64::get),
            max_bytes: self.queue_max_bytes.unwrap_or(usual.max_bytes),
            max_total_bytes: self.queue_max_total_bytes.unwrap_or(usual.max_total_bytes),
            keep_finished: self.queue_keep_finished.unwrap_or(usual.keep_finished),
            max_finished: self.queue_max_finished.map_or(usual.max_finished, NonZeroU64::get),
            keep_dead: self.queue_keep_dead.unwrap_or(usual.keep_dead),
        }
    }
}

fn fall_back(home: impl QueueHome, server: String) -> Fallback {
    Box::new(move || {
        tracing::warn!(
            "the NATS server at {server} has no JetStream, as is so of NATS Streaming, so this gateway uses its \
             built-in queue. To run the calls that still wait there, see docs/queues.md#leaving-nats-streaming"
        );
        home.take().inspect_err(|why| tracing::warn!("async calls are refused: {why}"))
    })
}

fn mention_left_calls(file: &Path) {
    let calls = qfaas_queue::calls_left_in(file);
    if calls > 0 {
        tracing::warn!(
            "{calls} async calls wait in {}, which is not read while the queue is on NATS: \
             start without NATS to run them",
            file.display()
        );
    }
}

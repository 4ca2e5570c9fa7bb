//! How queued calls are run. The lower-case variables are those of OpenFaaS's queue worker.

use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::RangeInclusive;
use std::time::Duration;

use qfaas_api::asynchronous::{RetryCodes, queue_name};
use qfaas_api::duration;
use qfaas_gateway::{Addresses, AsyncSettings, AsyncSetup, Backoff, Retries};

use super::callbacks::Callbacks;
use super::queue::{QueueHome, Storage};
use super::values::{at_least, size};

/// A body is held in memory while it is stored, and again while it is sent.
const LARGEST_BODY: u64 = 1 << 30;
const MEMORY: RangeInclusive<u64> = 1 << 20..=1 << 40;
/// A lease has to outlast the writes that renew it.
const SHORTEST_ACK_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Async calls")]
pub struct Asynchronous {
    /// The largest body of a queued call, and of the answer in its callback
    #[arg(long, env = "QFAAS_ASYNC_MAX_BODY", default_value = "16Mi", value_name = "SIZE")]
    #[arg(value_parser = body_size)]
    async_max_body: usize,

    /// The memory for bodies on their way into and out of the queue. Those that do not fit wait their turn
    #[arg(long, env = "QFAAS_ASYNC_MEMORY", default_value = "256Mi", value_name = "SIZE")]
    #[arg(value_parser = memory_size)]
    async_memory: usize,

    /// How many queued calls of one function run at once [default: 50 for each ready replica]
    #[arg(long, env = "max_inflight", value_name = "N")]
    max_inflight: Option<usize>,

    /// How many calls run at once in a queue that com.openfaas.queue names, over all its functions
    #[arg(long, env = "QFAAS_ASYNC_QUEUES", value_delimiter = ',', value_name = "QUEUE=N")]
    #[arg(value_parser = queue_limit)]
    async_queues: Vec<(String, NonZeroU32)>,

    /// How long a gateway that has died keeps its calls from the others. It does not limit a call's time
    #[arg(long, env = "ack_wait", default_value = "30s", value_name = "DURATION")]
    #[arg(value_parser = at_least(SHORTEST_ACK_WAIT))]
    ack_wait: Duration,

    /// How often a call is tried, the first time included
    #[arg(long, env = "max_retry_attempts", default_value = "10", value_name = "N")]
    max_retry_attempts: u32,

    /// The statuses of a function that are retried [default: 408,429,500,502,503,504]
    #[arg(long, env = "retry_http_codes", value_name = "CODES")]
    retry_http_codes: Option<RetryCodes>,

    /// The wait before the second attempt. It doubles with each
    #[arg(long, env = "initial_retry_wait", default_value = "10s", value_name = "DURATION")]
    #[arg(value_parser = duration::parse)]
    initial_retry_wait: Duration,

    /// The longest wait between attempts
    #[arg(long, env = "max_retry_wait", default_value = "120s", value_name = "DURATION")]
    #[arg(value_parser = duration::parse)]
    max_retry_wait: Duration,

    /// exponential, or with jitter: full (0 to 100% of the wait) or equal (50 to 100%)
    #[arg(long, env = "backoff", default_value = "exponential", value_name = "KIND")]
    backoff: Backoff,

    /// How often a callback is tried
    #[arg(long, env = "QFAAS_CALLBACK_ATTEMPTS", default_value = "20", value_name = "N")]
    #[arg(value_parser = super::values::count::<NonZeroU32>)]
    callback_attempts: NonZeroU32,

    #[command(flatten)]
    callbacks: Callbacks,
    #[command(flatten)]
    storage: Storage,
}

impl Asynchronous {
    /// Finds what is wrong with the settings themselves, and opens nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        self.callbacks.settings().and(self.storage.nats.settings()).map(drop)
    }

    pub async fn setup(&self, home: impl QueueHome, addresses: Addresses) -> anyhow::Result<AsyncSetup> {
        let mut callbacks = self.callbacks.settings()?;
        if let Some(nats) = self.storage.nats.settings()? {
            nats.servers
                .iter()
                .for_each(|server| callbacks.reserve("the queue's server", &server.to_string()));
        }
        Ok(AsyncSetup {
            queue: self.storage.open(home).await?,
            settings: self.settings(),
            callbacks,
            addresses,
        })
    }

    fn settings(&self) -> AsyncSettings {
        AsyncSettings {
            max_body: self.async_max_body,
            memory: self.async_memory,
            ack_wait: self.ack_wait,
            max_inflight: self.max_inflight.and_then(NonZeroUsize::new),
            queues: self.async_queues.iter().cloned().collect(),
            retries: Retries {
                attempts: NonZeroU32::new(self.max_retry_attempts).unwrap_or(NonZeroU32::MIN),
                codes: self.retry_http_codes.clone().unwrap_or_default(),
                min_wait: self.initial_retry_wait,
                max_wait: self.max_retry_wait,
                backoff: self.backoff,
            },
            callback_attempts: self.callback_attempts,
        }
    }
}

fn body_size(text: &str) -> Result<usize, String> {
    let bytes = size(text)?;
    if bytes <= LARGEST_BODY { Ok(bytes as usize) } else { Err("it can be at most 1Gi".to_owned()) }
}

fn memory_size(text: &str) -> Result<usize, String> {
    let bytes = size(text)?;
    if MEMORY.contains(&bytes) { Ok(bytes as usize) } else { Err("it must be from 1Mi to 1Ti".to_owned()) }
}

fn queue_limit(text: &str) -> Result<(String, NonZeroU32), String> {
    let limit = text.split_once('=').and_then(|(name, most)| Some((name, most.trim().parse().ok()?)));
    let (name, most) = limit.ok_or("write a queue's name and a count from 1, such as slow-queue=5")?;
    Ok((queue_name(name.trim())?, most))
}

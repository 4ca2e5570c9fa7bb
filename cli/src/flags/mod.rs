//! The flags that `qfaas up`, `qfaas gateway` and `qfaas provider` share.

mod asynchronous;
mod attestation;
mod callbacks;
mod certificates;
mod dashboard;
mod gateway;
mod ignored;
pub mod images;
mod kubernetes;
mod logs;
mod nats;
mod openfaas;
mod queue;
pub mod values;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use qfaas_api::duration;
use qfaas_api::link::{LinkSettings, Transport};

pub use self::certificates::{Https, Signing, read_authority};
pub use self::gateway::GatewayFlags;
pub use self::ignored::{Ignored, Unneeded};
pub use self::kubernetes::Kubernetes;
pub use self::logs::{LogFormat, Logs};
pub use self::openfaas::{Auth, DEFAULT_SECRETS, Timeouts, read_login};
pub use self::queue::QueueHome;

#[derive(clap::Args)]
pub struct Serving {
    /// The threads that carry calls [default: one for each core]
    #[arg(long, env = "QFAAS_THREADS", value_name = "N")]
    #[arg(value_parser = values::count::<NonZeroUsize>)]
    threads: Option<NonZeroUsize>,

    /// How many functions in a row may call one another
    #[arg(long, env = "QFAAS_MAX_CHAIN_DEPTH", default_value = "32", value_name = "N")]
    #[arg(value_parser = values::count::<NonZeroUsize>)]
    pub max_chain_depth: NonZeroUsize,

    /// Gets the listeners' addresses, as JSON, once they serve and every function is ready or has failed
    #[arg(long, env = "QFAAS_READY_FILE", value_name = "FILE")]
    pub ready_file: Option<PathBuf>,
}

impl Serving {
    pub fn threads(&self) -> NonZeroUsize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Between gateway and workers")]
pub struct Link {
    /// quic, tls, or tcp (which is not encrypted)
    #[arg(long, env = "QFAAS_TRANSPORT", default_value_t)]
    transport: Transport,

    /// How long an idle connection is kept; 0s makes a new one for each call [default: 90s]
    #[arg(long, env = "QFAAS_KEEPALIVE", value_name = "DURATION", value_parser = duration::parse)]
    pub keepalive: Option<Duration>,

    /// Use the hybrid X25519MLKEM768 key exchange, which costs more CPU for each connection
    #[arg(long, env = "QFAAS_POST_QUANTUM", value_parser = BoolishValueParser::new())]
    post_quantum: bool,
}

impl Link {
    pub fn settings(&self) -> LinkSettings {
        let keepalive = self.keepalive.unwrap_or(LinkSettings::default().keepalive);
        LinkSettings { transport: self.transport, keepalive, post_quantum: self.post_quantum }
    }
}

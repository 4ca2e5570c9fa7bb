//! The flags of `qfaas up`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use super::HostFlags;
use crate::flags::{self, address};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas up\n  \
    qfaas up -f shop.yml --watch\n  \
    qfaas up --tls-listen 0.0.0.0:8443 --tls-cert fullchain.pem --tls-key key.pem")]
pub struct Options {
    /// The stack file whose functions to run [default: stack.yaml or stack.yml, if there is one]
    #[arg(short, long, env = "QFAAS_FILE")]
    pub file: Option<PathBuf>,

    /// Deploy a function again when its code, the stack file or an environment file is saved
    #[arg(long, env = "QFAAS_WATCH", value_parser = BoolishValueParser::new())]
    pub watch: bool,

    #[command(flatten)]
    pub serving: flags::Serving,
    #[command(flatten)]
    pub host: HostFlags,

    /// HTTP, on TCP
    #[arg(long, env = "QFAAS_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    pub listen: SocketAddr,

    /// HTTPS on TCP, and HTTP/3 on UDP
    #[arg(long, env = "QFAAS_TLS_LISTEN", default_value = "127.0.0.1:8443", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    pub tls_listen: SocketAddr,

    /// Calls from functions, on UDP and TCP
    #[arg(long, env = "QFAAS_WORKER_LISTEN", default_value = "127.0.0.1:8444", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    pub worker_listen: SocketAddr,

    /// Prometheus metrics, on TCP
    #[arg(long, env = "QFAAS_METRICS_LISTEN", default_value = "127.0.0.1:8082", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    pub metrics_listen: SocketAddr,

    /// The dashboard, on TCP, or off
    #[arg(long, env = "QFAAS_DASHBOARD_LISTEN", default_value = "127.0.0.1:8083", value_name = "ADDRESS")]
    #[arg(help_heading = "Listeners")]
    pub dashboard_listen: flags::AddressOrOff,

    #[command(flatten)]
    pub dashboard: flags::Dashboard,

    /// Where qlog recordings go, which take at most 64 MiB [default: qlog, in --data-dir]
    #[arg(long, env = "QFAAS_QLOG_DIR", value_name = "DIR", help_heading = "Logs")]
    pub qlog_dir: Option<PathBuf>,

    #[command(flatten)]
    pub logs: flags::Logs,
    #[command(flatten)]
    pub https: flags::Https,
    #[command(flatten)]
    pub link: flags::Link,
    #[command(flatten)]
    pub attestation: flags::Attestation,
    #[command(flatten)]
    pub auth: flags::Auth,
    #[command(flatten)]
    pub timeouts: flags::Timeouts,
    #[command(flatten)]
    pub calls: flags::Calls,
    #[command(flatten)]
    pub asynchronous: flags::Asynchronous,
}

pub fn default_data_dir() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("qfaas"))
}

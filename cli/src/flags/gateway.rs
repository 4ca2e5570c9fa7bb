//! The flags of a gateway, whether it runs in `qfaas up` or alone.

use std::net::SocketAddr;
use std::path::PathBuf;

use qfaas_gateway::{Config, Rules};

use super::asynchronous::Asynchronous;
use super::attestation::Attestation;
use super::dashboard::{AddressOrOff, Dashboard};
use super::openfaas::Calls;
use super::values::address;
use super::{Auth, Https, Link, Logs, Serving, Timeouts};

#[derive(clap::Args)]
pub struct GatewayFlags {
    #[command(flatten)]
    pub serving: Serving,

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
    pub dashboard_listen: AddressOrOff,

    #[command(flatten)]
    pub dashboard: Dashboard,

    /// Where qlog recordings go, which take at most 64 MiB [default: in --data-dir]
    #[arg(long, env = "QFAAS_QLOG_DIR", value_name = "DIR", help_heading = "Logs")]
    qlog_dir: Option<PathBuf>,
    #[command(flatten)]
    pub logs: Logs,
    #[command(flatten)]
    pub https: Https,
    #[command(flatten)]
    pub link: Link,
    #[command(flatten)]
    pub attestation: Attestation,
    #[command(flatten)]
    pub auth: Auth,
    #[command(flatten)]
    timeouts: Timeouts,
    #[command(flatten)]
    calls: Calls,
    #[command(flatten)]
    pub asynchronous: Asynchronous,
}

impl GatewayFlags {
    /// For `mut_args`: a listener's default is every address, not loopback.
    pub fn open_to_the_network(flag: clap::Arg) -> clap::Arg {
        let default = match flag.get_id().as_str() {
            "listen" => "0.0.0.0:8080",
            "metrics_listen" => "0.0.0.0:8082",
            "dashboard_listen" => "0.0.0.0:8083",
            "tls_listen" => "0.0.0.0:8443",
            "worker_listen" => "0.0.0.0:8444",
            _ => return flag,
        };
        flag.default_value(default)
    }

    pub fn config(&self) -> Config {
        Config {
            listen: self.listen,
            tls_listen: self.tls_listen,
            worker_listen: Some(self.worker_listen),
            metrics_listen: self.metrics_listen,
            link: self.link.settings(),
            threads: self.serving.threads(),
            max_chain_depth: self.serving.max_chain_depth,
        }
    }

    pub fn timeouts(&self) -> qfaas_gateway::Timeouts {
        self.timeouts.with(self.calls.upstream_timeout)
    }

    /// It reads the attestation policy.
    pub fn rules(&self, usual_qlog_dir: Option<PathBuf>) -> anyhow::Result<Rules> {
        Ok(Rules {
            timeouts: self.timeouts(),
            scale_from_zero: self.calls.scale_from_zero,
            attesting: self.attestation.load()?,
            qlog_dir: self.qlog_dir.clone().or(usual_qlog_dir),
            ..Rules::default()
        })
    }
}

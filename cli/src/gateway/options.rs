//! The flags of `qfaas gateway`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use qfaas_api::function::{DEFAULT_NAMESPACE, FunctionId};
use qfaas_gateway::ProviderUrl;

use crate::files;
use crate::flags::values::address;
use crate::flags::{self, GatewayFlags};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  functions_provider_url=http://127.0.0.1:8081/ qfaas gateway\n  \
    qfaas gateway --functions-provider-url http://10.0.0.2:8081/ --secret-mount-path /run/secrets\n  \
    qfaas gateway --kubernetes --pod-name gateway-0 --pod-ip 10.244.0.7 --handler-image $IMAGE    # as the chart does")]
#[command(mut_args = GatewayFlags::open_to_the_network)]
pub struct Options {
    /// The provider: qfaas provider, or a stock one such as faas-netes or faasd
    #[arg(long, env = "functions_provider_url", value_name = "URL", required_unless_present = "kubernetes")]
    pub functions_provider_url: Option<ProviderUrl>,

    /// The ca.pem of a qfaas provider. With it, nothing goes to the provider in plain text
    /// [default: ca.pem in --secret-mount-path, if it is there]
    #[arg(long, env = "QFAAS_PROVIDER_CA", value_name = "FILE")]
    pub provider_ca: Option<PathBuf>,

    /// The data folder of a qfaas provider on loopback, read for what the other flags leave out
    /// [default: ~/.local/state/qfaas]
    #[arg(long, env = "QFAAS_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Where the built-in queue keeps async calls. No two gateways can share one [default: gateway, in --data-dir]
    #[arg(long, env = "QFAAS_QUEUE_DIR", value_name = "DIR")]
    pub queue_dir: Option<PathBuf>,

    /// Whether scaling labels make this gateway change the counts of a stock provider. Turn it off
    /// where something else does, or where other gateways share the provider
    #[arg(long, env = "QFAAS_STOCK_AUTOSCALING", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set)]
    pub stock_autoscaling: bool,

    #[command(flatten)]
    pub gateway: GatewayFlags,

    /// Where workers reach --worker-listen, if addresses are translated on the way
    #[arg(long, env = "QFAAS_WORKER_ADVERTISE", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    pub worker_advertise: Option<SocketAddr>,

    /// Who serves /system/logs [default: the provider]
    #[arg(long, env = "logs_provider_url", value_name = "URL", help_heading = "As in OpenFaaS")]
    pub logs_provider_url: Option<ProviderUrl>,

    /// The namespace of a function that is called without one
    #[arg(long, env = "function_namespace", default_value = DEFAULT_NAMESPACE, value_name = "NAME")]
    #[arg(value_parser = namespace, help_heading = "As in OpenFaaS")]
    pub function_namespace: String,

    #[command(flatten)]
    pub cluster: flags::Kubernetes,
    #[command(flatten)]
    pub ignored: flags::Ignored<OpenFaasGateway>,
}

impl Options {
    pub fn data_dir(&self) -> Option<PathBuf> {
        files::data_dir(self.data_dir.as_deref())
    }

    pub fn provider_url(&self) -> anyhow::Result<&ProviderUrl> {
        self.functions_provider_url.as_ref().context("there is no provider: set functions_provider_url")
    }
}

pub struct OpenFaasGateway;

impl flags::Unneeded for OpenFaasGateway {
    const NUMBERS: &[(&str, &str)] = &[
        ("faas_prometheus_port", "faas-prometheus-port"),
        ("max_idle_conns", "max-idle-conns"),
        ("max_idle_conns_per_host", "max-idle-conns-per-host"),
    ];
    const TEXTS: &[(&str, &str)] = &[
        ("async", "async"),
        ("auth_proxy_pass_body", "auth-proxy-pass-body"),
        ("auth_proxy_url", "auth-proxy-url"),
        ("default_target", "default-target"),
        ("direct_functions", "direct-functions"),
        ("direct_functions_suffix", "direct-functions-suffix"),
        ("faas_nats_channel", "faas-nats-channel"),
        ("faas_nats_cluster_name", "faas-nats-cluster-name"),
        ("faas_prometheus_host", "faas-prometheus-host"),
        ("pprof", "pprof"),
        ("probe_functions", "probe-functions"),
        ("write_request_uri", "write-request-uri"),
    ];
}

fn namespace(text: &str) -> Result<String, String> {
    Ok(FunctionId::new("any", Some(text)).map_err(|error| error.to_string())?.namespace().to_owned())
}

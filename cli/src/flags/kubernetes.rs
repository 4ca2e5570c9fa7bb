//! The flags of a gateway that runs its functions on Kubernetes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use qfaas_api::duration;
use qfaas_api::function::Namespace;
use qfaas_api::isolation::{Isolation, Levels};
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_kubernetes::{Namespaces, Options, PodOptions, RuntimeClasses};
use serde_json::Value;

use super::images::ImageCache;
use super::{Signing, read_authority};

const HANDLER_RESOURCES: &str = r#"{"requests":{"cpu":"10m","memory":"16Mi"},"limits":{"memory":"256Mi"}}"#;
/// A kubelet takes up to two minutes to bring a renewed certificate to a pod.
const SAFE_LIFETIME: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Kubernetes {
    /// Run the functions on the cluster that this gateway is in, with no other provider
    #[arg(long, env = "QFAAS_KUBERNETES", value_parser = BoolishValueParser::new())]
    pub kubernetes: bool,

    /// The image with /fwatchdog and the libraries, for the functions' pods
    #[arg(long, env = "QFAAS_HANDLER_IMAGE", value_name = "IMAGE")]
    handler_image: Option<String>,

    /// The requests and limits of the handler's container, as JSON
    #[arg(long, env = "QFAAS_HANDLER_RESOURCES", default_value = HANDLER_RESOURCES, value_name = "JSON")]
    #[arg(value_parser = object)]
    handler_resources: Value,

    /// This gateway's pod
    #[arg(long, env = "QFAAS_POD_NAME", value_name = "NAME")]
    pod_name: Option<String>,

    /// Its address
    #[arg(long, env = "QFAAS_POD_IP", value_name = "IP")]
    pod_ip: Option<IpAddr>,

    /// The Service that leads to every gateway's --worker-listen, on TCP
    #[arg(long, env = "QFAAS_WORKER_SERVICE", default_value = "qfaas-workers", value_name = "NAME")]
    worker_service: String,

    /// The Secret with the authority. The first gateway makes it
    #[arg(long, env = "QFAAS_AUTHORITY_SECRET", default_value = "qfaas-authority", value_name = "NAME")]
    authority_secret: String,

    /// Namespaces for functions, beside --function-namespace
    #[arg(long, env = "QFAAS_NAMESPACES", value_delimiter = ',', value_name = "NAME")]
    #[arg(value_parser = Namespace::new)]
    namespaces: Vec<Namespace>,

    /// In place of those: every namespace with the label or annotation openfaas=1
    #[arg(long, env = "QFAAS_CLUSTER_WIDE", value_parser = BoolishValueParser::new())]
    cluster_wide: bool,

    /// The RuntimeClass for container, gvisor, kata, kata-firecracker and confidential
    #[arg(long, env = "QFAAS_RUNTIME_CLASSES", value_name = "LEVEL=CLASS,...")]
    runtime_classes: Option<RuntimeClasses>,

    /// The level of a function without the label com.qfaas.isolation [default: container]
    #[arg(long, env = "QFAAS_ISOLATION", value_name = "LEVEL")]
    isolation: Option<Isolation>,

    /// The weakest level that any function may have
    #[arg(long, env = "QFAAS_MIN_ISOLATION", value_name = "LEVEL")]
    min_isolation: Option<Isolation>,

    /// For the functions' images
    #[arg(long, env = "QFAAS_IMAGE_PULL_POLICY", default_value = "Always", value_name = "POLICY")]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: String,

    /// Pull secrets for every function's pod. Each namespace must have them
    #[arg(long, env = "QFAAS_IMAGE_PULL_SECRETS", value_delimiter = ',', value_name = "NAME")]
    image_pull_secrets: Vec<String>,

    /// Whether to keep a NetworkPolicy that lets callers reach only the handlers
    #[arg(long, env = "QFAAS_NETWORK_POLICY", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_value = "true", default_missing_value = "true", action = ArgAction::Set)]
    network_policy: bool,

    /// How long to take new calls after SIGTERM, while Kubernetes tells its proxies
    #[arg(long, env = "QFAAS_SHUTDOWN_DELAY", default_value = "5s", value_name = "DURATION")]
    #[arg(value_parser = duration::parse)]
    pub shutdown_delay: Duration,

    #[command(flatten)]
    pub signing: Signing,
    #[command(flatten)]
    registries: ImageCache,
}

impl Kubernetes {
    /// `worker_listener` may be on every address.
    pub fn options(
        &self,
        mut worker_listener: SocketAddr,
        link: LinkSettings,
        default_namespace: &str,
        scales_plain: bool,
    ) -> anyhow::Result<Options> {
        ensure!(link.transport != Transport::Tcp, "on Kubernetes, --transport is quic or tls");
        if worker_listener.ip().is_unspecified() {
            worker_listener.set_ip(self.pod_ip.context("--kubernetes needs --pod-ip, from status.podIP")?);
        }
        let Signing { ca_cert, ca_key, certificate_lifetime } = &self.signing;
        if *certificate_lifetime < SAFE_LIFETIME {
            tracing::warn!(
                "with a --certificate-lifetime below {SAFE_LIFETIME:?}, renewals may reach pods too late"
            );
        }
        Ok(Options {
            pod_name: self.pod_name.clone().context("--kubernetes needs --pod-name, from metadata.name")?,
            worker_address: worker_listener,
            worker_service: self.worker_service.clone(),
            authority: read_authority(ca_cert.as_deref(), ca_key.as_deref())?.map(Arc::new),
            authority_secret: self.authority_secret.clone(),
            certificate_lifetime: *certificate_lifetime,
            link,
            default_namespace: Namespace::new(default_namespace)?,
            namespaces: match self.cluster_wide {
                true => Namespaces::Marked,
                false => Namespaces::Listed(self.namespaces.iter().cloned().collect()),
            },
            network_policy: self.network_policy,
            scales_plain,
            pods: PodOptions {
                handler_image: self.handler_image.clone().context("--kubernetes needs --handler-image")?,
                handler_resources: self.handler_resources.clone(),
                pull_policy: self.image_pull_policy.clone(),
                pull_secrets: self.image_pull_secrets.iter().map(|name| name.trim().to_owned()).collect(),
                levels: Levels::new(self.isolation, self.min_isolation).map_err(|cause| anyhow!(cause))?,
                runtime_classes: self.runtime_classes.clone().unwrap_or_default(),
            },
            images: qfaas_images::Images::new(self.registries.settings()),
        })
    }
}

fn object(text: &str) -> Result<Value, String> {
    let value = serde_json::from_str(text).ok().filter(Value::is_object);
    value.ok_or_else(|| format!("write a JSON object, such as {HANDLER_RESOURCES}"))
}

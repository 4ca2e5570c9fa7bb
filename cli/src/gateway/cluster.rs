//! `qfaas gateway --kubernetes`: one of several gateways, each its own provider.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use qfaas_gateway::{BasicAuth, Gateway, PublicCertificate};
use qfaas_kubernetes::Kubernetes;
use tokio::time::sleep;

use super::{Backend, Run};
use crate::flags::Https;
use crate::terminal::say;
use crate::up::Signer;

/// How often the operator's certificate is read again.
const CERTIFICATE_CHECK: Duration = Duration::from_secs(10);

impl Run<'_> {
    pub(super) async fn on_kubernetes(&mut self, login: Option<BasicAuth>) -> anyhow::Result<()> {
        let (options, flags) = (self.options, &self.options.cluster);
        ensure!(
            login.is_some() || options.gateway.auth.basic_auth == Some(false),
            "there is no password for the API: mount basic-auth at secret_mount_path, or set basic_auth=false"
        );
        let listener = options.worker_advertise.unwrap_or(options.gateway.worker_listen);
        let settings = flags.options(
            listener,
            self.config.link,
            &options.function_namespace,
            options.stock_autoscaling,
        )?;
        let trust = format!("trust tls.crt of Secret {}", settings.authority_secret);
        // No port is open until the functions are known, so no probe passes and no call finds nothing.
        let cluster = tokio::select! {
            started = Kubernetes::start(settings) => started?,
            () = self.interrupts.next() => return Ok(()),
        };
        let bound = self.bind(self.config)?;
        let addresses = bound.addresses();
        let hosts = options.gateway.https.hosts(addresses.https);
        let signer = Signer {
            authority: cluster.authority(),
            authority_file: Default::default(),
            lifetime: flags.signing.certificate_lifetime,
        };
        let certificate = self.certificate.clone().map_or_else(|| signer.issue(&hosts), Ok)?;
        let backend = Backend {
            provider: cluster.clone(),
            api: qfaas_provider::http::routes(Arc::clone(&cluster)),
            credentials: cluster.gateway_credentials(),
            certificate,
        };
        let gateway = bound.start(self.setup(backend, addresses, login.as_ref()).await?)?;

        say("Provider       Kubernetes");
        self.announce(&addresses, &trust, login.as_ref())?;
        let keep_renewed = async {
            match self.certificate.clone() {
                Some(own) => follow_files(&options.gateway.https, own, &gateway).await,
                None => signer.keep_renewed(&hosts, &gateway).await,
            }
        };
        tokio::select! {
            () = self.interrupts.next() => {}
            () = keep_renewed => {}
        }
        let open_calls = async {
            gateway.see_clients_off();
            sleep(flags.shutdown_delay).await;
            gateway.stop(gateway.drain_grace()).await;
            gateway.release_workers(gateway.drain_grace()).await;
        };
        let outcome = self.interrupts.drain(open_calls).await;
        cluster.leave().await;
        outcome
    }
}

/// The kubelet replaces the files when their Secret changes. Never resolves.
async fn follow_files(https: &Https, mut present: PublicCertificate, gateway: &Gateway) {
    loop {
        sleep(CERTIFICATE_CHECK).await;
        let Ok(Some(read)) = https.certificate() else { continue };
        if (&read.chain_pem, &read.key_pem) != (&present.chain_pem, &present.key_pem) {
            match gateway.replace_certificate(&read) {
                Ok(()) => tracing::info!("the new certificate for HTTPS is in use"),
                Err(error) => tracing::error!("the old certificate for HTTPS stays: {error}"),
            }
            present = read;
        }
    }
}

//! `qfaas gateway`: a gateway alone, in front of `qfaas provider` or a stock one.

mod cluster;
mod options;
mod queue_folder;
mod trust;

use std::future::pending;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use qfaas_api::credentials::{Credentials, Identity};
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_api::provider::Provider;
use qfaas_api::watch::Hello;
use qfaas_gateway::{Addresses, Apart, ApiRelay, BasicAuth, Bound, Config, Gateway, PublicCertificate};
use qfaas_gateway::{RemoteProvider, Rules, Setup, StockProvider};
use qfaas_provider::DataFolder;
use qfaas_transport::{Authority, CredentialsError};

pub use self::options::Options;
use self::queue_folder::QueueFolder;
use self::trust::Pin;
use crate::service::{self, Interrupts};
use crate::terminal::say;
use crate::up::banner;

/// OpenFaaS's provider library closes an idle connection after 10 s, and a call that met that would fail.
const STOCK_KEEPALIVE: Duration = Duration::from_secs(5);

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    service::run("qfaas-gateway", async {
        options.ignored.mention();
        // Now, since the wait for a provider may be long.
        options.gateway.attestation.load()?;
        options.gateway.asynchronous.check()?;
        let queue_folder = QueueFolder::new(&options)?;
        let config = options.gateway.config();
        let (certificate, interrupts) = (options.gateway.https.certificate()?, Interrupts::new()?);
        let dashboard_listen = options.gateway.dashboard_listen.0;
        Run { options: &options, config, dashboard_listen, certificate, queue_folder, interrupts }
            .serve()
            .await
    })
}

struct Run<'a> {
    options: &'a Options,
    config: Config,
    dashboard_listen: Option<std::net::SocketAddr>,
    /// The operator's own.
    certificate: Option<PublicCertificate>,
    queue_folder: QueueFolder,
    interrupts: Interrupts,
}

#[derive(Clone, Copy)]
struct Logins<'a> {
    /// What the gateway's API asks for.
    own: Option<&'a BasicAuth>,
    /// What it sends to the provider.
    providers: Option<&'a BasicAuth>,
}

/// What a gateway has from whoever runs its functions.
struct Backend {
    provider: Arc<dyn Provider>,
    api: axum::Router,
    credentials: Credentials,
    certificate: PublicCertificate,
}

enum Ending {
    Stopped,
    ProviderIsQfaas,
}

impl Run<'_> {
    async fn serve(mut self) -> anyhow::Result<()> {
        let login = trust::mounted_login(self.options)?;
        if self.options.cluster.kubernetes {
            return self.on_kubernetes(login).await;
        }
        if let Some(pin) = Pin::configured(self.options, login.clone())? {
            return self.before_qfaas(pin).await;
        }
        match self
            .before_stock(login.as_ref().filter(|_| self.options.gateway.auth.basic_auth != Some(false)))
            .await?
        {
            Ending::Stopped => Ok(()),
            Ending::ProviderIsQfaas => self.before_qfaas(Pin::on_this_machine(self.options, login)?).await,
        }
    }

    async fn before_qfaas(&mut self, pin: Pin) -> anyhow::Result<()> {
        let (options, link) = (self.options, self.config.link);
        let bound = self.bind(self.config)?;
        let addresses = bound.addresses();
        let hello = Hello {
            worker_listener: options
                .worker_advertise
                .or(addresses.worker)
                .unwrap_or(options.gateway.worker_listen),
            transport: link.transport,
            post_quantum: link.post_quantum,
            hosts: if self.certificate.is_some() {
                Vec::new()
            } else {
                options.gateway.https.hosts(addresses.https)
            },
        };
        let url = options.provider_url()?.clone();
        let provider = tokio::select! {
            joined = RemoteProvider::join(url, pin.login.as_ref(), pin.authority_pem, hello) => joined?,
            () = self.interrupts.next() => return Ok(()),
        };
        let mut issued = provider.https_certificate();
        let certificate = self.certificate.clone().or_else(|| issued.borrow_and_update().clone());
        let certificate = certificate.context("the provider sent no certificate for HTTPS")?;
        let credentials = provider.credentials();
        let logins = Logins { own: pin.login.as_ref(), providers: pin.login.as_ref() };
        let gateway = self.start(bound, Apart::Qfaas(provider), credentials, certificate, logins).await?;

        say(format_args!("Provider       qfaas at {}, by TLS", options.provider_url()?));
        let trust = format!("trust {}", pin.authority_file.display());
        self.announce(&addresses, &trust, pin.login.as_ref())?;
        let keep_renewed = async {
            while issued.changed().await.is_ok() {
                if let Some(Err(error)) = issued.borrow().as_ref().map(|new| gateway.replace_certificate(new))
                {
                    tracing::error!("cannot renew the certificate for HTTPS: {error}");
                }
            }
            pending().await
        };
        tokio::select! {
            () = self.interrupts.next() => {}
            () = keep_renewed => {}
        }
        self.interrupts.drain(gateway.stop(gateway.drain_grace())).await
    }

    async fn before_stock(&mut self, login: Option<&BasicAuth>) -> anyhow::Result<Ending> {
        let (options, url) = (self.options, self.options.provider_url()?);
        let provider = StockProvider::new(
            url.clone(),
            login,
            options.function_namespace.clone(),
            options.stock_autoscaling,
        );
        tokio::select! {
            is_qfaas = provider.is_qfaas() => if is_qfaas { return Ok(Ending::ProviderIsQfaas) },
            () = self.interrupts.next() => return Ok(Ending::Stopped),
        }
        // One that is silent may be qfaas, whose password must guard the stored calls meanwhile.
        let local = if login.is_none() && !provider.is_stock() { trust::local_login(options)? } else { None };
        let logins = Logins { own: login.or(local.as_ref()), providers: login };
        let keepalive = options.gateway.link.keepalive.unwrap_or(STOCK_KEEPALIVE);
        let link = LinkSettings { transport: Transport::Tcp, keepalive, post_quantum: false };
        let bound = self.bind(Config { link, worker_listen: None, ..self.config })?;
        let addresses = bound.addresses();
        let hosts = options.gateway.https.hosts(addresses.https);
        let (credentials, signed) = self_signed(&hosts).context("cannot issue the certificate for HTTPS")?;
        let certificate = self.certificate.clone().unwrap_or(signed);
        let gateway =
            self.start(bound, Apart::Stock(Arc::clone(&provider)), credentials, certificate, logins).await?;

        say(format_args!("Provider       stock at {url}, by plain TCP"));
        tracing::warn!(
            "the hop to the provider at {url} is not encrypted: calls, secrets and the password cross it in plain text"
        );
        self.announce(&addresses, "self-signed: pass --tls-cert", logins.own)?;
        let ending = tokio::select! {
            () = self.interrupts.next() => Ending::Stopped,
            () = provider.turned_out_qfaas() => Ending::ProviderIsQfaas,
        };
        match ending {
            Ending::Stopped => self.interrupts.drain(gateway.stop(gateway.drain_grace())).await?,
            Ending::ProviderIsQfaas => {
                tracing::info!("the provider at {url} turns out to be qfaas");
                // The free ports that were taken are known to others by now.
                let Config { listen, tls_listen, metrics_listen, .. } = &mut self.config;
                (*listen, *tls_listen, *metrics_listen) =
                    (addresses.http, addresses.https, addresses.metrics);
                self.dashboard_listen = addresses.dashboard;
            }
        }
        Ok(ending)
    }

    fn bind(&self, config: Config) -> anyhow::Result<Bound> {
        Ok(Gateway::bind(config)?
            .with_dashboard(self.options.gateway.dashboard.place(self.dashboard_listen))?)
    }

    async fn start(
        &self,
        bound: Bound,
        apart: Apart,
        credentials: Credentials,
        certificate: PublicCertificate,
        logins: Logins<'_>,
    ) -> anyhow::Result<Gateway> {
        let options = self.options;
        let mut relay = ApiRelay::new(apart.clone(), options.gateway.timeouts());
        if let Some(url) = &options.logs_provider_url {
            relay = relay.with_logs(url.clone(), logins.providers).context("cannot use logs_provider_url")?;
        }
        let backend =
            Backend { provider: apart.provider(), api: relay.into_routes(), credentials, certificate };
        let setup = self.setup(backend, bound.addresses(), logins.own).await?;
        Ok(match apart {
            Apart::Qfaas(_) => bound.start(setup)?,
            Apart::Stock(stock) => bound.start_before(stock, setup)?,
        })
    }

    async fn setup(
        &self,
        backend: Backend,
        addresses: Addresses,
        login: Option<&BasicAuth>,
    ) -> anyhow::Result<Setup> {
        let (options, Backend { provider, api, credentials, certificate }) = (self.options, backend);
        let rules =
            options.gateway.rules(options.data_dir().map(|folder| folder.join(DataFolder::GATEWAY_QLOG)))?;
        let rules = Rules { namespace: options.function_namespace.clone(), ..rules };
        let mut asynchronous =
            options.gateway.asynchronous.setup(self.queue_folder.clone(), addresses).await?;
        if let Some(url) = &options.functions_provider_url {
            asynchronous.callbacks.reserve("the provider", &url.to_string());
        }
        let (guard, asynchronous) = (options.gateway.auth.guard(login), Some(asynchronous));
        Ok(Setup { provider, provider_api: api, credentials, certificate, guard, rules, asynchronous })
    }

    fn announce(&self, addresses: &Addresses, trust: &str, login: Option<&BasicAuth>) -> anyhow::Result<()> {
        let options = self.options;
        let login = login.filter(|_| options.gateway.auth.basic_auth != Some(false));
        banner::listeners(addresses, &options.gateway.https, trust, self.config.link.transport);
        banner::dashboard(options.gateway.dashboard.place(addresses.dashboard));
        banner::api(login.map(|login| (login, None)), addresses.http);
        say("Ready. Ctrl-C stops.");
        service::write_ready_file(
            options.gateway.serving.ready_file.as_deref(),
            &service::listeners(addresses),
        )
    }
}

/// With a stock provider there is no authority to sign anything, and no worker to show an identity to.
fn self_signed(hosts: &[String]) -> Result<(Credentials, PublicCertificate), CredentialsError> {
    let authority = Authority::generate()?;
    let credentials = authority.credentials(&Identity::Gateway, Duration::MAX)?;
    let public = authority.issue_public(hosts, Duration::MAX)?;
    Ok((
        credentials,
        PublicCertificate { chain_pem: public.certificate_pem, key_pem: public.private_key_pem },
    ))
}

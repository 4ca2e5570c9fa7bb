//! `qfaas up`: a gateway and a provider in one process.

pub mod banner;
mod certificates;
mod containers;
mod host;
pub mod listeners;
mod options;
pub mod stack_file;
mod watch;

use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::anyhow;
use futures_util::future::OptionFuture;
use qfaas_gateway::{Addresses, Gateway, Rules, Setup};
use qfaas_provider::DataFolder;
use qfaas_transport::socket::reachable;

pub use self::certificates::Signer;
use self::host::Functions;
pub use self::host::{Host, HostFlags};
use self::listeners::Shown;
pub use self::options::{Options, default_data_dir};
use crate::service::{self, Interrupts};

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    service::run("qfaas-gateway", up(options))
}

async fn up(options: Options) -> anyhow::Result<()> {
    let attesting = options.attestation.load()?;
    // What the operator is likeliest to get wrong comes first, before any function is stored or started.
    let stack_file = stack_file::choose(options.file.as_deref())?;
    let stack = stack_file.as_deref().map(stack_file::load).transpose()?;
    if options.watch && stack.is_none() {
        return Err(anyhow!("--watch needs a stack file: name one with -f, or make one with `qfaas new`"));
    }
    let host = Host::open(&options.host)?;
    let watch = match stack_file.as_deref().zip(stack.as_ref()).filter(|_| options.watch) {
        Some((file, stack)) => Some(watch::Watch::new(file, stack, &options.host.data_dir()?)?),
        None => None,
    };
    let (signer, hosts) = (host.signer.clone(), options.https.hosts(options.tls_listen));
    let certificate = options.https.certificate()?.map_or_else(|| signer.issue(&hosts), Ok)?;
    let login = options.auth.own(&host.data)?;
    let link = options.link.settings();
    let bound = Gateway::bind(qfaas_gateway::Config {
        listen: options.listen,
        tls_listen: options.tls_listen,
        worker_listen: Some(options.worker_listen),
        metrics_listen: options.metrics_listen,
        link,
        threads: options.serving.threads(),
        max_chain_depth: options.serving.max_chain_depth,
    })?
    .with_dashboard(options.dashboard.place(options.dashboard_listen.0))?;
    let addresses = bound.addresses();
    let asynchronous = Some(options.asynchronous.setup(host.data.database_file(), addresses).await?);
    let mut interrupts = Interrupts::new()?;
    let shown = match options.https.tls_cert {
        Some(_) => Shown::Operators(&certificate),
        None => Shown::SignedBy(&signer.authority_file),
    };
    let published = listeners::publish(&options.host.data_dir()?, addresses.https, shown);
    let functions =
        host.start(stack, link, Ipv4Addr::LOCALHOST.into(), addresses.worker.map(reachable)).await?;
    let provider = &functions.provider;

    let outcome = async {
        let gateway = bound.start(Setup {
            provider: provider.clone(),
            provider_api: qfaas_provider::http::routes(provider.clone()),
            credentials: provider.gateway_credentials(),
            certificate,
            guard: options.auth.guard(login.as_ref().map(|(login, _)| login)),
            rules: Rules {
                timeouts: options.timeouts.with(options.calls.upstream_timeout),
                scale_from_zero: options.calls.scale_from_zero,
                attesting,
                qlog_dir: options
                    .qlog_dir
                    .clone()
                    .or_else(|| Some(options.host.data_dir().ok()?.join(DataFolder::QLOG))),
                ..Rules::default()
            },
            asynchronous,
        })?;
        banner::functions(&functions.definitions, functions.levels);
        let trust = format!("trust {}", signer.authority_file.display());
        banner::listeners(&addresses, &options.https, &trust, link.transport);
        banner::dashboard(options.dashboard.place(addresses.dashboard));
        banner::api(login.as_ref().map(|(login, file)| (login, Some(&**file))), addresses.http);
        tokio::select! {
            () = interrupts.next() => {}
            Err(error) = announce(&functions, &addresses, &options) => return Err(error),
            () = signer.keep_renewed(&hosts, &gateway), if options.https.tls_cert.is_none() => {}
            Some(()) = OptionFuture::from(watch.map(|watch| watch.run(provider))) => {}
            () = provider.stopped() => return Err(anyhow!("the provider has failed")),
        }
        interrupts.drain(functions.drain(&gateway)).await
    }
    .await;
    // While the folder is still locked, so that it is not a successor's note that goes.
    drop(published);
    functions.kill().await;
    outcome
}

async fn announce(functions: &Functions, addresses: &Addresses, options: &Options) -> anyhow::Result<()> {
    let running = banner::ready(&functions.provider.settled().await?);
    let example = functions.definitions.iter().map(|f| &f.id).find(|id| running.contains(id));
    banner::example(example, addresses.http);
    service::write_ready_file(options.serving.ready_file.as_deref(), &service::listeners(addresses))
}

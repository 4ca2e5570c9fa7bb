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
use qfaas_gateway::{Addresses, Gateway, Setup};
use qfaas_provider::DataFolder;
use qfaas_transport::socket::reachable;

pub use self::certificates::Signer;
use self::host::Functions;
pub use self::host::{Host, HostFlags};
use self::listeners::Shown;
pub use self::options::Options;
use crate::service::{self, Interrupts};

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    service::run("qfaas-gateway", up(options))
}

async fn up(options: Options) -> anyhow::Result<()> {
    let (flags, data_dir) = (&options.gateway, options.host.data_dir()?);
    let rules = flags.rules(Some(data_dir.join(DataFolder::QLOG)))?;
    // What the operator is likeliest to get wrong comes first, before any function is stored or started.
    let stack_file = stack_file::choose(options.file.as_deref())?;
    let stack = stack_file.as_deref().map(stack_file::load).transpose()?;
    if options.watch && stack.is_none() {
        return Err(anyhow!("--watch needs a stack file: name one with -f, or make one with `qfaas new`"));
    }
    let host = Host::open(&options.host)?;
    let watch = match stack_file.as_deref().zip(stack.as_ref()).filter(|_| options.watch) {
        Some((file, stack)) => Some(watch::Watch::new(file, stack, &data_dir)?),
        None => None,
    };
    let (signer, hosts) = (host.signer.clone(), flags.https.hosts(flags.tls_listen));
    let certificate = flags.https.certificate()?.map_or_else(|| signer.issue(&hosts), Ok)?;
    let login = flags.auth.own(&host.data)?;
    let link = flags.link.settings();
    let bound =
        Gateway::bind(flags.config())?.with_dashboard(flags.dashboard.place(flags.dashboard_listen.0))?;
    let addresses = bound.addresses();
    let asynchronous = Some(flags.asynchronous.setup(host.data.database_file(), addresses).await?);
    let mut interrupts = Interrupts::new()?;
    let shown = match flags.https.tls_cert {
        Some(_) => Shown::Operators(&certificate),
        None => Shown::SignedBy(&signer.authority_file),
    };
    let published = listeners::publish(&data_dir, addresses.https, shown);
    let functions =
        host.start(stack, link, Ipv4Addr::LOCALHOST.into(), addresses.worker.map(reachable)).await?;
    let provider = &functions.provider;

    let outcome = async {
        let gateway = bound.start(Setup {
            provider: provider.clone(),
            provider_api: qfaas_provider::http::routes(provider.clone()),
            credentials: provider.gateway_credentials(),
            certificate,
            guard: flags.auth.guard(login.as_ref().map(|(login, _)| login)),
            rules,
            asynchronous,
        })?;
        banner::functions(&functions.definitions, functions.levels);
        let trust = format!("trust {}", signer.authority_file.display());
        banner::listeners(&addresses, &flags.https, &trust, link.transport);
        banner::dashboard(flags.dashboard.place(addresses.dashboard));
        banner::api(login.as_ref().map(|(login, file)| (login, Some(&**file))), addresses.http);
        tokio::select! {
            () = interrupts.next() => {}
            Err(error) = announce(&functions, &addresses, &options) => return Err(error),
            () = signer.keep_renewed(&hosts, &gateway), if flags.https.tls_cert.is_none() => {}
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
    service::write_ready_file(options.gateway.serving.ready_file.as_deref(), &service::listeners(addresses))
}

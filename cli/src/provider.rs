//! `qfaas provider`: the functions alone, behind `qfaas gateway` or a stock one.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::anyhow;
use clap::builder::BoolishValueParser;
use qfaas_api::watch::PROVIDER_NAME;
use qfaas_gateway::{PortConfig, ProviderPort, Rules, Setup};
use qfaas_provider::{LocalProvider, remote};
use qfaas_transport::socket::reachable;

use crate::flags;
use crate::flags::values::address;
use crate::service::{self, Interrupts};
use crate::terminal::say;
use crate::up::{Host, HostFlags, banner, stack_file};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas provider -f stack.yml\n  \
    qfaas provider --port 8081 --data-dir /var/lib/qfaas")]
pub struct Options {
    /// A stack file whose functions to run
    #[arg(short, long, env = "QFAAS_FILE")]
    file: Option<PathBuf>,

    /// Also take calls at /function/NAME, for a stock gateway, and pass them on over QUIC
    #[arg(long, env = "QFAAS_RELAY", value_parser = BoolishValueParser::new())]
    relay: bool,

    #[command(flatten)]
    serving: flags::Serving,
    #[command(flatten)]
    host: HostFlags,

    /// The TCP port, on every IPv4 address. It takes both TLS and plain HTTP
    #[arg(long, env = "port", default_value_t = 8081, help_heading = "Listeners")]
    port: u16,

    /// An address and port in its place
    #[arg(long, env = "QFAAS_LISTEN", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    listen: Option<SocketAddr>,

    /// With --relay: calls from functions while no qfaas gateway takes them, on UDP and TCP
    #[arg(long, env = "QFAAS_RELAY_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDRESS")]
    #[arg(value_parser = address, help_heading = "Listeners")]
    relay_listen: SocketAddr,

    #[command(flatten)]
    auth: flags::Auth,
    #[command(flatten)]
    timeouts: flags::Timeouts,
    #[command(flatten)]
    pub logs: flags::Logs,
    #[command(flatten)]
    link: flags::Link,
    #[command(flatten)]
    ignored: flags::Ignored<ProviderLibrary>,
}

struct ProviderLibrary;

impl flags::Unneeded for ProviderLibrary {
    const NUMBERS: &[(&str, &str)] =
        &[("max_idle_conns", "max-idle-conns"), ("max_idle_conns_per_host", "max-idle-conns-per-host")];
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    service::run("qfaas-provider", async {
        options.ignored.mention();
        let stack = options.file.as_deref().map(stack_file::load).transpose()?;
        let host = Host::open(&options.host)?;
        let (signer, link) = (host.signer.clone(), options.link.settings());
        let names = [PROVIDER_NAME.to_owned()];
        let certificate = signer.issue(&names)?;
        let login = options.auth.own(&host.data)?;
        let port = ProviderPort::bind(PortConfig {
            listen: options.listen.unwrap_or((Ipv4Addr::UNSPECIFIED, options.port).into()),
            relay_listen: options.relay.then_some(options.relay_listen),
            link,
            threads: options.serving.threads(),
            max_chain_depth: options.serving.max_chain_depth,
        })?;
        let (address, relay) = (port.address(), port.relay_address().map(reachable));
        let mut interrupts = Interrupts::new()?;
        // Workers listen where the provider does, so a gateway that reaches the one reaches the others.
        let functions = host.start(stack, link, address.ip(), relay).await?;
        let provider = &functions.provider;

        let outcome = async {
            let provider_api = qfaas_provider::http::routes(Arc::clone(provider));
            let (authority, certificate_lifetime) = (Arc::clone(&signer.authority), signer.lifetime);
            let config = remote::Config {
                provider: Arc::clone(provider),
                authority,
                certificate_lifetime,
                link,
                relay,
            };
            let inside_tls = remote::routes(provider_api.clone(), config);
            let setup = Setup {
                provider: provider.clone(),
                provider_api,
                credentials: provider.gateway_credentials(),
                certificate,
                guard: options.auth.guard(login.as_ref().map(|(login, _)| login)),
                rules: Rules { timeouts: options.timeouts.with(None), ..Rules::default() },
                asynchronous: None,
            };
            let gateway = port.start(setup, inside_tls)?;
            banner::functions(&functions.definitions, functions.levels);
            let calls = if options.relay { "with the relay" } else { "without the relay" };
            say(format_args!("\nProvider       http://{}, {calls}", reachable(address)));
            say(format_args!("Gateways       trust {}", signer.authority_file.display()));
            banner::workers(link.transport, None);
            banner::api(login.as_ref().map(|(login, file)| (login, Some(&**file))), address);
            tokio::select! {
                () = interrupts.next() => {}
                Err(error) = announce(&options, provider, address, relay) => return Err(error),
                () = signer.keep_renewed(&names, &gateway) => {}
                () = provider.stopped() => return Err(anyhow!("the provider has failed")),
            }
            interrupts.drain(functions.drain(&gateway)).await
        }
        .await;
        functions.kill().await;
        outcome
    })
}

async fn announce(
    options: &Options,
    provider: &LocalProvider,
    address: SocketAddr,
    relay: Option<SocketAddr>,
) -> anyhow::Result<()> {
    banner::ready(&provider.settled_alone().await?);
    let listeners = serde_json::json!({"http": address, "worker": relay});
    service::write_ready_file(options.serving.ready_file.as_deref(), &listeners)
}

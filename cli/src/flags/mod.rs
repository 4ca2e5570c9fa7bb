//! The flags that `qfaas up`, `qfaas gateway` and `qfaas provider` share.

mod asynchronous;
mod attestation;
mod callbacks;
mod dashboard;
mod ignored;
pub mod images;
mod kubernetes;
mod logs;
mod nats;
mod openfaas;
mod queue;
mod size;

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use qfaas_api::credentials::Secret;
use qfaas_api::duration;
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_gateway::PublicCertificate;

pub use self::asynchronous::Asynchronous;
pub use self::attestation::Attestation;
pub use self::dashboard::{AddressOrOff, Dashboard};
pub use self::ignored::{Ignored, Unneeded};
pub use self::kubernetes::Kubernetes;
pub use self::logs::{LogFormat, Logs};
pub use self::openfaas::{Auth, Calls, DEFAULT_SECRETS, Timeouts, read_login};
pub use self::queue::QueueHome;
use self::size::size;

/// Certificates count whole seconds, and one must still be valid when its renewal is due.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Serving {
    /// The threads that carry calls [default: one for each core]
    #[arg(long, env = "QFAAS_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,

    /// How many functions in a row may call one another
    #[arg(long, env = "QFAAS_MAX_CHAIN_DEPTH", default_value = "32", value_name = "N")]
    pub max_chain_depth: NonZeroUsize,

    /// Gets the listeners' addresses, as JSON, once they serve and every function is ready or has failed
    #[arg(long, env = "QFAAS_READY_FILE", hide = true)]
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

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct Https {
    /// The PEM certificate chain for --tls-listen [default: one that the authority signs]
    #[arg(long, env = "QFAAS_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "QFAAS_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// More names or addresses for the certificate that the authority signs
    #[arg(long, env = "QFAAS_TLS_HOST", value_delimiter = ',', value_name = "HOST")]
    tls_host: Vec<String>,
}

impl Https {
    /// The operator's own.
    pub fn certificate(&self) -> anyhow::Result<Option<PublicCertificate>> {
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(None) };
        let (chain_pem, key_pem) = (read_pem("--tls-cert", chain)?, Secret(read_pem("--tls-key", key)?));
        Ok(Some(PublicCertificate { chain_pem, key_pem }))
    }

    /// For a certificate that the authority signs.
    pub fn hosts(&self, listener: SocketAddr) -> Vec<String> {
        let mut hosts = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        let own = Some(listener.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
        for host in own.into_iter().chain(self.tls_host.iter().map(|host| host.trim().to_owned())) {
            if !host.is_empty() && !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        hosts
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct Signing {
    /// The authority's PEM certificate [default: ca.pem in the data folder, made on first start]
    #[arg(long, env = "QFAAS_CA_CERT", requires = "ca_key", value_name = "FILE")]
    pub ca_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "QFAAS_CA_KEY", requires = "ca_cert", value_name = "FILE")]
    pub ca_key: Option<PathBuf>,

    /// How long the certificates that the authority signs last; each is renewed after a third of it
    #[arg(long, env = "QFAAS_CERTIFICATE_LIFETIME", default_value = "24h", value_name = "DURATION")]
    #[arg(value_parser = lifetime)]
    pub certificate_lifetime: Duration,
}

pub fn read_pem(flag: &str, file: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(file)
        .with_context(|| format!("cannot read {flag} {} as PEM text", file.display()))
}

/// A bare port is on loopback. Of a name's addresses, IPv4 comes first.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse::<u16>() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write PORT or HOST:PORT, such as 8080, 0.0.0.0:8080 or [::1]:8080".to_owned())
}

fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = duration::parse(text).map_err(|error| error.to_string())?;
    if limit.is_zero() { Err("it must be more than 0s".to_owned()) } else { Ok(limit) }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = duration::parse(text).map_err(|error| error.to_string())?;
    if lifetime < SHORTEST_LIFETIME {
        return Err(format!("it must be at least {SHORTEST_LIFETIME:?}"));
    }
    Ok(lifetime)
}

/// Like clap's own `parse`, but an empty variable is unset, as charts and compose files leave them, and a
/// refused value names the variable that it came from.
pub fn parse<T: clap::Parser>() -> T {
    let mut command = with_whole_examples(without_empty_variables(T::command()));
    let parsed = command.try_get_matches_from_mut(std::env::args_os());
    parsed.and_then(|matches| T::from_arg_matches(&matches)).unwrap_or_else(|mut error| {
        use clap::error::{ContextKind, ContextValue};
        let [flag, value] = [ContextKind::InvalidArg, ContextKind::InvalidValue]
            .map(|kind| error.get(kind).map(ToString::to_string).unwrap_or_default());
        let is_source = |arg: &&clap::Arg| {
            let is_flag = |long| flag.split([' ', '[', '=']).next() == Some(&format!("--{long}"));
            arg.get_long().is_some_and(is_flag) && value_of(arg).is_some_and(|set| set == *value)
        };
        if let Some(variable) = all_flags(&command).into_iter().find(is_source).and_then(clap::Arg::get_env) {
            let tip = format!("the value comes from the variable {}", variable.display());
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

fn value_of(arg: &clap::Arg) -> Option<OsString> {
    std::env::var_os(arg.get_env()?)
}

fn without_empty_variables(command: clap::Command) -> clap::Command {
    let unless_empty = |arg: clap::Arg| {
        if value_of(&arg).is_some_and(|value| value.is_empty()) { arg.env(None) } else { arg }
    };
    command.mut_args(unless_empty).mut_subcommands(without_empty_variables)
}

/// clap would break the long lines of `after_help`, which could then not be pasted. It leaves a template's.
fn with_whole_examples(command: clap::Command) -> clap::Command {
    const HEAD: &str = "{about-with-newline}\n{usage-heading} {usage}\n\n{all-args}";
    let command = command.mut_subcommands(with_whole_examples);
    match command.get_after_help().map(|examples| format!("{HEAD}\n\n{examples}")) {
        Some(template) => command.help_template(template),
        None => command,
    }
}

fn all_flags(command: &clap::Command) -> Vec<&clap::Arg> {
    command.get_arguments().chain(command.get_subcommands().flat_map(all_flags)).collect()
}

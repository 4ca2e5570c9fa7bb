//! The `qfaas` command.

mod asynchronous;
mod attest;
mod client;
mod command_line;
mod completions;
mod doctor;
mod exit;
mod files;
mod flags;
mod gateway;
mod image;
mod invoke;
mod loadtest;
mod migrate;
mod new;
mod output;
mod provider;
mod proxy;
mod runtime;
mod service;
mod table;
mod terminal;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::exit::Exit;

// Has Cargo link again when the order of the code changes.
const _: &[u8] = include_bytes!("../hot.ld");

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A QUIC-native gateway and watchdog for OpenFaaS functions
#[derive(Parser)]
#[command(name = "qfaas", version)]
#[command(after_help = format!("Examples:\n  qfaas new greet --lang python3-http\n  qfaas up --watch\n  \
    qfaas invoke greet -d Ada\n  qfaas doctor\n\n{}", exit::HELP))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a gateway and its functions on this machine
    Up(Box<up::Options>),
    /// Make a function, and add it to the stack file
    New(new::Options),
    /// Run a gateway alone: on Kubernetes, or in front of qfaas provider or a stock one
    Gateway(Box<gateway::Options>),
    /// Run functions alone, behind qfaas gateway or a stock OpenFaaS gateway
    Provider(Box<provider::Options>),
    /// Call a function over HTTP/3
    Invoke(Box<invoke::Options>),
    /// See, cancel and replay queued calls
    Async(Box<asynchronous::Options>),
    /// Take plain HTTP on this machine to a gateway over HTTP/3
    Proxy(Box<proxy::Options>),
    /// Pull, load, list and remove the images that functions run from
    Image(Box<image::Options>),
    /// Move the functions of a cluster to QUIC, or copy those of a faasd
    Migrate(Box<migrate::Options>),
    /// Load a gateway, or compare the transports
    #[command(subcommand)]
    Loadtest(loadtest::Loadtest),
    /// Inspect SEV-SNP evidence, and write and check policy
    #[command(subcommand)]
    Attest(attest::Attest),
    /// Check this machine or a gateway, and give the fix for each finding
    Doctor(Box<doctor::Options>),
    /// Print the script with which a shell completes these commands
    Completions(completions::Options),
}

impl Command {
    fn logs(&self) -> flags::Logs {
        match self {
            Self::Up(options) => options.gateway.logs,
            Self::Gateway(options) => options.gateway.logs,
            Self::Provider(options) => options.logs,
            _ => flags::Logs::default(),
        }
    }

    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Up(options) => up::run(*options),
            Self::New(options) => options.run(),
            Self::Gateway(options) => gateway::run(*options),
            Self::Provider(options) => provider::run(*options),
            Self::Invoke(options) => options.run(),
            Self::Async(options) => options.run(),
            Self::Proxy(options) => options.run(),
            Self::Image(options) => options.run(),
            Self::Migrate(options) => options.run(),
            Self::Loadtest(command) => command.run(),
            Self::Attest(command) => command.run(),
            Self::Doctor(options) => options.run(),
            Self::Completions(options) => options.run(&Cli::command()),
        }
    }
}

fn main() -> ExitCode {
    let cli = command_line::parse::<Cli>();
    terminal::install_logger(cli.command.logs());
    let status = cli.command.run().unwrap_or_else(|error| {
        terminal::complain(format_args!("error: {error:#}"));
        Exit::of(&error).map_or(ExitCode::FAILURE, ExitCode::from)
    });
    terminal::flush();
    status
}

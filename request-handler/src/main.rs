//! `qfaas-handler` runs beside one function. It takes the gateway's calls, supervises the function's
//! processes, and carries the function's own calls back to the gateway. Without credentials it stands
//! in for OpenFaaS's `fwatchdog`. One thread serves every call.

mod calls;
mod checks;
mod confidential;
mod control;
mod deadline;
mod errors;
mod failure;
mod fronted;
#[cfg(test)]
mod fuzzing;
mod gateway_link;
mod incoming;
mod log;
mod metrics;
mod modes;
mod observe;
mod outgoing;
mod plain;
mod pod;
mod probes;
mod process;
mod resolve;
#[cfg(target_os = "linux")]
mod sandbox;
mod settings;
mod signals;
mod standalone;
mod worker;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::process::ExitCode;

use qfaas_api::control::CONTROL_FD_FLAG;
use qfaas_api::pod::{AWAIT_FLAG, INSTALL_FLAG, SERVE_FLAG};
use qfaas_api::protocol::SPOKEN;

// Has Cargo link again when the order of the code changes.
const _: &[u8] = include_bytes!("../hot.ld");

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "\
Usage: qfaas-handler [--run-healthcheck | --version | --help]

Runs one function and serves it over HTTP, in place of OpenFaaS's fwatchdog. Its settings are
environment variables, with of-watchdog's names.

With QFAAS_ATTESTER it is a confidential worker, and serves only gateways that have attested it.

Options:
  --run-healthcheck  Exit with 0 if the lock file exists, and with 1 if not
  --control-fd N     Be a worker of the qfaas provider that holds the other end of this socket

Examples:
  fprocess=cat port=8080 qfaas-handler
  mode=http fprocess='node server.js' upstream_url=http://127.0.0.1:3000 qfaas-handler

Exit codes:
  0  Stopped as asked, or healthy
  1  A setting is wrong, the function's server has exited, or it is not healthy
  2  The command line is wrong";

/// Who runs the handler, and so gives it its credentials.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    /// It holds the other end of this socket.
    Provider {
        control: RawFd,
    },
    Kubernetes,
    /// The handler attests itself, or else stands in for `fwatchdog`.
    Nobody,
}

#[derive(Debug, PartialEq)]
enum Invocation {
    Serve(Owner),
    /// As the first process of a provider's sandbox.
    #[cfg(target_os = "linux")]
    Enter {
        channel: RawFd,
        owner: Owner,
    },
    Install,
    AwaitHandler,
    Healthcheck,
    Version,
    Help,
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let printed = match parse(&arguments) {
        Some(Invocation::Serve(owner)) => return serve(owner),
        Some(Invocation::Install) => pod::tools::install().inspect_err(|error| {
            let _ = writeln!(io::stderr(), "error: the handler can't install itself in the pod: {error}");
        }),
        Some(Invocation::AwaitHandler) => {
            pod::tools::await_handler();
            Ok(())
        }
        #[cfg(target_os = "linux")]
        Some(Invocation::Enter { channel, owner }) => return enter_sandbox(channel, owner),
        Some(Invocation::Healthcheck) => return healthcheck(),
        Some(Invocation::Version) => {
            writeln!(io::stdout(), "qfaas-handler {} (protocol {SPOKEN})", env!("CARGO_PKG_VERSION"))
        }
        Some(Invocation::Help) => writeln!(io::stdout(), "{USAGE}"),
        None => {
            let _ = writeln!(io::stderr(), "error: unknown arguments {arguments:?}\n\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    }
}

fn parse(arguments: &[OsString]) -> Option<Invocation> {
    let words: Vec<&str> = arguments.iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    match words[..] {
        [] => Some(Invocation::Serve(Owner::Nobody)),
        [CONTROL_FD_FLAG, number] => {
            Some(Invocation::Serve(Owner::Provider { control: number.parse().ok()? }))
        }
        [SERVE_FLAG] => Some(Invocation::Serve(Owner::Kubernetes)),
        [INSTALL_FLAG] => Some(Invocation::Install),
        [AWAIT_FLAG] => Some(Invocation::AwaitHandler),
        #[cfg(target_os = "linux")]
        [qfaas_api::sandbox::SANDBOX_FD_FLAG, number, ..] => match parse(&arguments[2..])? {
            Invocation::Serve(owner @ (Owner::Provider { .. } | Owner::Nobody)) => {
                Some(Invocation::Enter { channel: number.parse().ok()?, owner })
            }
            _ => None,
        },
        ["--run-healthcheck" | "-run-healthcheck"] => Some(Invocation::Healthcheck),
        ["--version" | "-version"] => Some(Invocation::Version),
        ["--help" | "-help" | "-h"] => Some(Invocation::Help),
        _ => None,
    }
}

#[cfg(target_os = "linux")]
fn enter_sandbox(channel: RawFd, owner: Owner) -> ExitCode {
    match sandbox::enter(channel) {
        Ok(Some(status)) => status,
        Ok(None) => serve(owner),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: in the sandbox: {error}");
            ExitCode::FAILURE
        }
    }
}

fn healthcheck() -> ExitCode {
    let lock_file = settings::standalone_lock_file();
    if lock_file.exists() {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "not healthy: there is no {}", lock_file.display());
    ExitCode::FAILURE
}

fn serve(owner: Owner) -> ExitCode {
    log::install();
    let control = match owner {
        Owner::Provider { control } => Some(control),
        Owner::Kubernetes | Owner::Nobody => None,
    };
    process::set_descriptor_limit(control.is_some());

    // Taken before the runtime opens descriptors, one of which a wrong number could name.
    let socket = control.map(control::inherit);
    let runtime = match tokio::runtime::LocalRuntime::new() {
        Ok(runtime) => runtime,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: the handler can't start: {error}");
            return ExitCode::FAILURE;
        }
    };
    runtime.block_on(async {
        let name = std::env::var("OPENFAAS_NAME");
        let traces = qfaas_telemetry::start(name.as_deref().unwrap_or("qfaas-handler"));
        if traces.is_some() {
            resolve::use_built_in_lookups();
        }
        let outcome = match socket {
            Some(Ok(socket)) => Box::pin(worker::run(socket)).await,
            // A worker that can't get its credentials must never serve without them.
            Some(Err(failure)) => Err(failure),
            None if owner == Owner::Kubernetes => Box::pin(pod::run()).await,
            None if confidential::is_asked_for() => Box::pin(confidential::run_alone()).await,
            None => Box::pin(standalone::run()).await,
        };
        match &outcome {
            Ok(()) | Err(failure::Failure::Reported) => {}
            Err(failure) => tracing::error!("{failure}"),
        }
        drop(traces);
        log::flush().await;
        outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_control_descriptor_never_means_plain_text() {
        let parsed = |line: &str| parse(&line.split_whitespace().map(OsString::from).collect::<Vec<_>>());
        assert_eq!(parsed("--control-fd 3"), Some(Invocation::Serve(Owner::Provider { control: 3 })));
        for line in ["--control-fd", "--control-fd three", "--control-fd 3 more", "--port 8080"] {
            assert_eq!(parsed(line), None, "{line}");
        }
    }
}

//! What the commands that serve tell the operator as they start.

use std::net::SocketAddr;
use std::path::Path;

use qfaas_api::definition::{Definition, Placement};
use qfaas_api::function::{DEFAULT_NAMESPACE, FunctionId};
use qfaas_api::isolation::Levels;
use qfaas_api::link::Transport;
use qfaas_api::openfaas::FunctionStatus;
use qfaas_gateway::{Addresses, BasicAuth, DashboardPlace};
use qfaas_transport::socket::reachable;

use crate::flags::Https;
use crate::terminal::{complain, say};

/// A function's name as it stands in a URL.
pub fn short_name(id: &FunctionId) -> String {
    if id.namespace() == DEFAULT_NAMESPACE { id.name().to_owned() } else { id.to_string() }
}

pub fn functions(definitions: &[Definition], levels: Levels) {
    let names: Vec<_> = definitions.iter().map(|definition| short_name(&definition.id)).collect();
    let width = names.iter().map(String::len).max().unwrap_or_default();
    for (name, definition) in names.iter().zip(definitions) {
        match definition.place(levels) {
            Ok(Placement { way, level: Some(level) }) => {
                say(format_args!("{name:width$}  runs {way} (isolation: {level})"))
            }
            Ok(Placement { way, level: None }) => say(format_args!("{name:width$}  runs {way}")),
            Err(refusal) => say(format_args!("{name:width$}  cannot run: {refusal}")),
        }
    }
}

/// `trust` says what vouches for a certificate that is not the operator's own.
pub fn listeners(addresses: &Addresses, https: &Https, trust: &str, transport: Transport) {
    let trust =
        https.tls_cert.as_ref().map_or(trust.to_owned(), |chain| format!("certificate {}", chain.display()));
    say(format_args!("\nHTTP           http://{}", reachable(addresses.http)));
    say(format_args!("HTTPS, HTTP/3  https://{} ({trust})", reachable(addresses.https)));
    if addresses.worker.is_some() {
        workers(transport, addresses.worker);
    }
    say(format_args!("Metrics        http://{}/metrics", reachable(addresses.metrics)));
}

pub fn dashboard(place: Option<DashboardPlace>) {
    let Some(place) = place else { return };
    say(format_args!("Dashboard      {}", place.url(None)));
    if place.is_exposed() {
        complain(format_args!(
            "warning: the dashboard on {} is open to the network and not encrypted: pass --dashboard-tls",
            place.listen
        ));
    }
}

pub fn workers(transport: Transport, listener: Option<SocketAddr>) {
    let place = listener.map(|address| format!(", on {address}")).unwrap_or_default();
    say(format_args!("Workers        {transport}{place}"));
    if transport == Transport::Tcp {
        complain(
            "warning: with --transport tcp, calls between gateway and workers are not encrypted or authenticated",
        );
    }
}

/// The login comes with the password's file. `plain` is the listener that takes plain HTTP.
pub fn api(login: Option<(&BasicAuth, Option<&Path>)>, plain: SocketAddr) {
    let Some((BasicAuth { user, .. }, file)) = login else {
        say("API            open\n");
        return complain(format_args!(
            "warning: the API needs no password, so whoever reaches {plain} can deploy code: set basic_auth=true"
        ));
    };
    let place = file.map(|file| format!(", password in {}", file.display())).unwrap_or_default();
    say(format_args!("API            user {user}{place}\n"));
    if !plain.ip().is_loopback() {
        complain(format_args!(
            "warning: plain HTTP on {plain} is open to the network and not encrypted: send the API's password by TLS only"
        ));
    }
}

/// `statuses` are settled. Returns the functions that run.
pub fn ready(statuses: &[FunctionStatus]) -> Vec<FunctionId> {
    let (mut running, mut failed) = (Vec::new(), Vec::new());
    for status in statuses {
        let list = if status.problem.is_none() { &mut running } else { &mut failed };
        list.extend(FunctionId::new(&status.name, status.spec.namespace.as_deref()));
    }
    match statuses.len() {
        0 => say("Ready, with no functions: pass -f stack.yml, or deploy with faas-cli."),
        all => say(format_args!("Ready: {} of {all} functions running. Ctrl-C stops.", running.len())),
    }
    if !failed.is_empty() {
        let names: Vec<_> = failed.iter().map(short_name).collect();
        say(format_args!("Not running, for the reasons in the log: {}", names.join(", ")));
    }
    running
}

pub fn example(function: Option<&FunctionId>, http: SocketAddr) {
    let path = function.map_or("healthz".to_owned(), |id| format!("function/{} -d hello", short_name(id)));
    say(format_args!("Try: curl -i http://{}/{path}", reachable(http)));
}

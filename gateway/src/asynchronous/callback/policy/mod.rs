//! Where a callback may go. It is told the facts, and does no I/O.

use std::net::{IpAddr, SocketAddr};

use http::{Response, StatusCode};
use qfaas_transport::{Body, platform_error};

use super::url::CallbackUrl;
use super::{AllowedReceiver, ranges};
use crate::{Addresses, pipeline, target};

/// The ports of the gateway's usual names, whichever it listens on itself.
const GATEWAY_PORTS: [u16; 4] = [8080, 8443, 80, 443];

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("X-Callback-Url is not valid: {0}. Send one such as https://example.com/done")]
    Malformed(&'static str),
    #[error("X-Callback-Url leads to {0}, which takes no callbacks. Choose another receiver")]
    Closed(&'static str),
    #[error(
        "X-Callback-Url leads to the gateway, but not to a function. \
         Use http://gateway:8080/function/NAME or /async-function/NAME"
    )]
    NotAFunction,
    #[error("X-Callback-Url leads to a private function, and a callback is anonymous. Choose a public one")]
    Private,
    #[error("X-Callback-Url is not on the gateway's list. Choose another, or add it to QFAAS_CALLBACK_ALLOW")]
    NotListed,
}

impl Refusal {
    pub fn into_response(self) -> Response<Body> {
        let (status, code) = match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "bad-callback-url"),
            _ => (StatusCode::FORBIDDEN, "callback-refused"),
        };
        platform_error(status, code, format_args!("{self}. The call was not queued."))
    }
}

pub(super) trait Surroundings {
    /// Whether the address is this machine's.
    fn is_local(&self, address: IpAddr) -> bool;
    /// `name` is as in a URL.
    fn is_private(&self, name: &str) -> bool;
    /// The provider, the queue's server and the workers, each with what to call it.
    fn platform(&self) -> Vec<(SocketAddr, &'static str)>;
}

#[derive(Debug, PartialEq)]
pub(super) enum Way {
    /// To this gateway's own listener.
    Gateway,
    /// To these addresses, and to no other.
    Out(Vec<SocketAddr>),
}

pub(super) struct Policy {
    /// Empty allows all that is not closed.
    pub allowed: Vec<AllowedReceiver>,
    pub own: Addresses,
}

impl Policy {
    /// What the URL settles by itself. `None` leaves it to the host's addresses.
    pub fn by_name(&self, url: &CallbackUrl, around: &impl Surroundings) -> Result<Option<Way>, Refusal> {
        if let Some(name) = url.host.name() {
            let service = service_name(name);
            if matches!(service, "gateway" | "gateway.openfaas" | "gateway-external.openfaas") {
                if GATEWAY_PORTS.contains(&url.port) || self.public().iter().any(|own| own.port() == url.port)
                {
                    return to_gateway(url, around).map(Some);
                }
                if self.private().any(|own| own.port() == url.port) {
                    return Err(Refusal::Closed("a port of the gateway's own"));
                }
            }
            // On Kubernetes and faasd, a function's own name leads around the gateway.
            if around.is_private(service) {
                return Err(Refusal::Private);
            }
        }
        Ok(None)
    }

    /// For a name that is not resolved yet.
    pub fn could_list(&self, url: &CallbackUrl) -> bool {
        self.lists(url, None)
    }

    /// One closed address refuses the host, whichever others it has.
    pub fn by_address(
        &self,
        url: &CallbackUrl,
        addresses: &[IpAddr],
        around: &impl Surroundings,
    ) -> Result<Way, Refusal> {
        let (platform, mut open, mut is_gateway) = (around.platform(), Vec::new(), false);
        for address in addresses.iter().map(|address| SocketAddr::new(address.to_canonical(), url.port)) {
            let is_excepted = self.excepts(address);
            if let Some(kind) = ranges::forbidden(address.ip()) {
                if !is_excepted {
                    return Err(Refusal::Closed(kind));
                }
                open.push(address);
                continue;
            }
            for meant in ranges::meanings(address.ip()) {
                let is_local = around.is_local(meant);
                let reaches = |listener: SocketAddr| {
                    let host = listener.ip().to_canonical();
                    listener.port() == url.port && (host == meant || host.is_unspecified() && is_local)
                };
                if self.private().any(reaches) {
                    return Err(Refusal::Closed("a port of the gateway's own"));
                }
                is_gateway |= self.public().into_iter().any(reaches);
                // Here a server may listen on every address. Elsewhere its other ports are unknown.
                let is_hit = |server: SocketAddr| match is_local {
                    true => server.port() == url.port && around.is_local(server.ip()),
                    false => server.ip().to_canonical() == meant,
                };
                if let Some((_, what)) = platform.iter().find(|(server, _)| !is_excepted && is_hit(*server)) {
                    return Err(Refusal::Closed(what));
                }
            }
            if self.lists(url, Some(address.ip())) {
                open.push(address);
            }
        }
        match is_gateway {
            true => to_gateway(url, around),
            false if open.is_empty() => Err(Refusal::NotListed),
            false => Ok(Way::Out(open)),
        }
    }

    pub fn excepts(&self, address: SocketAddr) -> bool {
        self.allowed.iter().any(|entry| entry.is_exactly(address))
    }

    fn lists(&self, url: &CallbackUrl, address: Option<IpAddr>) -> bool {
        self.allowed.is_empty()
            || self.allowed.iter().any(|entry| entry.matches(&url.host, url.port, address))
    }

    fn public(&self) -> [SocketAddr; 2] {
        [self.own.http, self.own.https]
    }

    fn private(&self) -> impl Iterator<Item = SocketAddr> {
        self.own.worker.into_iter().chain([self.own.metrics]).chain(self.own.dashboard)
    }
}

/// `NAME.NAMESPACE` of a Kubernetes service's longer names.
fn service_name(name: &str) -> &str {
    name.split_once(".svc.").map(|(service, _)| service).or(name.strip_suffix(".svc")).unwrap_or(name)
}

fn to_gateway(url: &CallbackUrl, around: &impl Surroundings) -> Result<Way, Refusal> {
    let names = functions(url).ok_or(Refusal::NotAFunction)?;
    if names.iter().any(|name| around.is_private(name)) { Err(Refusal::Private) } else { Ok(Way::Gateway) }
}

/// Those that the gateway would run for the URL's path.
fn functions(url: &CallbackUrl) -> Option<Vec<String>> {
    let queued = || url.target.path().strip_prefix("/async-function/")?.split('/').next();
    let names: Vec<String> = match target::name(&url.target).or_else(queued) {
        Some(name) => vec![name.to_owned()],
        None if pipeline::is_pipeline(&url.target) => pipeline::names(&url.target).collect(),
        None => return None,
    };
    names.first().is_some_and(|name| !name.is_empty()).then_some(names)
}

#[cfg(test)]
mod tests;

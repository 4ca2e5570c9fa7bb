//! The ports that speak plain HTTP: `port`, and the one for metrics.

mod server;

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use qfaas_api::watchdog::{LISTEN_VARIABLE, METRICS_LISTEN_VARIABLE};
use qfaas_transport::{Body, socket};
use tokio::net::TcpListener;

pub use self::server::Server;
use crate::errors::handler_error;
use crate::failure::{Failure, while_trying};
use crate::incoming::Incoming;
use crate::log;
use crate::probes::Probe;
use crate::settings::{PortSettings, Role};

pub struct Ports {
    pub main: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

impl Ports {
    /// Only a standalone handler needs its very port. Any other that is taken gives way to a free one.
    pub fn bind(settings: PortSettings, role: Role) -> Result<Self, Failure> {
        let open = |address, movable, announcement, variables| {
            let listener = match bind(address) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && movable => {
                    tracing::warn!("{address} is taken, so a free port stands in for it: see {variables}");
                    bind(SocketAddr::new(address.ip(), 0))
                }
                outcome => outcome,
            };
            let listener =
                listener.map_err(while_trying(format!("listen on {address} (see {variables})")))?;
            log::note(format_args!("{announcement} on port: {}", port(&listener)));
            Ok::<_, Failure>(listener)
        };
        let main =
            |address| open(address, role == Role::Worker, "Listening", format!("port and {LISTEN_VARIABLE}"));
        let metrics = |address| open(address, true, "Metrics listening", METRICS_LISTEN_VARIABLE.to_owned());
        Ok(Self {
            main: settings.main.map(main).transpose()?,
            metrics: settings.metrics.map(metrics).transpose()?,
        })
    }

    pub fn numbers(&self) -> Vec<u16> {
        self.main.iter().chain(&self.metrics).map(port).collect()
    }

    /// Serves probes and metrics, and never a call, on the ports that are still here.
    pub fn serve_status(self, incoming: &Rc<Incoming>) -> Vec<Server> {
        let serve = |listener| {
            let incoming = incoming.clone();
            Server::start(listener, async move |request| status(&incoming, request).await)
        };
        self.main.into_iter().chain(self.metrics).map(serve).collect()
    }
}

/// `[::]` takes IPv4 too, and stands for `0.0.0.0` on a system without IPv6.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = match socket::bind_tcp(address) {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != ErrorKind::AddrInUse => {
            socket::bind_tcp((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        outcome => outcome,
    };
    TcpListener::from_std(listener?)
}

fn port(listener: &TcpListener) -> u16 {
    listener.local_addr().map_or(0, |address| address.port())
}

pub async fn status(incoming: &Incoming, request: Request<Body>) -> Response<Body> {
    if let Some(probe) = Probe::of(&request) {
        return incoming.probe(probe).await;
    }
    let metrics = incoming.observer.metrics.as_ref().filter(|_| request.uri().path() == "/metrics");
    match metrics.map(|metrics| metrics.render()) {
        Some(Ok(text)) => {
            let mut response = Response::new(Body::from(text));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
            response
        }
        Some(Err(error)) => handler_error(StatusCode::INTERNAL_SERVER_ERROR, "metrics-failed", error),
        None => handler_error(
            StatusCode::NOT_FOUND,
            "no-such-route",
            "this port answers only probes and metrics: call the function through its gateway",
        ),
    }
}

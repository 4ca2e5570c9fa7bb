//! Taking the gateway's ports, before anything is started that would have to be stopped again.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::num::NonZeroUsize;

use qfaas_api::link::LinkSettings;
use qfaas_transport::{Listener, socket};

use crate::DashboardPlace;
use crate::dashboard::Door;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub tls_listen: SocketAddr,
    /// `None` before a stock provider, whose functions call as anyone does.
    pub worker_listen: Option<SocketAddr>,
    pub metrics_listen: SocketAddr,
    pub link: LinkSettings,
    pub threads: NonZeroUsize,
    pub max_chain_depth: NonZeroUsize,
}

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub worker: Option<SocketAddr>,
    pub metrics: SocketAddr,
    pub dashboard: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {}. Choose another address with {flag}", explain(.cause))]
pub struct BindError {
    address: SocketAddr,
    flag: &'static str,
    cause: io::Error,
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => "the port is in use".to_owned(),
        io::ErrorKind::PermissionDenied => "this user may not take that port".to_owned(),
        io::ErrorKind::AddrNotAvailable => "this machine has no such address".to_owned(),
        _ => error.to_string(),
    }
}

/// A gateway that holds its ports and serves nothing yet.
pub struct Bound {
    pub(crate) config: Config,
    pub(crate) addresses: Addresses,
    pub(crate) http: TcpListener,
    pub(crate) https: TcpListener,
    pub(crate) http3: Vec<UdpSocket>,
    pub(crate) workers: Vec<Listener>,
    pub(crate) metrics: TcpListener,
    pub(crate) dashboard: Option<Door>,
}

impl Bound {
    pub(crate) fn new(config: Config) -> Result<Self, BindError> {
        let (http, http_address) = bind_tcp(config.listen, "--listen")?;
        let secure = blame(config.tls_listen, "--tls-listen");
        let (https, http3) = socket::bind_both(config.tls_listen, config.threads).map_err(secure)?;
        let workers = bind_workers(config.worker_listen, config.link, config.threads, "--worker-listen")?;
        let (metrics, metrics_address) = bind_tcp(config.metrics_listen, "--metrics-listen")?;
        http3.iter().for_each(socket::warn_of_small_buffers);
        let addresses = Addresses {
            http: http_address,
            https: https.local_addr().map_err(secure)?,
            worker: workers.first().map(Listener::address),
            metrics: metrics_address,
            dashboard: None,
        };
        Ok(Self { config, addresses, http, https, http3, workers, metrics, dashboard: None })
    }

    pub fn with_dashboard(mut self, place: Option<DashboardPlace>) -> Result<Self, BindError> {
        let Some(place) = place else { return Ok(self) };
        let (listener, listen) = bind_tcp(place.listen, "--dashboard-listen")?;
        let (place, public_port) = (DashboardPlace { listen, ..place }, self.addresses.http.port());
        self.addresses.dashboard = Some(listen);
        self.dashboard = Some(Door { listener, place, public_port });
        Ok(self)
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }
}

pub(crate) fn bind_tcp(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(TcpListener, SocketAddr), BindError> {
    let listener = socket::bind_tcp(address).map_err(blame(address, flag))?;
    let taken = listener.local_addr().map_err(blame(address, flag))?;
    Ok((listener, taken))
}

pub(crate) fn bind_workers(
    address: Option<SocketAddr>,
    link: LinkSettings,
    threads: NonZeroUsize,
    flag: &'static str,
) -> Result<Vec<Listener>, BindError> {
    let Some(address) = address else { return Ok(Vec::new()) };
    Listener::bind_group(address, link.transport, threads).map_err(blame(address, flag))
}

fn blame(address: SocketAddr, flag: &'static str) -> impl Fn(io::Error) -> BindError + Copy {
    move |cause| BindError { address, flag, cause }
}

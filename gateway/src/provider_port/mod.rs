//! The listener of `qfaas provider`. It is a gateway with one port, which relays calls only if asked to.

mod door;
mod metrics;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::routing::get;
use qfaas_api::link::LinkSettings;
use qfaas_transport::Listener;

use self::door::Door;
pub(crate) use self::metrics::ApiMetrics;
use crate::api::Api;
use crate::lifecycle::{Layout, Plan};
use crate::ports::{bind_tcp, bind_workers};
use crate::public::notice_lost_clients;
use crate::screen::Role;
use crate::{BindError, Gateway, Setup, StartError};

#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    pub listen: SocketAddr,
    /// Where the relay takes the calls of workers. `None` relays nothing.
    pub relay_listen: Option<SocketAddr>,
    pub link: LinkSettings,
    pub threads: NonZeroUsize,
    pub max_chain_depth: NonZeroUsize,
}

/// It holds its ports and serves nothing yet.
pub struct ProviderPort {
    config: PortConfig,
    listener: TcpListener,
    address: SocketAddr,
    workers: Vec<Listener>,
}

impl ProviderPort {
    pub fn bind(config: PortConfig) -> Result<Self, BindError> {
        let (listener, address) = bind_tcp(config.listen, "--port or --listen")?;
        let workers = bind_workers(config.relay_listen, config.link, config.threads, "--relay-listen")?;
        Ok(Self { config, listener, address, workers })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn relay_address(&self) -> Option<SocketAddr> {
        self.workers.first().map(Listener::address)
    }

    /// `inside_tls` takes the place of `setup.provider_api` on TLS, which this thread's local runtime serves.
    pub fn start(self, mut setup: Setup, inside_tls: axum::Router) -> Result<Gateway, StartError> {
        let PortConfig { relay_listen, link, threads, max_chain_depth, .. } = self.config;
        let relays = relay_listen.is_some();
        let metrics = Arc::new(ApiMetrics::new().map_err(io::Error::other)?);
        let scrape = get(metrics::scrape).with_state(Arc::clone(&metrics));
        setup.provider_api = setup.provider_api.route("/metrics", scrape.clone());
        let (role, guard) = (Role::Provider { relays, metrics: Arc::clone(&metrics) }, setup.guard.clone());
        let (threads, workers) = (if relays { threads } else { NonZeroUsize::MIN }, self.workers);
        let plan = Plan::new(
            setup,
            Layout { role, link, threads, max_chain_depth, ports: None, dashboard: None, workers },
        )?;
        let closing = plan.shared.closing.clone();
        let door = Door {
            certificates: plan.shared.certificates.clone(),
            api: Api::of_provider(inside_tls.route("/metrics", scrape), guard, closing.clone()),
            metrics,
            room: Arc::clone(&plan.shared.room),
            handoffs: plan.handoffs.clone(),
            closing,
        };
        notice_lost_clients(&self.listener, plan.shared.stall_timeout)?;
        let gateway = plan.spawn()?;
        tokio::task::spawn_local(door.open(tokio::net::TcpListener::from_std(self.listener)?));
        Ok(gateway)
    }
}

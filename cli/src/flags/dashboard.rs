//! How the dashboard is served.

use std::net::SocketAddr;

use clap::builder::BoolishValueParser;
use qfaas_gateway::{DashboardOrigin, DashboardPlace};

#[derive(clap::Args)]
#[command(next_help_heading = "Listeners")]
pub struct Dashboard {
    /// Serve the dashboard over TLS, with the certificate of --tls-listen
    #[arg(long, env = "QFAAS_DASHBOARD_TLS", value_parser = BoolishValueParser::new())]
    dashboard_tls: bool,

    /// Where browsers reach the dashboard through a proxy: a host or port that serves no function
    #[arg(long, env = "QFAAS_DASHBOARD_URL", value_name = "URL")]
    dashboard_url: Option<DashboardOrigin>,
}

impl Dashboard {
    pub fn place(&self, listen: Option<SocketAddr>) -> Option<DashboardPlace> {
        Some(DashboardPlace { listen: listen?, tls: self.dashboard_tls, origin: self.dashboard_url.clone() })
    }
}

#[derive(Clone, Copy)]
pub struct AddressOrOff(pub Option<SocketAddr>);

impl std::str::FromStr for AddressOrOff {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "off" => Ok(Self(None)),
            _ => super::values::address(text).map(Some).map(Self).map_err(|form| format!("{form}, or off")),
        }
    }
}

//! Where the dashboard is, and the way there from the public ports.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, Uri};
use qfaas_transport::socket::reachable;

const WITHOUT_DASHBOARD: &str = "This is a qfaas gateway, with its dashboard turned off. \
                                 Functions are at /function/NAME, and the OpenFaaS API is at /system/.\n";

#[derive(Clone, Debug)]
pub struct DashboardPlace {
    pub listen: SocketAddr,
    /// With the certificate of the public HTTPS port.
    pub tls: bool,
    /// Where browsers reach it, if that is not the listener itself.
    pub origin: Option<DashboardOrigin>,
}

/// In the form in which a browser writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DashboardOrigin {
    https: bool,
    host: String,
    port: Option<u16>,
}

impl DashboardPlace {
    /// `host` is a name by which the browser has reached this machine.
    pub fn url(&self, host: Option<&str>) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        match (&self.origin, host.filter(|_| !self.listen.ip().is_loopback())) {
            (Some(origin), _) => format!("{origin}/"),
            (None, Some(host)) => format!("{scheme}://{host}:{}/", self.listen.port()),
            (None, None) => format!("{scheme}://{}/", reachable(self.listen)),
        }
    }

    /// Whether a password would cross the network as it is.
    pub fn is_exposed(&self) -> bool {
        !self.tls && !self.listen.ip().is_loopback() && self.origin.as_ref().is_none_or(|url| !url.https)
    }
}

impl DashboardOrigin {
    pub(super) fn host(&self) -> &str {
        &self.host
    }
}

impl FromStr for DashboardOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write http://HOST or https://HOST, with or without :PORT";
        let uri: Uri = text.trim().to_ascii_lowercase().parse().map_err(|_| FORM)?;
        let https = uri.scheme_str().filter(|name| matches!(*name, "http" | "https")).ok_or(FORM)? == "https";
        let (host, port) = (uri.host().filter(|host| !host.is_empty()).ok_or(FORM)?, uri.port_u16());
        let written = port.map_or(host.to_owned(), |port| format!("{host}:{port}"));
        if uri.authority().map(Authority::as_str) != Some(written.as_str()) || port == Some(0) {
            return Err(FORM);
        }
        if uri.path() != "/" || uri.query().is_some() {
            return Err("it must have no path. Give the dashboard a host or port of its own, \
                        since any page beside it could use its login");
        }
        let port = port.filter(|port| *port != if https { 443 } else { 80 });
        Ok(Self { https, host: host.to_owned(), port })
    }
}

impl fmt::Display for DashboardOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.https { "https" } else { "http" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// The routes at which OpenFaaS has its own page.
pub(crate) fn entrance(place: Option<DashboardPlace>) -> axum::Router {
    let forward = get(move |fields: HeaderMap| {
        let asked = fields.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        std::future::ready(match &place {
            Some(place) => {
                Redirect::temporary(&place.url(asked.as_ref().map(Authority::host))).into_response()
            }
            None => WITHOUT_DASHBOARD.into_response(),
        })
    });
    axum::Router::new()
        .route("/", get(Redirect::temporary("/ui/")))
        .route("/ui", forward.clone())
        .route("/ui/", forward)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_listener_goes_by_the_name_that_the_browser_used() {
        let place = |listen: &str, tls| DashboardPlace { listen: listen.parse().unwrap(), tls, origin: None };
        assert_eq!(place("0.0.0.0:8083", false).url(Some("faas.example")), "http://faas.example:8083/");
        assert_eq!(place("[::]:8083", true).url(Some("[fd00::1]")), "https://[fd00::1]:8083/");
        assert_eq!(place("0.0.0.0:8083", false).url(None), "http://127.0.0.1:8083/");
        assert_eq!(place("127.0.0.1:8083", false).url(Some("faas.example")), "http://127.0.0.1:8083/");
        assert!(place("0.0.0.0:8083", false).is_exposed() && !place("0.0.0.0:8083", true).is_exposed());
    }

    #[test]
    fn an_origin_is_written_as_browsers_do() {
        let parsed = |text: &str| text.parse::<DashboardOrigin>().ok().map(|origin| origin.to_string());
        assert_eq!(parsed("HTTPS://Ops.Example:443/").as_deref(), Some("https://ops.example"));
        assert_eq!(parsed("http://[::1]:443").as_deref(), Some("http://[::1]:443"));
        for bad in ["ops.example", "ftp://a", "http://a/ui", "http://u:p@a", "http://a:70000", "http://a?b"] {
            assert_eq!(parsed(bad), None, "{bad}");
        }
    }
}

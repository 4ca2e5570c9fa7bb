//! Reaching a gateway as a client does: its name, TCP, its certificate, UDP, its clock and the login.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use boring::x509::X509VerifyError;
use futures_util::future::join_all;
use http::StatusCode;
use jiff::Timestamp;
use qfaas_gateway::diagnosis::{probe, seconds_ahead};
use qfaas_transport::Trust;

use super::api::{Api, CONNECT_TIMEOUT, Unintelligible, Unproven, Way, within};
use super::report::{Finding, Report};
use super::{certificates, hops, inside, paths};
use crate::client::{GatewayOptions, Login};
use crate::exit::Exit;

const MAX_ADDRESSES: usize = 8;

pub struct Target {
    pub options: GatewayOptions,
    /// Set if the data folder named it, and it shows the operator's certificate, which need not be for
    /// this address. It must then be that very one.
    pub pinned: Option<String>,
    pub is_local: bool,
}

impl Target {
    pub async fn examine(&self, login: &Login, report: &mut Report) -> anyhow::Result<()> {
        report.gateway = Some(self.options.url.to_string());
        let addresses = match within(CONNECT_TIMEOUT, self.options.addresses()).await {
            Ok(addresses) => addresses,
            Err(error) => {
                report.obstacle = Some(Exit::Unreachable);
                report.add(Finding::failure("gateway", format!("{error:#}"), "Check --gateway, and DNS"));
                return Ok(());
            }
        };
        let ways = addresses.into_iter().take(MAX_ADDRESSES).map(|address| self.api(address));
        let ways = ways.collect::<anyhow::Result<Vec<_>>>()?;
        let greetings = join_all(ways.into_iter().map(Greeting::exchange)).await;
        // As a client would, it takes the first address that works.
        let greeting = greetings.into_iter().min_by_key(|greeting| greeting.clock.is_err());
        let greeting = greeting.context("the host has no address")?;
        let Some(api) = self.reach(greeting, report).await else { return Ok(()) };
        let authorization = login.authorization(self.data_dir()).transpose();
        if let Some(api) = log_in(api, authorization, report).await {
            inside::examine(&api, report).await;
        }
        Ok(())
    }

    /// The folder whose password this gateway may be sent.
    fn data_dir(&self) -> Option<PathBuf> {
        if self.is_local { self.options.data_dir.clone() } else { self.options.own_data_dir() }
    }

    fn api(&self, address: SocketAddr) -> anyhow::Result<Api> {
        let (url, pinned) = (self.options.url.clone(), self.pinned.clone());
        let trust = if pinned.is_some() { Trust::Anyone } else { self.options.trust(address)? };
        trust.connector(b"h3").context("cannot use the authority of --ca or the data folder")?;
        let way = if url.scheme_str() == Some("https") { Way::Https } else { Way::Http };
        let name = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        Ok(Api { url, address, name, way, trust, pinned, authorization: None })
    }

    /// Gives a way that may carry the password.
    async fn reach(&self, Greeting { api, clock: tcp }: Greeting, report: &mut Report) -> Option<Api> {
        let Api { url, address, .. } = &api;
        let unproven = tcp.as_ref().err().and_then(|error| error.downcast_ref::<Unproven>());
        // A certificate that is refused says nothing about UDP.
        let trust = if unproven.is_some() { Trust::Anyone } else { api.trust.clone() };
        let by_quic = Api { way: Way::Http3, trust, ..api.clone() };
        let secure = match api.way {
            Way::Http => None,
            _ => Some(tokio::join!(api.chain(), probe(*address), Greeting::exchange(by_quic.clone()))),
        };
        let over_quic = secure.as_ref().and_then(|(_, _, quic)| quic.clock.as_ref().ok());
        report.add(match (&tcp, unproven) {
            (Ok(_), _) => Finding::ok("gateway", format!("{url} answers")),
            (_, Some(verdict)) => refused_certificate(verdict),
            (Err(error), None) => Finding::failure(
                "gateway",
                format!("cannot reach {url} over TCP: {error:#}"),
                self.remedy(&api, error, over_quic.is_some()),
            ),
        });
        let Some(clock) = tcp.as_ref().ok().or(over_quic).copied().or(unproven.map(|_| None)) else {
            report.obstacle = Some(Exit::Unreachable);
            return None;
        };
        match &secure {
            Some((chain, reach, quic)) => {
                report.extend(chain.iter().filter_map(|chain| certificates::public(chain, Timestamp::now())));
                let http3 = quic.clock.as_ref().map(drop).map_err(|error| format!("{error:#}"));
                report.extend(paths::to_gateway(*address, reach, &http3));
            }
            None => report.add(
                Finding::note(
                    "udp",
                    "not checked, nor are the MTU and the certificate: the URL is plain HTTP",
                )
                .fix("Pass the gateway's https URL, on port 8443 by default"),
            ),
        }
        let clock = clock.filter(|_| !self.is_local);
        report.extend(clock.map(|ahead| hops::clock("clock", "the gateway's", "this machine's", ahead)));
        match &tcp {
            Ok(_) => Some(api),
            // Only TCP shows which certificate it is.
            Err(_) => Some(by_quic).filter(|_| unproven.is_none() && self.pinned.is_none()),
        }
    }

    fn remedy(&self, api: &Api, error: &anyhow::Error, has_quic: bool) -> String {
        let port = api.address.port();
        match (has_quic, self.is_local) {
            (true, _) => {
                format!("HTTP/3 works, but most clients start on TCP: let TCP port {port} through too")
            }
            (false, true) => {
                "The qfaas that last used the data folder was killed, or hangs: start it again".into()
            }
            (false, false) if error.is::<Unintelligible>() => format!(
                "Something listens on port {port}, so check the scheme: https goes with the gateway's \
                 --tls-listen (8443 by default), and http with its --listen (8080)"
            ),
            (false, false) => format!(
                "Check that the gateway runs, that its --tls-listen (for http, its --listen) is port {port} on \
                 an address other than loopback, and that no firewall is between"
            ),
        }
    }
}

/// A first request, which carries no password.
struct Greeting {
    api: Api,
    /// By how much its clock is ahead, if it says.
    clock: anyhow::Result<Option<f64>>,
}

impl Greeting {
    async fn exchange(api: Api) -> Self {
        let asked = Timestamp::now();
        // Unlike /healthz, it is answered by the gateway alone.
        let answer = within(CONNECT_TIMEOUT * 2, api.get("/")).await;
        Self { clock: answer.map(|answer| seconds_ahead(answer.headers(), asked, Timestamp::now())), api }
    }
}

fn refused_certificate(Unproven(verdict): &Unproven) -> Finding {
    let fix = match *verdict {
        X509VerifyError::HOSTNAME_MISMATCH | X509VerifyError::IP_ADDRESS_MISMATCH => {
            "Use a name that the certificate has, or add this one with the gateway's --tls-host"
        }
        X509VerifyError::CERT_HAS_EXPIRED | X509VerifyError::CERT_NOT_YET_VALID => {
            "Renew the certificate, or set the clocks right"
        }
        _ => "Pass the authority that signed it with --ca: by default, ca.pem in the gateway's data folder",
    };
    let summary = format!("its certificate is refused, so it gets no password: {verdict}");
    Finding::failure("gateway", summary, format!("{fix}. --insecure checks the rest regardless"))
}

async fn log_in(api: Api, authorization: Option<anyhow::Result<String>>, report: &mut Report) -> Option<Api> {
    const FIX: &str = "Set QFAAS_PASSWORD, or pass the gateway's --data-dir or --secret-mount-path";
    let status = async |api: &Api| api.get("/system/info").await.map(|answer| answer.status());
    if status(&api).await.is_ok_and(|status| status == StatusCode::OK) {
        let summary = "the API, which starts code, asks for no password";
        report.add(Finding::warning("login", summary, "Remove basic_auth=false, then restart the gateway"));
        return Some(api);
    }
    let (authorization, lack) = match authorization {
        Some(Ok(authorization)) => (Some(authorization), "the gateway refuses the password".to_owned()),
        Some(Err(error)) => (None, format!("{error:#}")),
        None => (None, "the other checks need the API's password".to_owned()),
    };
    let api = Api { authorization, ..api };
    let (summary, fix) = match status(&api).await {
        Ok(StatusCode::OK) => {
            report.add(Finding::ok("login", "the API asks for its password, and takes this one"));
            return Some(api);
        }
        Ok(StatusCode::UNAUTHORIZED) => {
            report.obstacle = Some(Exit::Denied);
            (lack, FIX)
        }
        Ok(status) => (
            format!("/system/info answers {status}"),
            "Pass the URL of a qfaas gateway itself: a proxy before it may keep /system private",
        ),
        Err(error) => (format!("/system/info gives no answer: {error:#}"), "Read the gateway's log"),
    };
    report.add(Finding::failure("login", summary, fix));
    None
}

//! How calls travel behind the gateway: what is still in plain text, what has fallen back, and whose
//! clock costs 0-RTT.

use std::collections::HashMap;

use qfaas_api::link::Transport;
use qfaas_gateway::diagnosis::Diagnosis;
use serde::Deserialize;

use super::report::{Finding, counted, listed, span};

const NOTICEABLE_SKEW_SECONDS: f64 = 5.0;
/// Past this, a minted ticket's early data is refused.
const COSTLY_SKEW_SECONDS: f64 = 30.0;
const SET_CLOCKS: &str = "Keep every machine's clock by NTP: sudo timedatectl set-ntp true";

/// Of `/system/live`.
#[derive(Deserialize)]
pub struct Traffic {
    transports: HashMap<String, u64>,
    links: Links,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Links {
    on_fallback: u64,
    fallbacks: u64,
    zero_rtt_refusals: HashMap<String, u64>,
}

/// Of `/system/live/calls`.
#[derive(Deserialize)]
pub struct Call {
    hops: Vec<Hop>,
}

#[derive(Deserialize)]
struct Hop {
    function: String,
    transport: Option<String>,
}

pub struct Hops<'a> {
    pub diagnosis: &'a Diagnosis,
    pub traffic: &'a Traffic,
    pub calls: &'a [Call],
    pub on_cluster: bool,
}

impl Hops<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let provider = self.diagnosis.provider_ahead_seconds;
        let provider =
            provider.map(|ahead| clock("clock.provider", "the provider's", "the gateway's", ahead));
        let plain_text =
            [Some(self.encryption()), self.plain_queue(), self.open_port(), self.open_dashboard()];
        plain_text.into_iter().chain([self.fallback(), provider, self.workers_clocks()]).flatten().collect()
    }

    fn plain_queue(&self) -> Option<Finding> {
        let server = self.diagnosis.plain_queue.as_ref()?;
        Some(Finding::warning(
            "encryption.queue",
            format!("queued calls, and any login, reach {server} in plain text"),
            "Give the NATS server a certificate, and the gateway --nats-url tls://HOST with --nats-ca",
        ))
    }

    fn encryption(&self) -> Finding {
        const CHECK: &str = "encryption";
        const MIGRATE: &str =
            "Those functions still run a stock watchdog: `qfaas migrate` moves them to QUIC";
        let unmigrated = &self.diagnosis.plain_functions;
        match (self.diagnosis.transport, self.count("tcp")) {
            _ if self.diagnosis.stock_provider => Finding::warning(
                CHECK,
                "the provider is not qfaas: calls, secrets and the password reach it in plain text",
                "Move the functions to a qfaas provider with `qfaas migrate`",
            ),
            (Transport::Tcp, _) => Finding::warning(
                CHECK,
                "calls between the gateway and its workers are in plain text, and prove no identity",
                "Remove --transport tcp and QFAAS_TRANSPORT=tcp, then restart qfaas",
            ),
            _ if !unmigrated.is_empty() => {
                Finding::warning(CHECK, format!("calls to {} are in plain text", listed(unmigrated)), MIGRATE)
            }
            (transport, 0) => Finding::ok(
                CHECK,
                format!(
                    "workers are reached by {transport}, and no call of the last minutes was in plain text"
                ),
            ),
            (_, calls) => Finding::warning(
                CHECK,
                format!(
                    "in plain text in the last minutes: {}{}",
                    counted(calls, "call"),
                    self.callees("tcp")
                ),
                "Unless they have been moved since, `qfaas migrate` moves those functions to QUIC",
            ),
        }
    }

    fn open_port(&self) -> Option<Finding> {
        let listener = Some(self.diagnosis.http_listener).filter(|listener| !listener.ip().is_loopback())?;
        let fix = match self.on_cluster {
            true => {
                "Send clients to the HTTPS port, and name those who may call in the chart's networkPolicy.callers"
            }
            false => {
                "Unless that network is private, send clients to the HTTPS port, and pass --listen 127.0.0.1:8080"
            }
        };
        Some(
            Finding::note("encryption.clients", format!("other machines can use plain HTTP, at {listener}"))
                .fix(fix),
        )
    }

    fn open_dashboard(&self) -> Option<Finding> {
        let listener = self.diagnosis.plain_dashboard?;
        let summary = format!("other machines can log in to the dashboard in plain text, at {listener}");
        let fix = "Unless that network is private, pass --dashboard-tls (QFAAS_DASHBOARD_TLS=true)";
        Some(Finding::note("encryption.dashboard", summary).fix(fix))
    }

    fn fallback(&self) -> Option<Finding> {
        const CHECK: &str = "fallback";
        let Links { on_fallback, fallbacks, .. } = self.traffic.links;
        (self.diagnosis.transport == Transport::Quic).then(|| match (on_fallback, fallbacks) {
            (0, 0) => Finding::ok(CHECK, "no link has fallen back to TLS"),
            (0, _) => Finding::note(
                CHECK,
                format!("{} to TLS since the gateway started, and none now", counted(fallbacks, "fallback")),
            ),
            _ => Finding::warning(
                CHECK,
                format!("on TLS since UDP fails: {}{}", counted(on_fallback, "link"), self.callees("tls")),
                "Allow UDP between gateways and workers. While calls flow, QUIC returns within 30 s",
            ),
        })
    }

    fn workers_clocks(&self) -> Option<Finding> {
        let refusals = *self.traffic.links.zero_rtt_refusals.get("clock-skew").filter(|count| **count > 0)?;
        let summary = format!(
            "since the gateway started, clocks have cost {} its 0-RTT",
            counted(refusals, "connection")
        );
        Some(Finding::warning("clock.workers", summary, SET_CLOCKS))
    }

    fn count(&self, transport: &str) -> u64 {
        self.traffic.transports.get(transport).copied().unwrap_or_default()
    }

    fn callees(&self, transport: &str) -> String {
        let hops = self.calls.iter().flat_map(|call| &call.hops);
        let names =
            listed(hops.filter(|hop| hop.transport.as_deref() == Some(transport)).map(|hop| &hop.function));
        if names.is_empty() { names } else { format!(", to {names}") }
    }
}

pub fn clock(check: &str, theirs: &str, ours: &str, ahead: f64) -> Finding {
    let way = if ahead > 0.0 { "ahead of" } else { "behind" };
    let summary = format!("{theirs} clock is {} {way} {ours}", span(ahead.abs().round() as u64));
    match ahead.abs() {
        ..NOTICEABLE_SKEW_SECONDS => Finding::ok(check, format!("{theirs} clock agrees with {ours}")),
        ..COSTLY_SKEW_SECONDS => Finding::warning(check, summary, SET_CLOCKS),
        _ => Finding::failure(
            check,
            format!("{summary}. Past 30 s, first calls between them lose 0-RTT"),
            SET_CLOCKS,
        ),
    }
}

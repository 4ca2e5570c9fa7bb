//! One of a function's pods.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use qfaas_api::openfaas::FunctionSpec;
use qfaas_api::pod::WORKER_PORT;
use serde_json::Value;

use super::trouble;
use crate::json::Json;
use crate::names;
use crate::objects::{self, WATCHDOG_PORT, function_container};

#[derive(Clone, Debug)]
pub struct Worker {
    pub uid: String,
    /// The function's container.
    pub container: String,
    /// Of the process that takes the gateways' calls. A restart gives a new one.
    pub serial: u64,
    pub has_restarted: bool,
    /// `None` if it has no handler.
    pub revision: Option<u64>,
    /// While that process runs.
    pub address: Option<SocketAddr>,
    /// `None` while it is ready.
    pub unready_since: Option<Timestamp>,
    pub is_leaving: bool,
    pub max_inflight: Option<NonZeroUsize>,
    pub exec_timeout: Option<Duration>,
    pub guest: Option<GuestPod>,
    /// Why it will not be ready soon.
    pub trouble: Option<String>,
    /// How far its start has come.
    pub stage: String,
}

#[derive(Clone, Debug)]
pub struct GuestPod {
    pub configuration: String,
    pub secrets: Vec<String>,
}

impl Worker {
    /// `None` once it has ended for good, as after an eviction.
    pub fn read(pod: &Value) -> Option<Self> {
        let status = &pod["status"];
        if ["Failed", "Succeeded"].contains(&status["phase"].text()) {
            return None;
        }
        let (uid, revision) = (pod["metadata"]["uid"].text(), objects::revision(pod));
        let container = function_container(pod);
        let guest = pod.annotation(names::CONFIGURATION).map(|configuration| {
            let written = pod.annotation(names::WRITTEN).and_then(|it| serde_json::from_str(it).ok());
            let FunctionSpec { secrets, .. } = written.unwrap_or_default();
            GuestPod { configuration: configuration.to_owned(), secrets }
        });
        let has_sidecar = revision.is_some() && guest.is_none();
        let listener = if has_sidecar { names::HANDLER_CONTAINER } else { container["name"].text() };
        let listener = status["containerStatuses"].find("name", listener);
        let port = match revision {
            Some(_) => WORKER_PORT,
            None => objects::function_port(&objects::variables(container)).unwrap_or(WATCHDOG_PORT),
        };
        let ip = status["podIP"].text().parse().ok().filter(|_| listener["state"]["running"].is_object());
        let (address, restarts) = (ip.map(|ip| SocketAddr::new(ip, port)), listener["restartCount"].count());
        let mut serial = DefaultHasher::new();
        (uid, restarts, address).hash(&mut serial);

        let ready = status["conditions"].find("type", "Ready");
        let since =
            ready["lastTransitionTime"].time().or_else(|| pod["metadata"]["creationTimestamp"].time());
        let is_ready = ready["status"] == "True";
        let (max_inflight, exec_timeout) = objects::limits(pod);
        Some(Self {
            uid: uid.to_owned(),
            container: container["name"].text().to_owned(),
            serial: serial.finish(),
            has_restarted: restarts > 0,
            revision,
            address,
            unready_since: (!is_ready).then(|| since.unwrap_or_default()),
            is_leaving: !pod["metadata"]["deletionTimestamp"].is_null(),
            max_inflight,
            exec_timeout,
            guest,
            trouble: if is_ready { None } else { trouble::of(pod) },
            stage: if is_ready { String::new() } else { trouble::stage(pod) },
        })
    }

    pub fn takes_calls(&self) -> bool {
        self.unready_since.is_none() && !self.is_leaving && self.address.is_some()
    }
}

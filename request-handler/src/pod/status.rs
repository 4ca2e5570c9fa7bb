//! The kubelet's probes, passed on to a function that listens on loopback alone.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use http::{Request, Response, StatusCode, Uri};
use qfaas_api::pod::{HEALTH_PATH_VARIABLE, READY_PATH_VARIABLE};
use qfaas_api::probes::{HEALTH_PATH, READY_PATH};
use qfaas_transport::Body;
use tokio::time::{Instant, sleep};

use crate::failure::Failure;
use crate::incoming::Incoming;
use crate::plain::{self, Ports, Server};
use crate::probes::{Probe, ask, not_ready};
use crate::settings::Reader;

/// The kubelet asks once a second at most. Holding its question has a start noticed at once.
const HOLD: Duration = Duration::from_millis(800);
const PAUSE: Duration = Duration::from_millis(20);

struct Status {
    incoming: Rc<Incoming>,
    ready: Uri,
    health: Uri,
    has_been_ready: Cell<bool>,
}

pub fn serve(ports: Ports, incoming: &Rc<Incoming>) -> Result<Option<Server>, Failure> {
    let [ready, health] = Reader::of_environment(|reader| {
        let path = |name| reader.parsed(name, "a path").unwrap_or(Uri::from_static(HEALTH_PATH));
        Some([READY_PATH_VARIABLE, HEALTH_PATH_VARIABLE].map(path))
    })?;
    let status = Rc::new(Status { incoming: incoming.clone(), ready, health, has_been_ready: false.into() });
    Ok(ports.metrics.map(|port| Server::start(port, async move |request| status.answer(request).await)))
}

impl Status {
    async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let verdict = match Probe::of(&request) {
            Some(Probe::Health) => self.check(&self.health).await,
            Some(Probe::Ready) => self.check_readiness().await,
            _ => return plain::status(&self.incoming, request).await,
        };
        // Anyone may ask here, so nothing of the function's answer is shown but its status.
        verdict.map_or_else(not_ready, |()| Response::new(Body::empty()))
    }

    async fn check_readiness(&self) -> Result<(), String> {
        let until = Instant::now() + HOLD;
        loop {
            let verdict = self.check(&self.ready).await;
            if verdict.is_ok() || self.has_been_ready.get() || Instant::now() >= until {
                return verdict.inspect(|()| self.has_been_ready.set(true));
            }
            sleep(PAUSE).await;
        }
    }

    async fn check(&self, path: &Uri) -> Result<(), String> {
        let mode = self.incoming.mode().ok_or("the function does not listen yet")?;
        match ask(mode, path).await.status() {
            status if status.is_success() || status.is_redirection() => Ok(()),
            // A server that knows nothing of watchdogs is well if it answers.
            status if path == HEALTH_PATH && status.is_client_error() => Ok(()),
            // That a replica is full does not make it unready: the gateway counts its calls.
            StatusCode::TOO_MANY_REQUESTS if path == READY_PATH => Ok(()),
            status => Err(format!("the function answers {path} with {status}")),
        }
    }
}

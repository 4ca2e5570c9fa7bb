//! The life of a handler that has no credentials: a plain `fwatchdog`, on TCP.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use http::header::EXPECT;
use http::{Request, Response};
use qfaas_api::guest::SECRETS_DIR;
use qfaas_api::secret::SECRETS_FOLDER;
use qfaas_transport::{Body, Rejected, headers};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::deadline::drain_limit;
use crate::failure::{Failure, while_trying};
use crate::incoming::Incoming;
use crate::modes::{Function, Surroundings};
use crate::plain::{Ports, Server};
use crate::probes::{Probe, not_ready};
use crate::settings::{Role, Settings};
use crate::signals::{Stop, StopSignals};
use crate::{fronted, log, process};

/// How long a call waits for a function that does not listen yet.
const START_WAIT: Duration = Duration::from_secs(60);
/// After SIGTERM, this long without a new call means that the orchestrator has stopped sending them.
const QUIET: Duration = Duration::from_secs(1);
/// Bounds the wait for that. It is half of the grace that Kubernetes gives a pod by default.
const QUIET_WAIT: Duration = Duration::from_secs(15);
/// Time for the errors of a function that has died to reach their callers.
const LAST_ANSWERS_WAIT: Duration = Duration::from_secs(1);

pub async fn run() -> Result<(), Failure> {
    let outcome = live().await;
    process::end_descendants().await;
    outcome
}

async fn live() -> Result<(), Failure> {
    let mut signals = StopSignals::new()?;
    let settings = Settings::from_environment(Role::Standalone)?;
    process::take_charge().map_err(while_trying("adopt orphans"))?;
    let is_fronted = fronted::is_fronted();
    introduce(&settings, is_fronted);

    // The port comes first: a handler that is started twice must leave the first one's lock file alone.
    let mut ports = Ports::bind(settings.ports, Role::Standalone)?;
    let mut around = Surroundings {
        // A function that finds its secrets as qfaas tells it to must find them on OpenFaaS too.
        variables: vec![(SECRETS_DIR, std::env::var_os(SECRETS_DIR).unwrap_or(SECRETS_FOLDER.into()))],
        socket: None,
        shares_network: false,
        own_ports: ports.numbers(),
        logs: settings.logs,
        user: None,
    };
    around.variables.extend(fronted::python_path());
    let incoming = Incoming::new(&settings);
    let function = Function::start(settings.function, &around)?;
    let door = Rc::new(Door {
        incoming: incoming.clone(),
        opened: Notify::new(),
        last_call: Instant::now().into(),
        is_fronted,
    });
    let calls = door.clone();
    let server = ports.main.take().map(|port| Server::start(port, async move |it| calls.answer(it).await));
    let _status = ports.serve_status(&incoming);
    let drain = async |limit| match &server {
        Some(server) => timeout(limit, server.drain()).await.is_ok(),
        None => true,
    };

    let until_stopped = async {
        let signal = signals.received().await;
        incoming.probes.fail();
        log::note(format_args!("Stopping, with {} calls open", incoming.calls.running()));
        let orderly = async {
            if signal == Stop::Terminate && incoming.is_open() && !is_fronted {
                door.until_left_alone(settings.healthcheck_interval).await;
            }
            let limit = drain_limit(settings.call_limit);
            if !drain(limit).await {
                tracing::warn!("calls were still open {limit:?} after the port was closed, and are cut");
            }
        };
        tokio::select! {
            () = orderly => {}
            // A second SIGTERM is no sign of impatience: both a hook and the orchestrator may send one.
            () = async { while signals.received().await != Stop::Interrupt {} } => {}
        }
    };
    let until_exit = async {
        let opening = async {
            incoming.open(function.ready().await);
            door.opened.notify_waiters();
            std::future::pending().await
        };
        tokio::select! {
            exit = function.exited() => exit,
            never = opening => never,
        }
    };
    tokio::select! {
        biased;
        () = until_stopped => {}
        exit = until_exit => {
            // `systemctl stop` signals the function too, whose end is then no failure.
            let expected = incoming.probes.is_stopping();
            incoming.probes.fail();
            door.opened.notify_waiters();
            drain(LAST_ANSWERS_WAIT).await;
            return if expected { Ok(()) } else { Err(Failure::Exited(exit)) };
        }
    }
    function.stop().await;
    Ok(())
}

fn introduce(settings: &Settings, is_fronted: bool) {
    let calls = match is_fronted {
        true => "Calls come from the handler in front of it",
        false => "It has no qfaas credentials, so calls come in plain HTTP",
    };
    let limit = settings.call_limit.map_or_else(|| "none".to_owned(), |limit| limit.to_string());
    log::note(format_args!(
        "qfaas-handler {}, mode: {}, time limit: {limit}. {calls}",
        env!("CARGO_PKG_VERSION"),
        settings.mode.name(),
    ));
    for (variable, conflict) in &settings.conflicts {
        tracing::warn!("{variable}: {conflict}");
    }
}

/// Takes calls from anyone, and has no other replica to send them to.
struct Door {
    incoming: Rc<Incoming>,
    /// The function listens, or never will.
    opened: Notify,
    last_call: Cell<Instant>,
    /// A worker's handler is its only caller.
    is_fronted: bool,
}

impl Door {
    async fn answer(&self, mut request: Request<Body>) -> Response<Body> {
        let incoming = &self.incoming;
        if let Some(probe) = Probe::of(&request) {
            return Box::pin(incoming.probe(probe)).await;
        }
        self.last_call.set(Instant::now());
        let observation = incoming.observer.begin(&request);
        if !incoming.is_open() {
            let _ = timeout(START_WAIT, self.opened.notified()).await;
        }

        // Nobody vouches for these claims. A deadline needs no trust, since it can only shorten the call,
        // and the marks of a queued call grant nothing here.
        let fields = request.headers_mut();
        if !self.is_fronted {
            headers::strip_platform_but(fields, &[headers::DEADLINE, headers::ASYNC_ID, headers::ATTEMPT]);
        }
        // hyper answers it when the body is first read.
        fields.remove(EXPECT);

        let mut response = incoming.run(request).await.unwrap_or_else(|Rejected| {
            if incoming.calls.is_full() {
                incoming.calls.refusal()
            } else {
                not_ready("the function does not listen, so the call did not run: see its log, and try again")
            }
        });
        if self.is_fronted {
            fronted::vouch_for_error(response.headers_mut());
        }
        observation.answered(response)
    }

    /// Kubernetes sends SIGTERM before the last of its proxies knows that the replica is leaving.
    async fn until_left_alone(&self, healthcheck_interval: Option<Duration>) {
        if let Some(interval) = healthcheck_interval {
            return sleep(interval).await;
        }
        self.last_call.set(Instant::now());
        let quiet = async {
            while self.last_call.get().elapsed() < QUIET {
                sleep_until(self.last_call.get() + QUIET).await;
            }
        };
        let _ = timeout(QUIET_WAIT, quiet).await;
    }
}

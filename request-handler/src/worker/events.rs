//! The stages of a worker's life, and what can happen to it in any of them.

use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::control::{FromHandler, ToHandler};
use qfaas_api::watchdog::CallLimit;
use qfaas_transport::{Keyring, Server};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::control::{Control, misunderstood};
use crate::deadline::drain_limit;
use crate::failure::{Failure, while_trying};
use crate::gateway_link::GatewayLink;
use crate::incoming::Incoming;
use crate::modes::{Function, Mode};
use crate::signals::StopSignals;

/// How long the handshake with the gateway may hold up a worker that is otherwise ready.
const WARM_UP_WAIT: Duration = Duration::from_millis(500);
/// Lets the calls reach a stopping worker that were sent before its gateways knew.
const LAST_CALLS: Duration = Duration::from_millis(250);

pub struct Events<'a> {
    pub control: &'a mut Control,
    /// `None` if it made its own keys, which nobody may replace.
    pub keyring: Option<Arc<Keyring>>,
    pub gateway: Rc<GatewayLink>,
    /// Whether a gateway would take its calls. A confidential worker must be attested first.
    pub is_known: bool,
    pub stop: StopSignals,
}

impl Events<'_> {
    /// Opens the way to the function once that listens. `false` if the worker is told to stop first.
    pub async fn get_ready(&mut self, function: &Function, incoming: &Incoming) -> Result<bool, Failure> {
        let (warming_up, warm_by) = (self.warm_up(), Instant::now() + WARM_UP_WAIT);
        let ready = async {
            let mode = function.ready().await;
            Box::pin(incoming.probes.function_agrees(&mode)).await;
            Box::pin(incoming.checks.first_ready(&mode)).await.map_err(Failure::Dead)?;
            // A function that starts anew for each call gives the handshake time enough by doing so.
            if matches!(mode, Mode::Http(_)) {
                let _ = timeout_at(warm_by, warming_up).await;
            }
            Ok::<_, Failure>(mode)
        };
        Ok(self.serving(function, ready).await?.transpose()?.map(|mode| incoming.open(mode)).is_some())
    }

    /// Until the worker is told to stop, or its function fails the liveness probe.
    pub async fn serve(
        &mut self,
        function: &Function,
        incoming: &Incoming,
        address: SocketAddr,
    ) -> Result<(), Failure> {
        let fault = self.report_readiness(function, incoming, address).await;
        incoming.probes.fail();
        self.control.send(&FromHandler::Stopping { fault: fault? }).await?;
        self.during(sleep(LAST_CALLS)).await
    }

    /// Returns the fault for which the worker stops, if it was not told to.
    async fn report_readiness(
        &mut self,
        function: &Function,
        incoming: &Incoming,
        address: SocketAddr,
    ) -> Result<Option<String>, Failure> {
        let (checks, mode) = (&incoming.checks, incoming.mode());
        let (mut death, mut is_ready) = (pin!(checks.dead(mode)), true);
        loop {
            let message = if is_ready { FromHandler::Ready { address } } else { FromHandler::Unready };
            self.control.send(&message).await?;
            let news = Box::pin(async {
                tokio::select! {
                    reason = &mut death => Err(reason),
                    is_ready = checks.change_from(is_ready, mode) => Ok(is_ready),
                }
            });
            is_ready = match self.serving(function, news).await? {
                Some(Ok(is_ready)) => is_ready,
                Some(Err(reason)) => return Ok(Some(reason)),
                None => return Ok(None),
            };
        }
    }

    pub async fn wind_down(
        &mut self,
        function: &Function,
        server: Option<Server>,
        call_limit: Option<CallLimit>,
    ) -> Result<(), Failure> {
        if let Some(server) = server {
            let limit = drain_limit(call_limit);
            if self.during(timeout(limit, server.drain())).await?.is_err() {
                tracing::warn!("calls were still open {limit:?} after the signal to stop, and are cut");
            }
        }
        self.during(function.stop()).await?;
        self.gateway.hang_up().await;
        Ok(())
    }

    /// Gives `None` if the worker is told to stop before `work` is done.
    pub async fn awaiting<T>(&mut self, work: impl Future<Output = T>) -> Result<Option<T>, Failure> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                biased;
                _ = self.stop.received() => return Ok(None),
                message = self.control.receive() => self.obey(message?).await?,
                done = &mut work => return Ok(Some(done)),
            }
        }
    }

    /// The same, but it fails if the function exits.
    async fn serving<T>(
        &mut self,
        function: &Function,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Failure> {
        let while_it_runs = async {
            tokio::select! {
                biased;
                exit = function.exited() => Err(Failure::Exited(exit)),
                done = work => Ok(done),
            }
        };
        self.awaiting(while_it_runs).await?.transpose()
    }

    /// A drain can be long, so credentials are still renewed, and the provider's end still noticed.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                message = self.control.receive() => self.obey(message?).await?,
                done = &mut work => return Ok(done),
            }
        }
    }

    async fn obey(&mut self, message: ToHandler) -> Result<(), Failure> {
        match message {
            ToHandler::Renew(credentials) => {
                let keyring = self.keyring.as_ref().ok_or_else(|| misunderstood("a guest was sent keys"))?;
                keyring.renew(&credentials).map_err(while_trying("use its renewed credentials"))?;
                self.warm_up();
                self.control.send(&FromHandler::Renewed).await
            }
            ToHandler::Gateway { address } => {
                self.gateway.move_to(address);
                if self.is_known {
                    self.warm_up();
                }
                Ok(())
            }
            ToHandler::Ping => self.control.send(&FromHandler::Pong).await,
            ToHandler::Unknown => Ok(()),
            ToHandler::Start(_) | ToHandler::StartGuest(_) => {
                Err(misunderstood("it was told to start twice"))
            }
        }
    }

    /// Gets a connection and a ticket, so that the function's first call waits for no handshake.
    fn warm_up(&self) -> JoinHandle<()> {
        let gateway = self.gateway.clone();
        spawn_local(async move {
            if let Err(error) = gateway.warm_up().await {
                tracing::warn!(
                    "can't reach the gateway yet; the function's first call will try again: {error}"
                );
            }
        })
    }
}

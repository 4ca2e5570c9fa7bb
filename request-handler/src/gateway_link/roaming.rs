//! Finding a gateway behind a load balancer, and moving to another when it leaves.
//!
//! Calls can't go through the balancer: a resend might reach a second gateway, whose guard has never
//! seen the first. So the worker asks there only for a beacon, and calls the address that it names. The
//! beacon goes by TCP, which no stale UDP mapping misleads, and which ends the moment a gateway is killed.

use std::error::Error;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use qfaas_api::credentials::Identity;
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_api::pod::{BEACON_HEADER, BEACON_PATH};
use qfaas_transport::{Body, Call, Dialer, Keyring, Link, Peer};
use tokio::time::{Instant, sleep, timeout};

use super::GatewayLink;

/// The balancer may still pick a gateway that has vanished, so a try is given up soon.
const TRY_LIMIT: Duration = Duration::from_secs(2);
/// The pause between two tries doubles from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
const WARNING_AFTER: Duration = Duration::from_secs(10);
/// Most functions call no other. After this long, such a one costs its gateway no connection.
const UNUSED_AFTER: Duration = Duration::from_secs(90);
/// A worker chooses anew after between once and twice this, so that new gateways get their share.
const STAY: Duration = Duration::from_secs(300);

/// Dropping it closes the connection.
struct Beacon {
    body: Body,
    _link: Link,
}

impl GatewayLink {
    /// From here on, the worker follows whichever gateway `service` leads to.
    pub fn roam(self: &Rc<Self>, service: SocketAddr, keyring: Arc<Keyring>, link: LinkSettings) {
        self.roams.set(true);
        let by_tcp = Dialer::new(keyring, LinkSettings { transport: Transport::Tls, ..link });
        let this = self.clone();
        tokio::task::spawn_local(async move {
            loop {
                let beacon = this.find(&by_tcp, service).await;
                this.follow(beacon).await;
            }
        });
    }

    async fn find(&self, by_tcp: &Rc<Dialer>, service: SocketAddr) -> Beacon {
        let (started, mut pause, mut has_warned) = (Instant::now(), PAUSES.0, false);
        loop {
            let cause = match self.attach(by_tcp, service).await {
                Ok(beacon) => return beacon,
                Err(cause) => cause,
            };
            if started.elapsed() > WARNING_AFTER && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "no gateway answers at {service}: {cause}. Check that network policies let this pod \
                     reach the gateways' worker port, on TCP and UDP"
                );
            }
            sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
            pause = PAUSES.1.min(pause * 2);
        }
    }

    async fn attach(&self, by_tcp: &Rc<Dialer>, service: SocketAddr) -> Result<Beacon, Box<dyn Error>> {
        let asking = by_tcp.link(Peer::new(service, Identity::Gateway));
        let mut call = Call::new(Request::get(BEACON_PATH).header(HOST, "gateway").body(Body::empty())?);
        let answer = timeout(TRY_LIMIT, asking.send(&mut call)).await??.response;
        let named = answer.headers().get(BEACON_HEADER).filter(|_| answer.status() == StatusCode::OK);
        let address: SocketAddr =
            named.ok_or_else(|| format!("it answered {}", answer.status()))?.to_str()?.parse()?;
        let link = self.dialer.link(Peer::new(address, Identity::Gateway));
        timeout(TRY_LIMIT, link.warm_up()).await??;
        tracing::debug!("the function's own calls go to the gateway at {address}");
        self.adopt(link);
        Ok(Beacon { body: answer.into_body(), _link: asking })
    }

    /// Returns when it is time to look for a gateway again.
    async fn follow(&self, mut beacon: Beacon) {
        let mut is_doubted = self.is_doubted.subscribe();
        let unused = async {
            sleep(UNUSED_AFTER).await;
            if self.has_called.get() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            // A gateway that ends its beacon in good order serves on until its workers have moved.
            end = beacon.body.frame() => {
                self.is_doubted.send_if_modified(|it| end.is_some() && !std::mem::replace(it, true));
                return;
            }
            _ = is_doubted.wait_for(|is_doubted| *is_doubted) => return,
            () = sleep(STAY.mul_f32(1.0 + fastrand::f32())) => return,
            () = unused => {}
        }
        drop(beacon);
        self.link.take();
        self.is_doubted.send_replace(true);
        self.first_call.notified().await;
    }
}

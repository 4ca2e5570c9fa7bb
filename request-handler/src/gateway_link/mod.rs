//! The worker's link to its gateway. A provider that runs apart names the gateway once one has joined
//! it, and names another when that one leaves. A worker in a pod finds its own.

mod roaming;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use qfaas_api::credentials::Identity;
use qfaas_transport::{Call, CallError, Dialer, Link, Peer, Reply};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// How long a call waits to hear of a first gateway, or of another than the one that turned it away.
const GATEWAY_WAIT: Duration = Duration::from_secs(5);
/// How long it waits before it tries one that may have gone.
const DOUBT_WAIT: Duration = Duration::from_secs(1);
/// How many gateways may turn one call away.
const MOST_MOVES: u32 = 3;

pub struct GatewayLink {
    dialer: Rc<Dialer>,
    link: RefCell<Option<Rc<Link>>>,
    /// There is no link, or its gateway may have gone.
    is_doubted: watch::Sender<bool>,
    roams: Cell<bool>,
    has_called: Cell<bool>,
    first_call: Notify,
}

impl GatewayLink {
    pub fn new(dialer: Rc<Dialer>, address: Option<SocketAddr>) -> Self {
        let (link, roams, has_called, first_call) = Default::default();
        let this = Self { dialer, link, is_doubted: watch::Sender::new(true), roams, has_called, first_call };
        address.inspect(|address| this.move_to(*address));
        this
    }

    /// Open calls finish where they are.
    pub fn move_to(&self, address: SocketAddr) {
        self.adopt(self.dialer.link(Peer::new(address, Identity::Gateway)));
    }

    pub async fn send(&self, call: &mut Call) -> Result<Reply, CallError> {
        if !self.has_called.replace(true) {
            self.first_call.notify_one();
        }
        let mut moves = 0;
        loop {
            if *self.is_doubted.borrow() {
                let has_a_chance = moves == 0 && self.link.borrow().is_some();
                Box::pin(self.until_sure(if has_a_chance { DOUBT_WAIT } else { GATEWAY_WAIT })).await;
            }
            let link = self.link.borrow().clone().ok_or_else(|| self.none_known())?;
            let error = match link.send(call).await {
                Err(error @ (CallError::Rejected | CallError::Unreachable(_))) => error,
                outcome => return outcome,
            };
            let has_moved = !self.link.borrow().as_ref().is_some_and(|present| Rc::ptr_eq(present, &link));
            // A doubt that the wait did not settle means that no other gateway is to be had.
            let is_hopeless = !has_moved && (!self.roams.get() || moves > 0 && *self.is_doubted.borrow());
            moves += 1;
            if is_hopeless || moves > MOST_MOVES || !call.can_be_sent_again() {
                return Err(error);
            }
            if !has_moved {
                self.is_doubted.send_replace(true);
            }
        }
    }

    pub async fn warm_up(&self) -> Result<(), CallError> {
        let Some(link) = self.link.borrow().clone() else { return Ok(()) };
        link.warm_up().await
    }

    /// Before the handler exits. The gateway would otherwise keep the connection until it times out.
    pub async fn hang_up(&self) {
        self.link.take();
        // Lets the connection say goodbye.
        tokio::task::yield_now().await;
    }

    fn adopt(&self, link: Link) {
        self.link.replace(Some(Rc::new(link)));
        self.is_doubted.send_replace(false);
    }

    async fn until_sure(&self, limit: Duration) {
        let _ = timeout(limit, self.is_doubted.subscribe().wait_for(|is_doubted| !is_doubted)).await;
    }

    fn none_known(&self) -> CallError {
        let cause = match self.roams.get() {
            true => "none answers behind the gateways' Service: see the log of this pod's handler",
            false => "none has joined the provider yet",
        };
        CallError::Unreachable(cause.to_owned())
    }
}

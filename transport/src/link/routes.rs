//! Which connection a link's next call takes, and what the link does when a path goes silent.
//!
//! Silence alone moves nothing, because the peer may only be busy. The link tries a new source port,
//! then TLS, and leaves the old connection only when one of those works and the old one still doesn't.
//! Even then an answer that comes on the old one is taken.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use qfaas_api::link::Transport;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::dialer::QuicLine;
use super::peer::is_current;
use super::sends::Failure;
use super::{Dialer, Peer};
use crate::attested::Loan;
use crate::identity::Protocol;
use crate::quic::{Closed, Connection, EndpointHandle, Sockets};
use crate::stats::OnFallback;
use crate::{BoxError, tls};

/// How long QUIC from a new port has before TLS is tried beside it.
const TLS_DELAY: Duration = Duration::from_millis(150);

/// How long the old connection has to speak up after another has worked.
const LAST_CHANCE: Duration = Duration::from_millis(100);

/// The pause before QUIC is tried again doubles from the first to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TRIAL_LIMIT: Duration = Duration::from_secs(1);

pub(super) enum Route {
    Quic(Rc<QuicLine>),
    Tls(Rc<tls::Line>),
}

pub(super) struct Routes {
    dialer: Rc<Dialer>,
    pub peer: Arc<Peer>,
    /// Set once the thread's shared port has failed for this peer.
    own_port: RefCell<Option<Rc<EndpointHandle>>>,
    quic: RefCell<Option<Rc<QuicLine>>>,
    tls: RefCell<Option<Rc<tls::Line>>>,
    dialling_tls: Mutex<()>,
    /// Holds when the link last moved to another path.
    recovering: Mutex<Option<Instant>>,
    fallback: Cell<Option<Fallback>>,
    counted_fallback: Cell<Option<OnFallback>>,
    dropped: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Fallback {
    next_trial: Instant,
    pause: Duration,
}

/// A QUIC connection from a new port, which is closed unless it is adopted.
struct Trial(Option<(Rc<EndpointHandle>, Rc<QuicLine>)>);

impl Drop for Trial {
    fn drop(&mut self) {
        if let Some((_, line)) = &self.0 {
            line.connection.close();
        }
    }
}

impl Routes {
    pub fn new(dialer: Rc<Dialer>, peer: Arc<Peer>) -> Rc<Self> {
        let (own_port, quic, tls, dialling_tls, recovering, fallback, dropped) = Default::default();
        let counted_fallback = Cell::new(None);
        Rc::new(Self {
            dialer,
            peer,
            own_port,
            quic,
            tls,
            dialling_tls,
            recovering,
            fallback,
            counted_fallback,
            dropped,
        })
    }

    pub fn keeps_connections(&self) -> bool {
        !self.dialer.settings.keepalive.is_zero() && !self.dropped.get()
    }

    pub async fn choose(self: &Rc<Self>) -> Result<Route, BoxError> {
        if self.dialer.settings.transport == Transport::Quic && self.fallback.get().is_none() {
            if let Some(line) = self.kept_quic_line() {
                return Ok(Route::Quic(line));
            }
            let Some(record) = &self.peer.record else { return self.quic_line(None).map(Route::Quic) };
            match (Box::pin(record.lend(Protocol::Quic)).await?, self.kept_quic_line()) {
                (_, Some(line)) => return Ok(Route::Quic(line)),
                (None, None) => self.fall_back(),
                (loan, None) => return self.quic_line(loan).map(Route::Quic),
            }
        }
        self.try_quic_again_if_due();
        match self.kept_tls_line() {
            Some(line) => Ok(Route::Tls(line)),
            None => Box::pin(self.tls_line()).await.map(Route::Tls),
        }
    }

    /// Lets the open calls finish, and takes the next one elsewhere.
    pub fn retire_all(&self) {
        self.keep_quic(None);
        self.tls.take();
    }

    pub fn shut_down(&self) {
        self.dropped.set(true);
        self.retire_all();
    }

    /// What follows from a QUIC connection that ended before it took the call.
    pub async fn explain_unopened(&self, closed: Closed) -> Failure {
        let (cause, passing) = match closed {
            // The peer is dead, unless a firewall said so.
            Closed::NoListener => match self.tls_line().await {
                Ok(_) => {
                    self.fall_back();
                    (closed.to_string(), true)
                }
                Err(error) => {
                    // Its ticket key died with it. Later calls would leave as early data, and
                    // nobody could then promise that they did not run.
                    self.peer.forget_tickets();
                    (error.to_string(), false)
                }
            },
            // A guest that has declined its ticket is attested again.
            Closed::Handshake(_) => (closed.to_string(), self.peer.record.is_some()),
            _ => (closed.to_string(), true),
        };
        Failure::NotSent { cause, passing }
    }

    fn kept_quic_line(&self) -> Option<Rc<QuicLine>> {
        let serves = |line: &&Rc<QuicLine>| line.takes_calls() && line.tap.is_current(&self.peer.identity);
        self.quic.borrow().as_ref().filter(serves).cloned()
    }

    fn quic_line(self: &Rc<Self>, loan: Option<Loan>) -> Result<Rc<QuicLine>, BoxError> {
        let own_port = self.own_port.borrow().clone();
        let endpoint = own_port.map_or_else(|| self.dialer.sockets.shared(self.peer.address), Ok)?;
        let line = self.dialer.dial_quic(&endpoint, &self.peer, loan)?;
        self.use_quic(&line);
        Ok(line)
    }

    fn use_quic(self: &Rc<Self>, line: &Rc<QuicLine>) {
        self.keep_quic(self.keeps_connections().then(|| Rc::clone(line)));
        tokio::task::spawn_local(Rc::clone(self).watch(Rc::clone(line)));
    }

    fn keep_quic(&self, line: Option<Rc<QuicLine>>) {
        if let Some(replaced) = self.quic.replace(line) {
            replaced.connection.retire();
        }
    }

    fn kept_tls_line(&self) -> Option<Rc<tls::Line>> {
        self.tls.borrow().clone().filter(|line| line.takes_calls() && is_current(line.expires))
    }

    async fn tls_line(&self) -> Result<Rc<tls::Line>, BoxError> {
        if !self.keeps_connections() {
            return self.dialer.dial_tls(&self.peer).await;
        }
        let waiting = timeout(crate::SILENCE_LIMIT, self.dialling_tls.lock());
        let _alone = waiting.await.map_err(|_| "it does not answer")?;
        if let Some(line) = self.kept_tls_line() {
            return Ok(line);
        }
        let line = self.dialer.dial_tls(&self.peer).await?;
        self.tls.replace(Some(Rc::clone(&line)));
        Ok(line)
    }

    async fn watch(self: Rc<Self>, line: Rc<QuicLine>) {
        let connection = &line.connection;
        let mind_the_path = async {
            while !connection.until(|status| status.doubted).await.closed {
                tokio::select! {
                    biased;
                    _ = connection.until(|status| !status.doubted) => {}
                    () = Box::pin(self.move_off(connection)) => return connection.abandon(),
                }
            }
        };
        tokio::join!(line.keep_ticket(&self.peer), mind_the_path, line.obey_record());
        self.quic.borrow_mut().take_if(|kept| Rc::ptr_eq(kept, &line));
    }

    /// Resolves once the link has another way to the peer. It is dropped if `silent` speaks first.
    async fn move_off(self: &Rc<Self>, silent: &Rc<Connection>) {
        let doubted = Instant::now();
        let mut last_move = self.recovering.lock().await;
        if last_move.is_some_and(|moved| moved > doubted) {
            return;
        }
        let last_chance = || async {
            silent.ping();
            sleep(LAST_CHANCE).await;
        };
        let mut quic = std::pin::pin!(async {
            match self.trial().await {
                Some(trial) => trial,
                None => pending().await,
            }
        });
        let tls = async {
            sleep(TLS_DELAY).await;
            while self.tls_line().await.is_err() {
                sleep(FIRST_PAUSE).await;
            }
            last_chance().await;
        };
        tokio::select! {
            biased;
            trial = &mut quic => {
                last_chance().await;
                self.adopt(trial);
            }
            () = tls => self.fall_back(),
        }
        *last_move = Some(Instant::now());
    }

    async fn trial(&self) -> Option<Trial> {
        let endpoint = Sockets::new_port(self.peer.address).ok()?;
        let loan = self.peer.record.as_ref().and_then(|record| record.lend_now(Protocol::Quic));
        let line = self.dialer.dial_quic(&endpoint, &self.peer, loan).ok()?;
        let trial = Trial(Some((endpoint, Rc::clone(&line))));
        line.connection.established().await.ok().map(|_| trial)
    }

    fn adopt(self: &Rc<Self>, mut trial: Trial) {
        let Some((endpoint, line)) = trial.0.take() else { return };
        self.own_port.replace(Some(endpoint));
        self.use_quic(&line);
        if !self.keeps_connections() {
            line.connection.retire();
        }
        self.tls.take();
        if self.fallback.take().is_some() {
            self.counted_fallback.set(None);
            tracing::info!(
                "UDP reaches {} at {} again: calls use QUIC",
                self.peer.identity,
                self.peer.address
            );
        }
    }

    fn fall_back(&self) {
        self.keep_quic(None);
        let fallback = Fallback { next_trial: Instant::now() + FIRST_PAUSE, pause: FIRST_PAUSE };
        if self.fallback.replace(Some(fallback)).is_none() {
            self.counted_fallback.set(Some(OnFallback::begin()));
            let Peer { identity, address, .. } = &*self.peer;
            tracing::warn!(
                "UDP does not reach {identity} at {address}: calls use TLS over TCP until it does. \
                 To get QUIC, let UDP through to that port"
            );
        }
    }

    fn try_quic_again_if_due(self: &Rc<Self>) {
        let Some(Fallback { pause, .. }) = self.fallback.get().filter(|due| due.next_trial <= Instant::now())
        else {
            return;
        };
        let pause = LONGEST_PAUSE.min(2 * pause);
        self.fallback.set(Some(Fallback { next_trial: Instant::now() + pause, pause }));
        let routes = Rc::clone(self);
        tokio::task::spawn_local(async move {
            if let Ok(Some(trial)) = timeout(TRIAL_LIMIT, routes.trial()).await {
                routes.adopt(trial);
            }
        });
    }
}

/// The route of one call. Where connections are not kept, it is retired when the call lets go.
pub(super) struct Held {
    pub route: Result<Route, String>,
    kept: bool,
}

impl Held {
    pub async fn choose(routes: &Rc<Routes>) -> Self {
        let route = routes.choose().await;
        Self { route: route.map_err(|error| error.to_string()), kept: routes.keeps_connections() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let (Ok(Route::Quic(line)), false) = (&self.route, self.kept) {
            line.connection.retire();
        }
    }
}

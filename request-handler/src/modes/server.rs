//! The long-lived process of a function in `http` mode: its start, its address and its end.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use qfaas_api::upstream::UpstreamUrl;
use qfaas_transport::{Http1Pool, Http1Target};
use rustix::process::Signal;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::Surroundings;
use super::http::Proxy;
use super::port::ReservedPort;
use crate::failure::{Failure, while_trying};
use crate::log::{Relay, STDERR, STDOUT};
use crate::process::{self, Exit, Group, Launcher};
use crate::resolve::resolve;
use crate::settings::{HttpSettings, Upstream, fronts_a_watchdog};

/// The time between SIGTERM and SIGKILL. No call is open by then.
const STOP_GRACE: Duration = Duration::from_secs(3);
const PROBE_WAIT: Duration = Duration::from_secs(1);
const HINT_AFTER: Duration = Duration::from_secs(5);
/// How long a daemon may take to listen after the command that started it has exited.
const DAEMON_GRACE: Duration = Duration::from_secs(5);
const DAEMON_PROBE_PAUSE: Duration = Duration::from_secs(1);

/// qfaas's own runtimes never close an idle connection.
const RUNTIME_KEEPALIVE: Duration = Duration::from_secs(90);
/// Other servers do, gunicorn after two seconds. A call sent at that moment would be lost.
pub(super) const SERVER_KEEPALIVE: Duration = Duration::from_millis(1500);

pub struct FunctionServer {
    group: Rc<Group>,
    address: Address,
    path_prefix: String,
    buffer_limit: Option<usize>,
    has_listened: Cell<bool>,
    /// Without a prefix there are none, and the function writes straight to the handler's descriptors.
    relays: Vec<Relay>,
}

enum Address {
    Unix(PathBuf),
    Picked(ReservedPort),
    /// A name may stand for several addresses, of which the function binds one.
    Given(Vec<SocketAddr>),
}

impl FunctionServer {
    pub fn start(
        settings: HttpSettings,
        launcher: &Launcher,
        around: &Surroundings,
    ) -> Result<Self, Failure> {
        let (address, path_prefix) = match (settings.upstream, &around.socket) {
            (Upstream::UnixSocket, Some(socket)) => {
                let _ = std::fs::remove_file(socket);
                (Address::Unix(socket.clone()), String::new())
            }
            (Upstream::UnixSocket | Upstream::FreePort, _) => {
                let port = ReservedPort::find(std::process::id() as usize);
                (Address::Picked(port.map_err(while_trying("find a free port"))?), String::new())
            }
            (Upstream::Url(UpstreamUrl { host, port, path_prefix }), _) => {
                let addresses = resolve(&host, port).and_then(|found| usable(found, around));
                let action = format!("use upstream_url's {host}:{port}");
                (Address::Given(addresses.map_err(while_trying(action))?), path_prefix)
            }
        };
        let (group, relays) =
            spawn(launcher, &address).map_err(while_trying(format!("run {:?}", launcher.program())))?;
        let (group, buffer_limit) = (Rc::new(group), settings.buffer_limit);
        Ok(Self { group, address, path_prefix, buffer_limit, has_listened: Cell::new(false), relays })
    }

    /// Whoever started the handler decides how long a start may take.
    pub async fn listening(&self) -> Proxy {
        let started = Instant::now();
        let mut hinted = false;
        loop {
            if let Some(pool) = self.address.probe().await {
                self.has_listened.set(true);
                let (path_prefix, buffer_limit) = (self.path_prefix.clone(), self.buffer_limit);
                let (group, fronts_a_watchdog) = (Some(Rc::downgrade(&self.group)), fronts_a_watchdog());
                return Proxy { pool, group, fronts_a_watchdog, path_prefix, buffer_limit };
            }
            let waited = started.elapsed();
            if waited > HINT_AFTER && !std::mem::replace(&mut hinted, true) {
                tracing::warn!("still waiting for the function to {}", self.address.expectation());
            }
            // Adds a fiftieth to the start at most. The timer rounds up to a millisecond.
            sleep((waited / 50).clamp(Duration::from_micros(1), Duration::from_millis(50))).await;
        }
    }

    /// A command that exits with status 0 may have left a daemon at `upstream_url`. That is the
    /// function then, for as long as it listens.
    pub async fn exited(&self) -> Exit {
        let exit = self.group.exited().await;
        if exit.is_success() && matches!(self.address, Address::Given(_)) {
            let due = Instant::now() + DAEMON_GRACE;
            let may_yet_listen = || !self.has_listened.get() && Instant::now() < due;
            while self.address.probe().await.is_some() || may_yet_listen() {
                sleep(DAEMON_PROBE_PAUSE).await;
            }
        }
        exit
    }

    pub async fn stop(&self) {
        let ending = async {
            self.group.signal(Signal::TERM);
            self.group.ended().await;
            process::terminate_daemons().await;
        };
        if timeout(STOP_GRACE, ending).await.is_err() {
            tracing::warn!("the function still runs {STOP_GRACE:?} after SIGTERM, and is killed");
        }
    }

    pub async fn last_words(&self) {
        for relay in &self.relays {
            relay.finished().await;
        }
    }
}

fn spawn(launcher: &Launcher, address: &Address) -> io::Result<(Group, Vec<Relay>)> {
    // An input that is at its end, without /dev/null.
    let (stdin, _) = io::pipe()?;
    let start = |sink| Relay::start(sink, launcher.logs);
    let streams = if launcher.logs.prefix { Some((start(&STDOUT)?, start(&STDERR)?)) } else { None };
    let mut relays = Vec::new();
    let group = launcher.spawn(|command| {
        command.stdin(stdin);
        if let Some(((first, stdout), (second, stderr))) = streams {
            command.stdout(stdout).stderr(stderr);
            relays = vec![first, second];
        }
        match address {
            Address::Unix(path) => command.env("QFAAS_LISTEN_SOCKET", path),
            Address::Picked(port) => command.env("PORT", port.address.port().to_string()),
            Address::Given(_) => command,
        };
    })?;
    Ok((group, relays))
}

fn usable(addresses: Vec<SocketAddr>, around: &Surroundings) -> io::Result<Vec<SocketAddr>> {
    for address in addresses.iter().filter(|it| it.ip().is_loopback() || it.ip().is_unspecified()) {
        if around.own_ports.contains(&address.port()) {
            return Err(io::Error::other("the handler itself listens there: give the function another port"));
        }
        // What listens before the function has started is not the function, and must not get its calls.
        if around.shares_network && std::net::TcpStream::connect_timeout(address, PROBE_WAIT).is_ok() {
            return Err(io::Error::other(
                "another process listens there: remove upstream_url, and listen on the port in PORT",
            ));
        }
    }
    Ok(addresses)
}

impl Address {
    async fn probe(&self) -> Option<Http1Pool> {
        let candidates = match self {
            Self::Unix(path) => {
                let pool = Http1Pool::new(Http1Target::Unix(path.clone()), RUNTIME_KEEPALIVE);
                return pool.connect_ahead().await.ok().map(|()| pool);
            }
            Self::Picked(port) => std::slice::from_ref(&port.address),
            Self::Given(addresses) => addresses,
        };
        for address in candidates {
            // TCP lets a socket connect to itself, when the kernel gives it the very port it dials.
            if let Ok(Ok(stream)) = timeout(PROBE_WAIT, TcpStream::connect(address)).await
                && stream.local_addr().ok() != Some(*address)
            {
                return Some(Http1Pool::new(Http1Target::Tcp(*address), SERVER_KEEPALIVE));
            }
        }
        None
    }

    fn expectation(&self) -> String {
        match self {
            Self::Unix(_) => "finish loading".into(),
            Self::Picked(port) => {
                format!("listen on {}: it must take its port from PORT, or set upstream_url", port.address)
            }
            Self::Given(addresses) => format!("listen on {addresses:?}, as upstream_url says"),
        }
    }
}

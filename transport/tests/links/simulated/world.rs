//! A gateway's link and a worker, with a simulated path between them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use qfaas_api::credentials::Identity;
use qfaas_api::link::LinkSettings;
use qfaas_transport::{Acceptor, Authority, Dialer, Keyring, Link, Listener, Peer, Server};
use tokio::time::{sleep, timeout};

use super::calls::{Function, Ledger, Outcome, Plan};
use super::path::{Conditions, Path};
use crate::rig::{ANY_PORT, HOUR, credentials, function, grant, pause};

/// No call may take longer, on any path.
const LONGEST_CALL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub enum Ticket {
    Minted,
    Missing,
    OfAnotherWorker,
}

pub struct World {
    pub path: Rc<Path>,
    pub ledger: Rc<Ledger>,
    link: Link,
    worker: Worker,
    tasks_at_rest: usize,
}

struct Worker {
    authority: Authority,
    settings: LinkSettings,
    address: SocketAddr,
    generation: Cell<usize>,
    server: RefCell<Option<Server>>,
}

fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

impl World {
    pub async fn start(keepalive: Duration, ticket: Ticket, conditions: Conditions, random: Rng) -> Self {
        let (authority, ledger) = (Authority::generate().unwrap(), Rc::<Ledger>::default());
        let settings = LinkSettings { keepalive, ..LinkSettings::default() };
        let listener = Listener::bind(ANY_PORT, settings.transport).unwrap();
        let (address, path) = (listener.address(), Path::start(listener.address(), conditions, random));
        let keyring = Keyring::new(&credentials(&authority, &Identity::Gateway, HOUR)).unwrap();
        let [its_own, another] = [(); 2].map(|()| credentials(&authority, &function("echo"), HOUR));
        let peer = Peer::new(path.address, function("echo"));
        match ticket {
            Ticket::Minted => peer.mint(&keyring, settings, &grant(&its_own)).unwrap(),
            Ticket::OfAnotherWorker => peer.mint(&keyring, settings, &grant(&another)).unwrap(),
            Ticket::Missing => {}
        }
        let acceptor = Acceptor::new(Keyring::new(&its_own).unwrap(), settings);
        let server =
            listener.serve(acceptor, Rc::new(Function { ledger: Rc::clone(&ledger), generation: 0 }));
        let worker =
            Worker { authority, settings, address, generation: 0.into(), server: server.ok().into() };
        // A worker that is younger than a call could be a restarted one, and would run no resend of it.
        pause(20_000).await;
        let link = Dialer::new(Arc::clone(&keyring), settings).link(peer);
        Self { path, ledger, link, worker, tasks_at_rest: live_tasks() }
    }

    pub async fn call(&self, plan: Plan) -> (Outcome, Duration) {
        let ended = timeout(LONGEST_CALL, self.ledger.call(&self.link, plan)).await;
        ended.unwrap_or_else(|_| panic!("a call does not end: {plan:?}"))
    }

    /// As a crash would: unannounced, on the same port, with a new ticket key and an empty guard.
    pub async fn restart_worker(&self, downtime: Duration) {
        let Worker { authority, settings, address, generation, server } = &self.worker;
        if server.take().is_none() {
            return;
        }
        self.path.listener_is_down.set(true);
        pause(2).await;
        let listener = Listener::bind(*address, settings.transport).expect("the old worker holds its port");
        sleep(downtime).await;
        generation.set(generation.get() + 1);
        let keyring = Keyring::new(&credentials(authority, &function("echo"), HOUR)).unwrap();
        let function = Function { ledger: Rc::clone(&self.ledger), generation: generation.get() };
        server.replace(listener.serve(Acceptor::new(keyring, *settings), Rc::new(function)).ok());
        self.path.listener_is_down.set(false);
    }

    /// Once the link is dropped, neither end may keep or send anything.
    pub async fn end(self) {
        let Self { path, ledger, link, worker: _still_serving, tasks_at_rest } = self;
        drop(link);
        // The last replay, and then the idle timeout.
        pause(140_000).await;
        assert_eq!(live_tasks(), tasks_at_rest, "a connection or a call has left a task");
        assert_eq!(Rc::strong_count(&ledger.held), 1, "a body or a run is still held");
        let (offered, woken) = (path.offered.get(), super::clock::wake_ups());
        pause(100_000).await;
        assert_eq!(path.offered.get(), offered, "datagrams still flow");
        assert!(super::clock::wake_ups() - woken <= 4, "a timer still runs");
        ledger.audit();
    }
}

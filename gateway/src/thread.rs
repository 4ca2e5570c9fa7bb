//! One of the gateway's threads: what it owns, and what it shares with the others.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::Duration;

use qfaas_api::link::LinkSettings;
use qfaas_api::provider::Provider;
use qfaas_transport::socket::room::Room;
use qfaas_transport::{Acceptor, Dialer, Keyring, Listener, Server};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Api;
use crate::asynchronous::{self, AsyncCalls};
use crate::beacon::Beacon;
use crate::directory::Directory;
use crate::invoke::Invoker;
use crate::public::{Accepted, Certificates, Doors, Front};
use crate::router::Router;
use crate::screen::{Role, Screen};
use crate::stock::StockCalls;

pub(crate) struct Shared {
    pub keyring: Arc<Keyring>,
    pub acceptor: Arc<Acceptor>,
    pub link: LinkSettings,
    pub directory: Arc<Directory>,
    pub provider: Arc<dyn Provider>,
    pub api: Api,
    pub async_calls: Option<Arc<AsyncCalls>>,
    pub screen: Screen,
    pub certificates: Certificates,
    pub max_chain_depth: std::num::NonZeroUsize,
    /// For the connections to the public ports.
    pub room: Arc<Room>,
    pub stall_timeout: Duration,
    pub https_port: u16,
    /// Has HTTP/1.1 clients take their next call to another gateway.
    pub is_parting: Arc<AtomicBool>,
    /// Closes the public listeners.
    pub closing: CancellationToken,
    /// Ends the threads.
    pub ending: CancellationToken,
    /// The public connections and the queued calls that run, which a stop waits for.
    pub public_work: TaskTracker,
    /// Has the worker listeners turn new calls away.
    pub leaving: CancellationToken,
    /// The threads whose worker listener has yet to drain.
    pub worker_work: TaskTracker,
}

pub(crate) struct Assignment {
    /// The first thread accepts public TCP connections for all.
    pub doors: Option<Doors>,
    pub inbox: mpsc::Receiver<Accepted>,
    pub http3: Option<UdpSocket>,
    pub workers: Option<Listener>,
    pub metrics: Option<TcpListener>,
    pub dashboard: Option<crate::dashboard::Door>,
    pub runs_queue: bool,
}

impl Assignment {
    /// Returns once the thread serves.
    pub fn spawn(self, shared: Arc<Shared>) -> io::Result<JoinHandle<()>> {
        let (report, started) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("gateway".to_owned()).spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
            let outcome = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    let workers = self.start(&shared)?;
                    let serving = shared.worker_work.token();
                    let _ = report.send(Ok(()));
                    let drain = async {
                        shared.leaving.cancelled().await;
                        if let Some(workers) = &workers {
                            workers.drain().await;
                        }
                    };
                    shared.ending.run_until_cancelled(drain).await;
                    drop(serving);
                    shared.ending.cancelled().await;
                    drop(workers);
                    // Lets the connections say goodbye.
                    tokio::task::yield_now().await;
                    Ok(())
                })
            });
            let _ = report.send(outcome);
        })?;
        started.recv().map_err(io::Error::other)?.map(|()| thread)
    }

    fn start(self, shared: &Arc<Shared>) -> io::Result<Option<Server>> {
        spawn_local(keep_a_timer_near());
        let dialer = Dialer::new(Arc::clone(&shared.keyring), shared.link);
        let stock = match &shared.screen.role {
            Role::Stock(provider) => {
                Some(StockCalls::new(Arc::clone(provider), shared.screen.scale_from_zero, Rc::clone(&dialer)))
            }
            _ => None,
        };
        let invoker =
            Rc::new(Invoker::new(Arc::clone(&shared.directory), dialer, Arc::clone(&shared.provider), stock));
        spawn_local(Rc::clone(&invoker).follow_directory());
        if let Some(calls) = shared.async_calls.as_ref().filter(|_| self.runs_queue) {
            asynchronous::start(calls, Rc::clone(&invoker), shared);
        }
        let router = Rc::new(Router::new(
            invoker,
            Arc::clone(&shared.directory),
            shared.api.clone(),
            shared.async_calls.clone(),
            Some(shared.screen.clone()).filter(Screen::is_needed),
            Beacon::new(shared.provider.worker_address(), shared.closing.clone()),
            shared.max_chain_depth,
        ));
        let front = Rc::new(Front::new(Rc::clone(&router), shared));
        if let Some(doors) = self.doors {
            doors.open(shared)?;
        }
        if let Some(socket) = self.http3 {
            Rc::clone(&front).serve_http3(socket)?;
        }
        if let Some(listener) = self.metrics {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            spawn_local(crate::metrics::serve(listener, Arc::clone(shared)));
        }
        if let Some(door) = self.dashboard {
            door.open(Rc::clone(&router), shared)?;
        }
        spawn_local(front.serve_tcp(self.inbox));
        self.workers.map(|workers| workers.serve(Arc::clone(&shared.acceptor), router)).transpose()
    }
}

/// tokio makes two system calls for a timer that is nearer than all its others. With this one always
/// ahead, the time limit of a call is never that.
async fn keep_a_timer_near() {
    loop {
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
}

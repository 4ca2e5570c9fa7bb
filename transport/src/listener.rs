//! Where a worker takes calls from gateways, and a gateway from workers.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::link::Transport;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::admission::{Activity, Admission};
use crate::attested::Desk;
use crate::quic::{self, EndpointHandle};
use crate::{Acceptor, Guest, Service, http1, socket, tls};

/// How long a drain waits for callers to take the end of their answers and hang up.
const LINGER: Duration = Duration::from_secs(3);

/// A bound port, ready to be served by one thread.
pub struct Listener {
    address: SocketAddr,
    tcp: TcpListener,
    udp: Option<UdpSocket>,
}

impl Listener {
    /// `quic` takes the port on both UDP and TCP, for its fallback.
    pub fn bind(address: SocketAddr, transport: Transport) -> io::Result<Self> {
        Self::bind_group(address, transport, NonZeroUsize::MIN)?.pop().ok_or(io::ErrorKind::NotFound.into())
    }

    /// One listener for each thread, all on the same port.
    pub fn bind_group(
        address: SocketAddr,
        transport: Transport,
        threads: NonZeroUsize,
    ) -> io::Result<Vec<Self>> {
        let (tcp, mut udp) = match transport {
            Transport::Quic => socket::bind_both(address, threads)?,
            Transport::Tls | Transport::Tcp => (socket::bind_outer_tcp(address)?, Vec::new()),
        };
        let address = tcp.local_addr()?;
        (0..threads.get()).map(|_| Ok(Self { address, tcp: tcp.try_clone()?, udp: udp.pop() })).collect()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn serve<S: Service>(self, acceptor: Arc<Acceptor>, service: Rc<S>) -> io::Result<Server> {
        self.start(acceptor, service, None)
    }

    /// For a confidential worker, whose keyring comes from `Keyring::for_guest`.
    pub fn serve_guest<S: Service>(
        self,
        acceptor: Arc<Acceptor>,
        service: Rc<S>,
        guest: Rc<dyn Guest>,
    ) -> io::Result<Server> {
        if acceptor.settings.transport == Transport::Tcp {
            return Err(io::Error::other(
                "the tcp transport is plain text: set QFAAS_TRANSPORT to quic or tls",
            ));
        }
        let keyring = Arc::clone(&acceptor.keyring);
        let desk = Desk::new(guest, &keyring).map_err(io::Error::other)?;
        let mut server = self.start(acceptor, service, Some(desk))?;
        server._rotating =
            Some(AbortOnDropHandle::new(tokio::task::spawn_local(Desk::rotate_ticket_key(keyring))));
        Ok(server)
    }

    fn start<S: Service>(
        self,
        acceptor: Arc<Acceptor>,
        service: Rc<S>,
        desk: Option<Desk>,
    ) -> io::Result<Server> {
        let transport = acceptor.settings.transport;
        let activity = Rc::new(Activity::default());
        let admission = Rc::new(Admission { acceptor, activity: Rc::clone(&activity), service, desk });
        let endpoint = self.udp.map(|socket| quic::serve(socket, Rc::clone(&admission))).transpose()?;
        let tcp = tokio::net::TcpListener::from_std(self.tcp)?;
        let accepting = match transport {
            Transport::Tcp => tokio::task::spawn_local(http1::serve(tcp, admission)),
            _ => tokio::task::spawn_local(tls::serve(tcp, admission, transport == Transport::Quic)),
        };
        Ok(Server { activity, accepting, _endpoint: endpoint, _rotating: None })
    }
}

/// A listener at work. Dropping it closes the port.
pub struct Server {
    activity: Rc<Activity>,
    accepting: JoinHandle<()>,
    _endpoint: Option<EndpointHandle>,
    _rotating: Option<AbortOnDropHandle<()>>,
}

impl Server {
    /// Rejects new calls, asks callers to leave, and resolves when the open calls are answered.
    pub async fn drain(&self) {
        self.activity.start_draining();
        self.activity.calls.empty().await;
        // A caller that is gone will never hang up.
        let _ = tokio::time::timeout(LINGER, self.activity.connections.empty()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.accepting.abort();
        self.activity.start_draining();
    }
}

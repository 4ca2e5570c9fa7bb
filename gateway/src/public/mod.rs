//! The listeners for callers from outside: HTTP/1.1 and HTTP/2 on TCP, and HTTP/3.

mod abortive;
mod certificates;
mod http3;
mod limits;
mod linger;
pub(crate) mod side_port;
mod stall;
mod stop_watch;
mod tcp;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderValue, Request, Response};
use qfaas_transport::socket::room::{Room, Seat};
use qfaas_transport::{Body, upgrade};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use certificates::Certificates;
pub use certificates::{CertificateError, PublicCertificate};
pub use limits::ClientLimits;
pub(crate) use tcp::{Accepted, Doors, notice_lost_clients};

use crate::router::Router;
use crate::thread::Shared;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection may go without a whole request head, or on HTTP/2 and 3 without a packet.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_STREAMS: u32 = 256;

/// What a client may send of one upload before it is read.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Room for all streams, or the uploads to a function that is full or hangs would stall those to others.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * STREAM_WINDOW_BYTES;

/// Passing this ends a whole HTTP/2 or HTTP/3 connection, with no word of why. So it is well above the
/// limit on a call's headers, which refuses only that call, and names itself.
const MAX_SECTION_BYTES: u32 = 4 * qfaas_transport::MAX_HEADER_BYTES as u32;

/// One thread's side of the public listeners.
pub(crate) struct Front {
    router: Rc<Router>,
    certificates: Certificates,
    room: Arc<Room>,
    stall_timeout: Duration,
    alt_svc: HeaderValue,
    is_parting: Arc<AtomicBool>,
    closing: CancellationToken,
    work: TaskTracker,
}

impl Front {
    pub fn new(router: Rc<Router>, shared: &Shared) -> Self {
        Self {
            router,
            certificates: shared.certificates.clone(),
            room: Arc::clone(&shared.room),
            stall_timeout: shared.stall_timeout,
            alt_svc: header_value(format!("h3=\":{}\"; ma=86400", shared.https_port)),
            is_parting: Arc::clone(&shared.is_parting),
            // Each poll of a token takes its lock, so no two threads share one.
            closing: shared.closing.child_token(),
            work: shared.public_work.clone(),
        }
    }

    fn route(
        &self,
        mut request: Request<Body>,
        address: HeaderValue,
        seat: &Rc<Seat>,
    ) -> impl Future<Output = Response<Body>> {
        if !request.uri().path().starts_with("/function/") {
            upgrade::decline(&mut request);
        }
        let (request, upload) = linger::lingering(request, seat);
        self.router.route_public(request, address).map(|response| upload.outlasted_by(response))
    }
}

pub(crate) fn client_address(peer: SocketAddr) -> HeaderValue {
    header_value(peer.ip().to_canonical().to_string())
}

fn header_value(printable: String) -> HeaderValue {
    HeaderValue::try_from(printable).unwrap_or(HeaderValue::from_static(""))
}

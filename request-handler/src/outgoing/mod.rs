//! The function's own calls: HTTP/1.1 from this machine, relayed to the gateway under its identity.

mod loopback;

use std::rc::Rc;
use std::time::{Duration, Instant};

use http::header::HOST;
use http::{HeaderValue, Request, Response, StatusCode};
use qfaas_telemetry::Span;
use qfaas_transport::headers::{self, DEADLINE};
use qfaas_transport::local::{self, Uplink};
use qfaas_transport::{Body, Call, Reply, platform_error, socket};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::spawn_local;
use tokio::time::timeout;

pub use self::loopback::Loopback;
use crate::gateway_link::GatewayLink;

/// The gateway enforces the deadline, and says more about it. The handler steps in this much later.
const DEADLINE_MARGIN: Duration = Duration::from_millis(500);

pub async fn serve(
    socket: UnixListener,
    loopback: Loopback,
    by_name: Option<TcpListener>,
    gateway: Rc<GatewayLink>,
) {
    let gateway = Rc::new(Gateway(gateway));
    spawn_local(loopback.serve(gateway.clone()));
    if let Some(listener) = by_name {
        let gateway = gateway.clone();
        spawn_local(async move {
            loop {
                spawn_local(local::serve(socket::accept(&listener).await.0, gateway.clone()));
            }
        });
    }
    loop {
        spawn_local(local::serve(local::accept(&socket).await, gateway.clone()));
    }
}

struct Gateway(Rc<GatewayLink>);

impl Uplink for Gateway {
    async fn send(&self, mut request: Request<Body>) -> Result<Reply, Box<Response<Body>>> {
        let fields = request.headers_mut();
        headers::strip_platform_but_context(fields);
        let remaining = fields.get(DEADLINE).and_then(headers::read_deadline);
        fields.entry(HOST).or_insert(HeaderValue::from_static("gateway:8080"));

        let (span, sent) = (Span::outgoing(&mut request), Instant::now());
        let mut call = Call::new(request);
        let limit = remaining.map_or(Duration::MAX, |remaining| remaining + DEADLINE_MARGIN);
        match timeout(limit, self.0.send(&mut call)).await {
            Ok(Ok(Reply { response, via })) => {
                span.travelled(via, sent, call.connected());
                Ok(Reply { response: span.cover(response), via })
            }
            Ok(Err(error)) => Err(span.cover(error.into_response("the gateway")).into()),
            Err(_) => Err(span.cover(too_late()).into()),
        }
    }
}

fn too_late() -> Response<Body> {
    let message = "The call's deadline passed with no answer from the gateway. The call may have run. \
        Check that the gateway runs and can be reached.";
    platform_error(StatusCode::GATEWAY_TIMEOUT, "deadline-exceeded", message)
}

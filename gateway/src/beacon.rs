//! How a worker that knows only a load balancer finds one particular gateway, and hears when it leaves.

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use qfaas_api::pod::BEACON_HEADER;
use qfaas_transport::{Body, platform_error};
use tokio_util::sync::CancellationToken;

pub(crate) struct Beacon {
    address: Option<HeaderValue>,
    closing: CancellationToken,
}

impl Beacon {
    pub fn new(address: Option<SocketAddr>, closing: CancellationToken) -> Self {
        Self { address: address.and_then(|address| address.to_string().try_into().ok()), closing }
    }

    pub fn answer(&self) -> Response<Body> {
        let Some(address) = self.address.clone() else { return crate::api::no_such_route() };
        if self.closing.is_cancelled() {
            return platform_error(StatusCode::SERVICE_UNAVAILABLE, "rejected", "This gateway is stopping.");
        }
        let silence = stream::pending::<Result<Frame<Bytes>, Infallible>>();
        let body = StreamBody::new(silence.take_until(self.closing.clone().cancelled_owned()));
        let mut response = Response::new(Body::boxed(body));
        response.headers_mut().insert(BEACON_HEADER, address);
        response
    }
}

//! The proxy's one connection to the gateway, which it makes again whenever it has ended.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use http::header::HOST;
use http::{Request, Response, StatusCode, Uri};
use qfaas_transport::local::{self, Uplink};
use qfaas_transport::{Body, Http3Client, Reply, Via, platform_error};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, watch};

use crate::client::GatewayOptions;

pub struct Gateway {
    options: GatewayOptions,
    kept: RefCell<Option<Rc<Http3Client>>>,
    /// Held while dialling, so that calls share one handshake. It has the latest failure, which they share too.
    dialling: Mutex<Option<(Instant, String)>>,
    /// Whether the proxy is stopping. Each client's connection holds a receiver.
    stopping: watch::Sender<bool>,
}

impl Gateway {
    pub fn new(options: GatewayOptions) -> Self {
        Self {
            options,
            kept: RefCell::default(),
            dialling: Mutex::default(),
            stopping: watch::Sender::new(false),
        }
    }

    /// The error gives cause and remedy.
    pub async fn connection(&self) -> Result<(Rc<Http3Client>, Via), String> {
        // A gateway that has restarted ignores the old connection, so silence is reason for a new one.
        let usable =
            || self.kept.borrow().clone().filter(|client| client.is_usable() && !client.is_doubted());
        if let Some(client) = usable() {
            return Ok((client, Via::QuicWarm));
        }
        let asked = Instant::now();
        let mut failure = self.dialling.lock().await;
        if let Some((_, cause)) = failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(cause.clone());
        }
        let client = match usable() {
            Some(client) => client,
            None => Rc::new(
                self.options
                    .connect()
                    .await
                    .map_err(|error| failure.insert((Instant::now(), format!("{error:#}"))).1.clone())?,
            ),
        };
        self.kept.replace(Some(Rc::clone(&client)));
        Ok((client, Via::QuicHandshake))
    }

    pub fn welcome(self: &Rc<Self>, client: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let (open, serving) = (self.stopping.subscribe(), local::serve(client, Rc::clone(self)));
        tokio::task::spawn_local(async move {
            serving.await;
            drop(open);
        });
    }

    /// Takes no more calls, and resolves when the answers to the open ones are written.
    pub async fn drain(&self) {
        self.stopping.send_replace(true);
        self.stopping.closed().await;
        self.kept.take();
        // Lets the connection say goodbye.
        tokio::task::yield_now().await;
    }
}

impl Uplink for Gateway {
    async fn send(&self, mut request: Request<Body>) -> Result<Reply, Box<Response<Body>>> {
        // An ingress on the way routes by the gateway's name, which the connection then fills in.
        request.headers_mut().remove(HOST);
        let prefix = self.options.path_prefix();
        if !prefix.is_empty() {
            *request.uri_mut() = Uri::try_from(format!("{prefix}{}", request.uri()))
                .map_err(|error| platform_error(StatusCode::BAD_REQUEST, "bad-request", error))?;
        }
        let (client, via) = Box::pin(self.connection()).await.map_err(|cause| {
            platform_error(StatusCode::BAD_GATEWAY, "unreachable", format_args!("The proxy {cause}."))
        })?;
        let response = client.send(request).await.map_err(|error| error.into_response("the gateway"))?;
        Ok(Reply { response: response.map(|body| body.holding(client)), via })
    }

    async fn stopping(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}

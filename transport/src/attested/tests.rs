//! What a guest answers to a gateway that breaks the order of the protocol, as the public types never would.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::{Request, Response, StatusCode};
use qfaas_api::confidential::{ClaimedState, Claims, Provision};
use qfaas_api::credentials::Identity;
use qfaas_api::function::FunctionId;
use qfaas_api::link::{LinkSettings, Transport};

use super::channel::Channel;
use super::{ATTEST_PATH, Desk, Guest, PROVISION_PATH, Provisional, Record, resume_tls};
use crate::identity::Protocol;
use crate::quic::{self, Exchange, Sockets};
use crate::{Acceptor, Authority, Body, Keyring, Listener, Rejected, Server, Service, tls};

const MINUTE: Duration = Duration::from_secs(60);
const NONCE: Bytes = Bytes::from_static(&[5; 32]);
const SECRETS: Bytes = Bytes::from_static(br#"{"version":1,"secrets":{}}"#);

#[derive(Default)]
struct Handler {
    reports: Cell<usize>,
    provisions: Cell<usize>,
    has_no_chip: Cell<bool>,
}

impl Guest for Handler {
    fn claims(&self) -> Claims {
        let (function, configuration) = (FunctionId::parse("sealed").unwrap(), String::new());
        Claims { state: ClaimedState::Bound, function, revision: 1, configuration, unisolated: None }
    }

    fn evidence(&self, _: [u8; 64]) -> LocalBoxFuture<'_, Result<Vec<u8>, String>> {
        self.reports.set(self.reports.get() + 1);
        Box::pin(async { if self.has_no_chip.get() { Err("no chip".to_owned()) } else { Ok(Vec::new()) } })
    }

    fn provision(&self, _: Provision) -> LocalBoxFuture<'_, Result<(), String>> {
        self.provisions.set(self.provisions.get() + 1);
        Box::pin(async { Ok(()) })
    }
}

impl Service for Handler {
    async fn call(
        self: Rc<Self>,
        _: Request<Body>,
        _: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        Err(Rejected)
    }
}

struct Rig {
    address: SocketAddr,
    gateway: Arc<Keyring>,
    handler: Rc<Handler>,
    protocol: Protocol,
    _server: Server,
}

impl Rig {
    fn new(protocol: Protocol) -> Self {
        let (authority, settings) = (Authority::generate().unwrap(), LinkSettings::default());
        let credentials = authority.credentials(&Identity::Gateway, 60 * MINUTE).unwrap();
        let handler = Rc::new(Handler::default());
        let keys = Keyring::for_guest(authority.certificate_pem(), handler.claims().function, 1).unwrap();
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), settings.transport).unwrap();
        let address = listener.address();
        let _server =
            listener.serve_guest(Acceptor::new(keys, settings), handler.clone(), handler.clone()).unwrap();
        Self { address, gateway: Keyring::new(&credentials).unwrap(), handler, protocol, _server }
    }

    async fn connect(&self) -> Channel {
        let keys = self.gateway.keys();
        let channel = match self.protocol {
            Protocol::Quic => Channel::by_quic_or_tls(self.address, &keys, false).await,
            Protocol::Tls => Channel::by_tls(self.address, &keys, false).await,
        };
        channel.unwrap()
    }

    async fn attested(&self) -> Arc<Record> {
        let transport = match self.protocol {
            Protocol::Quic => Transport::Quic,
            Protocol::Tls => Transport::Tls,
        };
        let settings = LinkSettings { transport, ..LinkSettings::default() };
        let record = Record::new(Identity::Gateway, &Acceptor::new(Arc::clone(&self.gateway), settings));
        let connection = Provisional::open(self.address, &record, &self.gateway, settings).await.unwrap();
        connection.challenge([5; 32], MINUTE).await.unwrap().accept([0; 32], MINUTE).await.unwrap();
        record
    }

    /// Over QUIC the request is early data.
    async fn post_on_resuming(&self, record: &Arc<Record>, path: &str, body: Bytes) -> StatusCode {
        let keys = self.gateway.keys();
        if self.protocol == Protocol::Tls {
            let context = tls::client_context(&keys, false).unwrap();
            let line = resume_tls(&context, self.address, record, MINUTE).await.unwrap();
            let request = Request::post(format!("https://qfaas{path}")).body(body.into()).unwrap();
            return line.sender().unwrap().send_request(request).await.unwrap().status();
        }
        let ticket = record.lend_now(Protocol::Quic).unwrap().spend().unwrap();
        let (endpoint, mut config) =
            (Sockets::new_port(self.address).unwrap(), quic::client_config(&keys, false).unwrap());
        let connection =
            endpoint.dial(self.address, &mut config, Some(&ticket.session), None, |_| Ok(())).unwrap();
        let (head, ()) = Request::post(path).header("host", "qfaas").body(()).unwrap().into_parts();
        let exchange = Exchange::open(&connection, &head, body.into(), |established| {
            assert_eq!(established, None);
            None
        });
        exchange.await.unwrap().response().await.unwrap().status()
    }
}

fn over_both(test: impl AsyncFn(&Rig)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
    runtime.unwrap().block_on(async {
        for protocol in [Protocol::Quic, Protocol::Tls] {
            tokio::time::timeout(MINUTE, test(&Rig::new(protocol))).await.unwrap();
        }
    });
}

async fn status(channel: &Channel, path: &str, body: Bytes) -> String {
    let refusal = channel.post(path, body).await.err();
    refusal.map_or("200".to_owned(), |cause| cause.trim_start_matches("it answered ")[..3].to_owned())
}

#[test]
fn secrets_are_taken_only_on_the_connection_that_got_a_report() {
    over_both(async |rig| {
        let (attested, other) = (rig.connect().await, rig.connect().await);
        assert_eq!(status(&attested, PROVISION_PATH, SECRETS).await, "403");
        assert_eq!(status(&attested, ATTEST_PATH, NONCE).await, "200");
        assert_eq!(status(&other, PROVISION_PATH, SECRETS).await, "403");

        rig.handler.has_no_chip.set(true);
        assert_eq!(status(&other, ATTEST_PATH, NONCE).await, "503");
        assert_eq!(status(&other, PROVISION_PATH, SECRETS).await, "403");
        assert_eq!(rig.handler.provisions.get(), 0);

        assert_eq!(status(&attested, PROVISION_PATH, SECRETS).await, "200");
        assert_eq!(rig.handler.provisions.get(), 1);
    });
}

#[test]
fn a_connection_gets_one_report_and_its_caller_cannot_choose_the_report_data() {
    over_both(async |rig| {
        let channel = rig.connect().await;
        for length in [0, 31, 33, 64] {
            assert_eq!(status(&channel, ATTEST_PATH, vec![b'A'; length].into()).await, "400");
        }
        assert_eq!(status(&channel, ATTEST_PATH, NONCE).await, "200");
        assert_eq!(status(&channel, ATTEST_PATH, NONCE).await, "429");
        assert_eq!(rig.handler.reports.get(), 1);
    });
}

#[test]
fn a_resumed_connection_gets_no_report_and_hands_over_no_secret() {
    over_both(async |rig| {
        let record = rig.attested().await;
        for (path, body) in [(ATTEST_PATH, NONCE), (PROVISION_PATH, SECRETS)] {
            assert_eq!(rig.post_on_resuming(&record, path, body).await, StatusCode::TOO_EARLY);
        }
        assert_eq!((rig.handler.reports.get(), rig.handler.provisions.get()), (1, 0));
    });
}

#[test]
fn malformed_secrets_are_not_quoted() {
    over_both(async |rig| {
        let channel = rig.connect().await;
        channel.post(ATTEST_PATH, NONCE).await.unwrap();
        let cause = channel.post(PROVISION_PATH, r#"{"version":"hunter2"}"#.into()).await.unwrap_err();
        assert!(cause.contains("400") && !cause.contains("hunter2"), "{cause}");
    });
}

#[test]
fn a_flood_of_challenges_gets_twenty_reports_a_second() {
    let (authority, handler) = (Authority::generate().unwrap(), Rc::new(Handler::default()));
    let keys = Keyring::for_guest(authority.certificate_pem(), handler.claims().function, 1).unwrap();
    let (desk, start) = (Desk::new(handler, &keys).unwrap(), Instant::now() + MINUTE);
    let granted = |after| (0..100).filter(|_| desk.may_report(start + Duration::from_millis(after))).count();
    assert_eq!([0, 999, 1000].map(granted), [20, 0, 20]);
}

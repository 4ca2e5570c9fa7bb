//! A guest that shares no code with the real one: it follows `docs/architecture.md`, or all of it but one step.

use std::convert::Infallible;
use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use boring::pkey::PKey;
use boring::ssl::{Ssl, SslContextBuilder, SslMethod};
use boring::x509::X509;
use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use qfaas_api::link::Transport;
use tokio::net::TcpListener;

use crate::guest_rig::*;
use crate::rig::*;

const NONCE: [u8; 32] = [5; 32];
const CLAIMS: &str =
    r#"{"state":"bound","function":"sealed","revision":1,"configuration":"","unisolated":null}"#;

/// What goes into the report, and the claims that are sent beside it.
struct Steps {
    domain: &'static str,
    nonce: [u8; 32],
    key: Vec<u8>,
    bound_claims: String,
    sent_claims: String,
    bound_bytes: usize,
}

fn with_length(part: &[u8]) -> Vec<u8> {
    [&u32::try_from(part.len()).unwrap().to_be_bytes(), part].concat()
}

/// It takes one connection. Its certificate is the authority's, which must earn it nothing.
async fn start_guest(rig: &GuestRig, deviate: fn(&mut Steps)) -> SocketAddr {
    let issued = credentials(&rig.authority, &function("sealed"), HOUR);
    let key = PKey::private_key_from_pem(issued.private_key_pem.0.as_bytes()).unwrap();
    let mut context = SslContextBuilder::new(SslMethod::tls()).unwrap();
    context.set_certificate(&X509::from_pem(issued.certificate_pem.as_bytes()).unwrap()).unwrap();
    context.set_private_key(&key).unwrap();
    context.set_alpn_select_callback(|_, _| Ok(b"h2"));
    let mut steps = Steps {
        domain: "qfaas-attest-v1",
        nonce: NONCE,
        key: key.public_key_to_der().unwrap(),
        bound_claims: CLAIMS.to_owned(),
        sent_claims: CLAIMS.to_owned(),
        bound_bytes: 64,
    };
    deviate(&mut steps);

    let (listener, chip) = (TcpListener::bind(ANY_PORT).await.unwrap(), rig.guest.handler.clone());
    let address = listener.local_addr().unwrap();
    tokio::task::spawn_local(async move {
        let (ssl, (tcp, _)) = (Ssl::new(&context.build()).unwrap(), listener.accept().await.unwrap());
        let stream = tokio_boring::SslStreamBuilder::new(ssl, tcp).accept().await.unwrap();
        let (mut exported, label) = ([0; 32], "EXPERIMENTAL-qfaas-attest-v1");
        stream.ssl().export_keying_material(&mut exported, label, Some(&steps.nonce)).unwrap();
        let parts = [steps.domain.as_bytes(), &exported, &steps.key, steps.bound_claims.as_bytes()];
        let binding = URL_SAFE_NO_PAD.encode(boring::sha::sha384(&parts.map(with_length).concat()));
        let mut report_data = [0; 64];
        report_data[..steps.bound_bytes].copy_from_slice(&binding.as_bytes()[..steps.bound_bytes]);
        let reply =
            Bytes::from([with_length(steps.sent_claims.as_bytes()), chip.report(&report_data)].concat());
        let answer =
            move |_| std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(reply.clone()))));
        let service = hyper::service::service_fn(answer);
        drop(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await);
    });
    address
}

async fn outcome(deviate: fn(&mut Steps)) -> Result<(), String> {
    let rig = GuestRig::new(settings(Transport::Tls));
    let connection = rig.open(start_guest(&rig, deviate).await).await.unwrap();
    let challenged = connection.challenge(NONCE, MINUTE).await.map_err(|error| error.to_string())?;
    verify(&challenged.proof).map(drop)
}

#[test]
fn the_documented_steps_give_a_proof() {
    run(async { assert_eq!(outcome(|_| ()).await, Ok(())) });
}

#[test]
fn a_report_that_binds_anything_else_is_refused() {
    let deviations: [fn(&mut Steps); 6] = [
        |steps| steps.nonce = [6; 32],
        |steps| *steps.key.last_mut().unwrap() ^= 1,
        |steps| steps.bound_claims = CLAIMS.replace("null", r#""function code can get reports""#),
        |steps| steps.domain = "qfaas-sealed-v1",
        |steps| steps.bound_bytes = 63,
        |steps| steps.bound_bytes = 0,
    ];
    run(async {
        for deviate in deviations {
            assert_eq!(outcome(deviate).await, Err("report_data".to_owned()));
        }
    });
}

#[test]
fn a_claim_that_the_gateway_does_not_know_is_refused() {
    run(async {
        let unknown = outcome(|steps| {
            steps.bound_claims = CLAIMS.replace('{', r#"{"leaks":true,"#);
            steps.sent_claims.clone_from(&steps.bound_claims);
        });
        assert!(unknown.await.unwrap_err().contains("unreadable"));
    });
}

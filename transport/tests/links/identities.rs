//! Both ends prove who they are, and go on doing so as certificates expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Request;
use qfaas_api::credentials::{Credentials, Identity};
use qfaas_api::link::LinkSettings;
use qfaas_api::link::Transport::Quic;
use qfaas_transport::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

#[test]
fn a_worker_refuses_another_function_and_another_authority() {
    run(async {
        for transport in SECURED {
            let rig = Rig::new(transport);
            let foreign = Credentials {
                authority_pem: rig.authority.certificate_pem().to_owned(),
                ..credentials(&Authority::generate().unwrap(), &Identity::Gateway, HOUR)
            };
            for caller in [credentials(&rig.authority, &function("other"), HOUR), foreign] {
                let link = rig.direct_link(Keyring::new(&caller).unwrap(), function("echo"));
                let error = post(&link, "/", "x").await.unwrap_err().to_string();
                assert!(transport != Quic || error.contains("handshake failed"), "{error}");
            }
            assert_eq!(rig.worker.runs(), 0);
            assert!(post(&rig.direct_link(rig.keyring.clone(), function("echo")), "/", "x").await.is_ok());
        }
    });
}

#[test]
fn a_worker_refuses_a_caller_with_no_certificate() {
    run(async {
        let rig = Rig::new(Quic);
        let over_quic = async {
            let client = Http3Client::connect(rig.worker.address, "localhost", &Trust::Anyone).await?;
            client.send(Request::new(Body::empty())).await
        };
        assert!(over_quic.await.unwrap_err().to_string().contains("certificate required"));

        let tcp = tokio::net::TcpStream::connect(rig.worker.address).await.unwrap();
        let config = Trust::Anyone.connector(b"h2").unwrap().configure().unwrap();
        let mut over_tls = tokio_boring::connect(config, "localhost", tcp).await.unwrap();
        assert!(over_tls.read_u8().await.unwrap_err().to_string().contains("CERTIFICATE_REQUIRED"));

        let mut plain = tokio::net::TcpStream::connect(rig.worker.address).await.unwrap();
        plain.write_all(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n").await.unwrap();
        let mut answer = Vec::new();
        let _ = plain.read_to_end(&mut answer).await;
        assert!(!answer.starts_with(b"HTTP"));
        assert_eq!(rig.worker.runs(), 0);
    });
}

#[test]
fn a_gateway_sends_nothing_to_the_wrong_function_revision_or_authority() {
    run(async {
        for transport in SECURED {
            let rig = Rig::new(transport);
            let next_revision = Identity::Function { id: "echo".to_owned().try_into().unwrap(), revision: 2 };
            let distrustful = Credentials {
                authority_pem: Authority::generate().unwrap().certificate_pem().to_owned(),
                ..credentials(&rig.authority, &Identity::Gateway, HOUR)
            };
            for link in [
                rig.direct_link(rig.keyring.clone(), function("other")),
                rig.direct_link(rig.keyring.clone(), function("echo.elsewhere")),
                rig.direct_link(rig.keyring.clone(), next_revision),
                rig.direct_link(Keyring::new(&distrustful).unwrap(), function("echo")),
            ] {
                let error = post(&link, "/", "x").await.unwrap_err();
                assert!(
                    !error.may_have_run() && error.to_string().contains("certificate was refused"),
                    "{error}"
                );
            }
            assert_eq!(rig.worker.runs(), 0);
        }
    });
}

#[test]
fn early_data_for_a_reused_address_never_reaches_its_new_owner() {
    run(async {
        let rig = Rig::new(Quic);
        let meant = Peer::new(rig.worker.address, function("other"));
        let its_grant = grant(&credentials(&rig.authority, &function("other"), HOUR));
        meant.mint(&rig.keyring, rig.settings, &its_grant).unwrap();
        let link = Dialer::new(rig.keyring.clone(), rig.settings).link(meant);
        assert!(post(&link, "/", "x").await.unwrap_err().to_string().contains("certificate was refused"));
        assert_eq!(rig.worker.runs(), 0);
    });
}

#[test]
fn an_expired_certificate_ends_open_connections_and_tickets() {
    run(async {
        for transport in SECURED {
            let rig = Rig::new(transport);
            let brief = credentials(&rig.authority, &Identity::Gateway, Duration::from_secs(4));
            let link = rig.direct_link(Keyring::new(&brief).unwrap(), function("echo"));
            post(&link, "/", "x").await.unwrap();
            pause(5100).await;
            let error = post(&link, "/", "x").await.unwrap_err();
            assert!(!error.may_have_run() && error.to_string().contains("has expired"), "{error}");
            assert_eq!(rig.worker.runs(), 1);
        }
    });
}

#[test]
fn renewals_fail_no_call_and_keep_the_previous_ticket_key() {
    run(async {
        let rig = Rig::with(LinkSettings { keepalive: Duration::ZERO, ..settings(Quic) });
        let renew_worker =
            || rig.worker.keyring.renew(&credentials(&rig.authority, &function("echo"), HOUR)).unwrap();
        // Two renewals on, the gateway's grant no longer shows that this is the process it knew.
        pause(1000).await;
        renew_worker();
        rig.keyring.renew(&credentials(&rig.authority, &Identity::Gateway, HOUR)).unwrap();
        assert_eq!(post(&rig.link, "/", "x").await.unwrap().0, Via::QuicZeroRtt);
        renew_worker();
        assert_eq!(post(&rig.link, "/", "x").await.unwrap().0, Via::QuicHandshake);
        assert_eq!(post(&rig.link, "/", "x").await.unwrap().0, Via::QuicZeroRtt);
    });
}

#[test]
fn a_ticket_is_not_used_past_its_workers_certificate() {
    run(async {
        let rig = Rig::new(Quic);
        let ended = qfaas_api::credentials::TicketGrant {
            expires: SystemTime::now(),
            ..grant(&rig.worker.credentials)
        };
        rig.peer.mint(&Arc::clone(&rig.keyring), rig.settings, &ended).unwrap();
        assert_eq!(post(&rig.link, "/", "x").await.unwrap().0, Via::QuicHandshake);
    });
}

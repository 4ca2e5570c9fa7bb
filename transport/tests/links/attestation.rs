//! What a guest must prove, and who may ask it for a report or hand it secrets.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use qfaas_api::confidential::Provision;
use qfaas_api::credentials::{Identity, Secret};
use qfaas_api::link::Transport;
use qfaas_transport::*;

use crate::guest_rig::*;
use crate::rig::*;

const NONCE: [u8; 32] = [5; 32];

fn forge(guest: &GuestWorker, forgery: impl Fn([u8; 64]) -> Vec<u8> + 'static) {
    guest.handler.forgery.replace(Some(Box::new(move |data| Box::pin(std::future::ready(forgery(data))))));
}

#[test]
fn secrets_arrive_on_the_attested_connection_and_nowhere_in_clear() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            let value = b"the combination of the safe".repeat(40_000);
            let provision = Provision { version: 3, secrets: [("key".to_owned(), Secret(value))].into() };
            rig.attest(MINUTE).await.unwrap().provision(&provision).await.unwrap();
            assert!(*rig.guest.handler.provisions.borrow() == [provision.clone()]);
            assert_eq!((rig.reports(), rig.guest.runs(), rig.record.is_live()), (1, 0, true));
            assert!(!format!("{provision:?}").contains("116"), "a byte of the value");

            let ports: std::collections::HashSet<_> =
                rig.relay.seen.borrow().iter().map(|it| it.client_port).collect();
            assert_eq!(ports.len() + rig.relay.tcp_connections.get(), 1);
        }
    });
}

/// The relay has the guest's very keys, passes on the same nonce, and makes the same claims.
#[test]
fn a_relayed_report_is_refused_even_from_the_holder_of_the_tls_key() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            let thief = GuestWorker::start(Arc::clone(&rig.guest.keyring), rig.settings);
            let behind = Rc::clone(&rig);
            thief.handler.forgery.replace(Some(Box::new(move |_| {
                let behind = Rc::clone(&behind);
                Box::pin(async move {
                    let proof = behind.challenge(NONCE).await.proof;
                    assert!(verify(&proof).is_ok(), "the report is sound on its own connection");
                    proof.evidence
                })
            })));
            let challenged = rig.open(thief.address).await.unwrap().challenge(NONCE, MINUTE).await.unwrap();
            assert_eq!(verify(&challenged.proof), Err("report_data".to_owned()));
        }
    });
}

#[test]
fn an_earlier_report_or_one_made_for_another_purpose_is_refused() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            let earlier = rig.challenge(NONCE).await.proof.evidence;
            let for_sealed_requests = rig.guest.handler.report(&[b'A'; 64]);
            for (evidence, nonce) in [(&earlier, NONCE), (&earlier, [6; 32]), (&for_sealed_requests, NONCE)] {
                let evidence = evidence.clone();
                forge(&rig.guest, move |_| evidence.clone());
                assert_eq!(verify(&rig.challenge(nonce).await.proof), Err("report_data".to_owned()));
            }
        }
    });
}

#[test]
fn a_late_report_counts_for_nothing() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            let challenged = rig.challenge(NONCE).await;
            let report_id = verify(&challenged.proof).unwrap();
            pause(20).await;
            assert!(challenged.accept(report_id, Duration::from_millis(10)).await.is_err());

            rig.guest.handler.forgery.replace(Some(Box::new(|_| Box::pin(std::future::pending()))));
            let connection = rig.open(rig.relay.address).await.unwrap();
            let error = connection.challenge(NONCE, Duration::from_millis(50)).await.err().unwrap();
            assert_eq!(error, AttestError::Undecided("it gave no report: 50ms passed".to_owned()));
            assert!(!rig.record.is_live());
        }
    });
}

#[test]
fn a_failed_attestation_leaves_no_ticket_and_a_call_sends_nothing() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            drop(rig.challenge(NONCE).await);
            let link = rig.link();
            let refuse = async {
                pause(100).await;
                rig.record.revoke("its measurement is wrong");
            };
            let (outcome, ()) = tokio::join!(post(&link, "/", "private"), refuse);
            assert_eq!(outcome, Err(CallError::Unreachable("its measurement is wrong".to_owned())));
            assert_eq!(rig.guest.runs(), 0);
        }
    });
}

#[test]
fn a_report_that_was_asked_for_under_an_earlier_policy_is_not_accepted() {
    run(async {
        let rig = GuestRig::new(settings(Transport::Quic));
        let challenged = rig.challenge(NONCE).await;
        let report_id = verify(&challenged.proof).unwrap();
        rig.record.suspend();
        assert!(challenged.accept(report_id, MINUTE).await.is_err());
        assert!(!rig.record.is_live());
    });
}

#[test]
fn only_a_gateway_of_the_guests_authority_gets_a_report() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            let foreign = credentials(&Authority::generate().unwrap(), &Identity::Gateway, HOUR);
            let worker = credentials(&rig.authority, &function("sealed"), HOUR);
            let callers = [
                Keyring::new(&foreign).unwrap(),
                Keyring::new(&worker).unwrap(),
                rig.another_guest().keyring,
            ];
            for keyring in callers {
                let asked = async {
                    let connection =
                        Provisional::open(rig.guest.address, &rig.record, &keyring, rig.settings).await?;
                    connection.challenge(NONCE, MINUTE).await
                };
                assert!(asked.await.is_err());
            }
            assert_eq!(rig.reports(), 0);
            assert!(
                rig.guest.keyring.renew(&worker).unwrap_err().to_string().contains("no keys from outside")
            );
        }
    });
}

#[test]
fn a_users_call_to_the_attestation_paths_is_an_ordinary_call() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::attested(settings(transport)).await;
            let (link, secrets) = (rig.link(), r#"{"version":9,"secrets":{}}"#);
            let nonce = "n".repeat(32);
            assert_eq!(post(&link, "/.well-known/qfaas/attest", nonce.clone()).await.unwrap().1, nonce);
            assert_eq!(post(&link, "/.well-known/qfaas/provision", secrets).await.unwrap().1, secrets);
            assert_eq!(
                (rig.guest.runs(), rig.reports(), rig.guest.handler.provisions.borrow().len()),
                (2, 1, 0)
            );
        }
    });
}

#[test]
fn a_draining_guest_is_still_attested() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::attested(settings(transport)).await;
            let link = rig.link();
            let renew = async {
                until(|| rig.guest.runs() == 1).await;
                let renewal = async {
                    rig.attest(MINUTE).await.unwrap();
                    rig.guest.function.gate.add_permits(1);
                };
                tokio::join!(rig.guest.server.drain(), renewal);
            };
            assert_eq!(tokio::join!(post(&link, "/wait", "long"), renew).0.unwrap().1, "long");
        }
    });
}

#[test]
fn neither_end_takes_plain_tcp_or_keys_from_outside() {
    run(async {
        let rig = GuestRig::attested(settings(Transport::Quic)).await;
        let tcp = settings(Transport::Tcp);
        let serve = |keyring, settings: qfaas_api::link::LinkSettings| {
            let listener = Listener::bind(ANY_PORT, settings.transport).unwrap();
            let served = listener.serve_guest(
                Acceptor::new(keyring, settings),
                Function::new(),
                rig.guest.handler.clone(),
            );
            served.err().unwrap().to_string()
        };
        assert!(serve(Arc::clone(&rig.guest.keyring), tcp).contains("plain text"));
        let issued = Keyring::new(&credentials(&rig.authority, &function("sealed"), HOUR)).unwrap();
        assert!(serve(issued, rig.settings).contains("its own keys"));

        let connections = rig.relay.tcp_connections.get();
        let opened = Provisional::open(rig.relay.address, &rig.record, &rig.keyring, tcp).await;
        assert!(matches!(opened, Err(AttestError::Refused(_))));
        let link = Dialer::new(Arc::clone(&rig.keyring), tcp)
            .link(Peer::guest(rig.relay.address, Arc::clone(&rig.record)));
        assert!(matches!(post(&link, "/", "private").await, Err(CallError::Unreachable(_))));
        assert_eq!(rig.relay.tcp_connections.get(), connections);
    });
}

#[test]
fn a_guest_may_call_the_gateway_only_while_its_record_is_live() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::new(settings(transport));
            let (listener, gateway) = (Listener::bind(ANY_PORT, transport).unwrap(), Function::new());
            let address = listener.address();
            let _server = listener.serve(Arc::clone(&rig.acceptor), Rc::clone(&gateway)).unwrap();
            let link_of = |guest: &GuestWorker| {
                Dialer::new(Arc::clone(&guest.keyring), rig.settings)
                    .link(Peer::new(address, Identity::Gateway))
            };
            assert!(post(&link_of(&rig.guest), "/", "before").await.is_err());

            rig.attest(MINUTE).await.unwrap();
            assert!(post(&link_of(&rig.another_guest()), "/", "the same name, another key").await.is_err());
            let link = link_of(&rig.guest);
            assert_eq!(post(&link, "/", "live").await.unwrap().1, "live");
            assert_eq!(
                (gateway.callers.take(), gateway.attested_calls.get()),
                (vec![Some(function("sealed"))], 1)
            );

            rig.record.suspend();
            let (waited, _) = tokio::join!(post(&link, "/", "suspended"), rig.attest(MINUTE));
            assert_eq!(waited.unwrap().1, "suspended");

            let revoke = async {
                until(|| gateway.open_calls() == 1).await;
                rig.record.revoke("its chip is revoked");
                until(|| gateway.open_calls() == 0).await;
            };
            let mut open = request("POST", "/wait", Body::empty());
            drop(tokio::join!(link.send(&mut open), revoke));
            let reply = link.send(&mut request("POST", "/", Body::empty())).await.unwrap();
            assert_eq!(reply.response.headers()["x-qfaas-error"], "caller-not-attested");
            assert_eq!(gateway.runs.get(), 3);
        }
    });
}

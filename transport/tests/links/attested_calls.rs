//! Calls to a guest: they resume an attested connection, and last no longer than its record.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use qfaas_api::link::{LinkSettings, Transport};
use qfaas_transport::*;

use crate::guest_rig::*;
use crate::relay::packet_types;
use crate::rig::*;

const ZERO_RTT: u8 = 1;

async fn endless(link: &Link) -> Body {
    link.send(&mut request("GET", "/endless", Body::empty())).await.unwrap().response.into_body()
}

/// More than any buffer on the way holds.
async fn flows(body: &mut Body) -> bool {
    let mut bytes = 0;
    while bytes < 3 << 20 {
        match body.frame().await.expect("a cut is never a clean end") {
            Ok(frame) => bytes += frame.into_data().unwrap().len(),
            Err(_) => return false,
        }
    }
    true
}

#[test]
fn the_first_call_to_an_attested_guest_takes_one_round_trip() {
    run(async {
        let rig = GuestRig::attested(settings(Transport::Quic)).await;
        let link = rig.link();
        let (trips, answer) = rig.relay.round_trips(post(&link, "/", "first")).await;
        assert_eq!((trips, answer.unwrap().0), (1, Via::QuicZeroRtt));
        assert_eq!(post(&link, "/", "second").await.unwrap().0, Via::QuicWarm);
    });
}

#[test]
fn many_more_connections_than_tickets_need_no_further_report() {
    run(async {
        for (transport, via) in [(Transport::Quic, Via::QuicZeroRtt), (Transport::Tls, Via::Tls)] {
            let rig =
                GuestRig::attested(LinkSettings { keepalive: Duration::ZERO, ..settings(transport) }).await;
            let link = rig.link();
            for answer in join_all((0..60).map(|_| post(&link, "/", "again"))).await {
                assert_eq!(answer.unwrap().0, via);
            }
            assert_eq!((rig.guest.runs(), rig.reports()), (60, 1));
        }
    });
}

/// A ticket is the one long run of bytes that two hellos could share.
#[test]
fn no_ticket_is_offered_twice() {
    run(async {
        let rig =
            GuestRig::attested(LinkSettings { keepalive: Duration::ZERO, ..settings(Transport::Tls) }).await;
        let link = rig.link();
        rig.relay.tcp_bytes.take();
        for _ in 0..40 {
            post(&link, "/", "").await.unwrap();
        }
        let (wire, mut seen) = (rig.relay.tcp_bytes.take(), std::collections::HashSet::new());
        assert!(wire.windows(300).all(|run| seen.insert(run)));
    });
}

#[test]
fn a_duplicated_first_flight_runs_once() {
    run(async {
        let rig =
            GuestRig::attested(LinkSettings { keepalive: Duration::ZERO, ..settings(Transport::Quic) }).await;
        rig.relay.seen.take();
        assert_eq!(post(&rig.link(), "/", "pay").await.unwrap().0, Via::QuicZeroRtt);
        let mut flight = rig.relay.sent_by_client();
        flight
            .retain(|datagram| !packet_types(&datagram.bytes).contains(&2) && datagram.bytes[0] & 0x80 != 0);
        assert!(flight.iter().any(|datagram| packet_types(&datagram.bytes).contains(&ZERO_RTT)));

        // Until the first connection is gone, its copy only joins it.
        let copier = tokio::net::UdpSocket::bind(ANY_PORT).await.unwrap();
        loop {
            for datagram in &flight {
                copier.send_to(&datagram.bytes, rig.guest.address).await.unwrap();
            }
            let mut answer = [0; 2048];
            let answered = tokio::time::timeout(Duration::from_millis(100), copier.recv(&mut answer)).await;
            if answered.is_ok_and(|length| packet_types(&answer[..length.unwrap()]).contains(&2)) {
                break;
            }
        }
        post(&rig.link(), "/", "after the copy").await.unwrap();
        assert_eq!(rig.guest.runs(), 2);
    });
}

/// Each impostor would pass a check of its certificate: by the authority, or against the guest's own.
#[test]
fn a_peer_that_declines_the_ticket_never_gets_to_end_its_handshake() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::attested(settings(transport)).await;
            let issued = credentials(&rig.authority, &function("sealed"), HOUR);
            let certified = Worker::start(issued, rig.settings, Listener::bind(ANY_PORT, transport).unwrap());
            let thief = GuestWorker::start(Arc::clone(&rig.guest.keyring), rig.settings);
            for (address, function) in
                [(certified.address, &certified.function), (thief.address, &thief.function)]
            {
                rig.attest(MINUTE).await.unwrap();
                (0..2).for_each(|_| thief.keyring.rotate_ticket_key().unwrap());
                let relay = crate::relay::Relay::start(address);
                let link = Dialer::new(Arc::clone(&rig.keyring), rig.settings)
                    .link(Peer::guest(relay.address, Arc::clone(&rig.record)));
                let refuse = async {
                    rig.record.short_of_tickets().await;
                    rig.record.revoke("it is an impostor");
                };
                let (outcome, ()) = tokio::join!(post(&link, "/", "private"), refuse);
                assert!(outcome.unwrap_err().to_string().contains("it is an impostor"));
                assert_eq!(function.runs.get(), 0);
                // Only a packet with a short header could carry the request in a form that it can read.
                assert!(
                    relay
                        .sent_by_client()
                        .iter()
                        .all(|datagram| !crate::relay::has_short_header(&datagram.bytes))
                );
            }
        }
    });
}

#[test]
fn tickets_survive_one_rotation_and_after_two_the_call_waits_for_a_report() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::attested(settings(transport)).await;
            rig.keep_stocked();
            rig.guest.keyring.rotate_ticket_key().unwrap();
            post(&rig.link(), "/", "one").await.unwrap();
            assert_eq!(rig.reports(), 1);
            rig.guest.keyring.rotate_ticket_key().unwrap();
            assert_eq!(post(&rig.link(), "/", "two").await.unwrap().1, "two");
            assert_eq!((rig.guest.runs(), rig.reports()), (2, 2));
        }
    });
}

#[test]
fn a_record_is_never_for_a_second_guest() {
    run(async {
        let rig = GuestRig::attested(settings(Transport::Quic)).await;
        let same_key = GuestWorker::start(Arc::clone(&rig.guest.keyring), rig.settings);
        for other in [rig.another_guest(), same_key] {
            let challenged = rig.open(other.address).await.unwrap().challenge([1; 32], MINUTE).await.unwrap();
            let report_id = verify(&challenged.proof).unwrap();
            assert!(matches!(challenged.accept(report_id, MINUTE).await, Err(AttestError::Refused(_))));
        }
    });
}

#[test]
fn expiry_cuts_a_stream_and_ends_the_tickets_unless_a_fresh_report_comes() {
    run(async {
        const SHORT: Duration = Duration::from_secs(3);
        let case = async |transport| {
            let rig = GuestRig::new(settings(transport));
            let first_expiry = rig.attest(SHORT).await.unwrap().expires;
            let link = rig.link();
            let mut stream = endless(&link).await;
            rig.attest(MINUTE).await.unwrap();
            tokio::time::sleep_until(first_expiry.into()).await;
            assert!(flows(&mut stream).await && flows(&mut stream).await);
            assert!(post(&rig.link(), "/", "renewed").await.is_ok());

            rig.attest(SHORT).await.unwrap();
            until(|| rig.guest.function.open_calls() == 0).await;
            while flows(&mut stream).await {}
            for link in [link, rig.link()] {
                let expired = CallError::Unreachable("its attestation has expired".to_owned());
                assert_eq!(post(&link, "/", "late").await, Err(expired));
            }
            assert_eq!(rig.guest.runs(), 2);
        };
        join_all(SECURED.map(case)).await;
    });
}

#[test]
fn a_new_policy_holds_new_calls_for_a_report_and_a_refusal_cuts_the_open_ones() {
    run(async {
        for transport in SECURED {
            let rig = GuestRig::attested(settings(transport)).await;
            let link = rig.link();
            let mut stream = endless(&link).await;
            rig.record.suspend();
            let attest = async {
                assert!(flows(&mut stream).await);
                assert_eq!(rig.guest.runs(), 1);
                rig.attest(MINUTE).await.unwrap();
            };
            let (answer, ()) = tokio::join!(post(&link, "/", "held"), attest);
            assert_ne!(answer.unwrap().0, Via::QuicWarm);

            rig.record.revoke("its measurement is withdrawn");
            until(|| rig.guest.function.open_calls() == 0).await;
            while flows(&mut stream).await {}
            assert!(matches!(post(&link, "/", "refused").await, Err(CallError::Unreachable(_))));
        }
    });
}

#[test]
fn where_udp_is_blocked_from_the_start_one_report_over_tls_serves() {
    run(async {
        let rig = GuestRig::new(settings(Transport::Quic));
        rig.relay.pass_only(|_| false);
        rig.attest(MINUTE).await.unwrap();
        assert_eq!((post(&rig.link(), "/", "").await.unwrap().0, rig.reports()), (Via::Tls, 1));
    });
}

#[test]
fn a_move_to_tls_and_back_is_attested_and_runs_each_call_once() {
    run(async {
        let rig = GuestRig::attested(settings(Transport::Quic)).await;
        let link = Rc::new(rig.link());
        post(&link, "/", "warm").await.unwrap();
        outlast_a_handshake().await;
        rig.relay.pass_only(|_| false);
        let attest = async {
            rig.record.short_of_tickets().await;
            assert_eq!(rig.guest.runs(), 1, "QUIC's attestation gives no TLS connection");
            rig.attest(MINUTE).await.unwrap();
        };
        let (moved, ()) = tokio::join!(post(&link, "/", "moved"), attest);
        assert_eq!((moved.unwrap().0, rig.guest.runs(), rig.reports()), (Via::Tls, 2, 2));

        rig.relay.pass_only(|_| true);
        let mut calls = 3;
        while post(&link, "/", "back").await.unwrap().0 == Via::Tls {
            calls += 1;
            pause(50).await;
        }
        assert_eq!((rig.guest.runs(), rig.reports()), (calls, 2));
    });
}

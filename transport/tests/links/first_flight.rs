//! How many round trips a call takes, and what its packets show.

use std::time::Duration;

use qfaas_api::credentials::{Identity, TicketGrant};
use qfaas_api::link::LinkSettings;
use qfaas_api::link::Transport::{Quic, Tls};
use qfaas_transport::{Dialer, Peer, Via, random_key};

use crate::relay::packet_types;
use crate::rig::*;

const ZERO_RTT: u8 = 1;
const SECRET: &str = "card 4111-1111-1111-1111";

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
fn the_first_call_to_a_new_worker_takes_one_round_trip_and_shows_nothing() {
    for post_quantum in [false, true] {
        run(async {
            let rig = Rig::with(LinkSettings { post_quantum, ..settings(Quic) });
            let (trips, answer) = rig.relay.round_trips(post(&rig.link, "/", SECRET)).await;
            assert_eq!((trips, answer), (1, Ok((Via::QuicZeroRtt, SECRET.into()))));
            assert_eq!(*rig.worker.function.callers.borrow(), [Some(Identity::Gateway)]);
            assert!(
                rig.relay.sent_by_client().iter().any(|sent| packet_types(&sent.bytes).contains(&ZERO_RTT))
            );
            assert!(!rig.relay.seen.borrow().iter().any(|datagram| contains(&datagram.bytes, SECRET)));
            assert_eq!(post(&rig.link, "/", "").await.unwrap().0, Via::QuicWarm);
        });
    }
}

#[test]
fn only_tcp_shows_the_payload() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            post(&rig.link, "/", SECRET).await.unwrap();
            assert_eq!(contains(&rig.relay.tcp_bytes.borrow(), SECRET), !SECURED.contains(&transport));
        }
    });
}

#[test]
fn with_no_ticket_it_takes_two() {
    run(async {
        let rig = Rig::new(Quic);
        let link =
            Dialer::new(rig.keyring, rig.settings).link(Peer::new(rig.relay.address, function("echo")));
        let (trips, answer) = rig.relay.round_trips(post(&link, "/", "x")).await;
        assert_eq!((trips, answer), (2, Ok((Via::QuicHandshake, "x".into()))));
    });
}

#[test]
fn a_call_after_an_idle_close_takes_one_round_trip() {
    run(async {
        let rig = Rig::with(LinkSettings { keepalive: Duration::from_millis(30), ..settings(Quic) });
        for _ in 0..3 {
            let (trips, answer) = rig.relay.round_trips(post(&rig.link, "/", "x")).await;
            assert_eq!((trips, answer), (1, Ok((Via::QuicZeroRtt, "x".into()))));
            // In steps, so that a stall of this thread can't skip the connection's own timers.
            for _ in 0..20 {
                pause(25).await;
            }
        }
    });
}

#[test]
fn a_refused_ticket_costs_one_more_round_trip_once() {
    run(async {
        let rig = Rig::with(LinkSettings { keepalive: Duration::ZERO, ..settings(Quic) });
        let wrong = TicketGrant { key: random_key(), ..grant(&rig.worker.credentials) };
        rig.peer.mint(&rig.keyring, rig.settings, &wrong).unwrap();
        // A worker younger than the handshake is long could not rule out an earlier run.
        pause(1000).await;
        let body = vec![3; 8_000];
        let (trips, answer) = rig.relay.round_trips(post(&rig.link, "/", body.clone())).await;
        assert_eq!((trips, answer), (2, Ok((Via::QuicHandshake, body.into()))));
        assert_eq!(post(&rig.link, "/", "x").await.unwrap().0, Via::QuicZeroRtt);
        assert_eq!(rig.worker.runs(), 2);
    });
}

#[test]
fn a_worker_that_warmed_up_calls_its_gateway_in_one_round_trip() {
    run(async {
        let rig = Rig::with(LinkSettings { keepalive: Duration::ZERO, ..settings(Quic) });
        let listener = qfaas_transport::Listener::bind(ANY_PORT, Quic).unwrap();
        let own_key = qfaas_api::credentials::Credentials {
            ticket_key: None,
            ..credentials(&rig.authority, &Identity::Gateway, HOUR)
        };
        let gateway = Worker::start(own_key, rig.settings, listener);
        let relay = crate::relay::Relay::start(gateway.address);
        let link =
            Dialer::new(rig.worker.keyring, rig.settings).link(Peer::new(relay.address, Identity::Gateway));
        link.warm_up().await.unwrap();
        let (trips, answer) = relay.round_trips(post(&link, "/", "x")).await;
        assert_eq!((trips, answer), (1, Ok((Via::QuicZeroRtt, "x".into()))));
        assert_eq!(*gateway.function.callers.borrow(), [Some(function("echo"))]);
    });
}

#[test]
fn tls_resumes_with_a_minted_ticket_and_with_its_own() {
    run(async {
        let rig = Rig::with(LinkSettings { keepalive: Duration::ZERO, ..settings(Tls) });
        // Only a full handshake verifies a certificate, so a peer that is expected to be someone else
        // can be reached only by resuming.
        let mistaken = Peer::new(rig.relay.address, function("other"));
        let link = Dialer::new(rig.keyring.clone(), rig.settings).link(mistaken.clone());
        assert!(post(&link, "/", "x").await.is_err());
        mistaken.mint(&rig.keyring, rig.settings, &grant(&rig.worker.credentials)).unwrap();
        assert_eq!(post(&link, "/", "x").await, Ok((Via::Tls, "x".into())));

        let link = rig.direct_link(rig.keyring.clone(), function("echo"));
        post(&link, "/", "x").await.unwrap();
        let mut distrustful = rig.worker.credentials.clone();
        distrustful.authority_pem =
            qfaas_transport::Authority::generate().unwrap().certificate_pem().to_owned();
        rig.worker.keyring.renew(&distrustful).unwrap();
        assert_eq!(post(&link, "/", "x").await, Ok((Via::Tls, "x".into())));
        assert!(post(&rig.direct_link(rig.keyring.clone(), function("echo")), "/", "x").await.is_err());
    });
}

#[test]
fn connections_are_kept_or_not_as_set() {
    run(async {
        for transport in ALL {
            for (keepalive, connections) in [(HOUR, 1), (Duration::ZERO, 3)] {
                let rig = Rig::with(LinkSettings { keepalive, ..settings(transport) });
                let mut early = 0;
                for _ in 0..3 {
                    early += usize::from(post(&rig.link, "/", "x").await.unwrap().0 == Via::QuicZeroRtt);
                    pause(5).await;
                }
                assert_eq!(early + rig.relay.tcp_connections.get(), connections, "{transport}");
            }
        }
    });
}

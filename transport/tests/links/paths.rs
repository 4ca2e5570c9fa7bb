//! Dead peers, and networks that lose, shrink or block UDP.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use qfaas_api::link::LinkSettings;
use qfaas_api::link::Transport::{Quic, Tls};
use qfaas_transport::{CallError, Listener, Via};
use tokio::net::UdpSocket;

use crate::bodies::noise;
use crate::rig::*;

fn client_ports(rig: &Rig) -> usize {
    rig.relay
        .sent_by_client()
        .iter()
        .map(|sent| sent.client_port)
        .collect::<std::collections::HashSet<_>>()
        .len()
}

#[test]
fn a_restarted_worker_resets_the_old_connection_and_runs_the_call() {
    run(async {
        let mut rig = Rig::new(Quic);
        post(&rig.link, "/", "").await.unwrap();
        pause(50).await;
        rig.restart_worker().await;
        pause(1000).await;
        // The reset, the handshake, and the call.
        let (trips, answer) = rig.relay.round_trips(post(&rig.link, "/", "x")).await;
        assert_eq!((trips, answer, rig.worker.runs()), (3, Ok((Via::QuicHandshake, "x".into())), 1));
    });
}

#[test]
fn a_closed_port_is_reported_as_such_and_not_as_silence() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            // Keeps the TCP port from another test, without listening on it.
            let held = tokio::net::TcpSocket::new_v4().unwrap();
            held.bind(ANY_PORT).unwrap();
            let nobody = qfaas_transport::Peer::new(held.local_addr().unwrap(), function("echo"));
            let link = qfaas_transport::Dialer::new(rig.keyring, rig.settings).link(nobody);
            let error = post(&link, "/", "x").await.unwrap_err();
            assert!(matches!(&error, CallError::Unreachable(cause) if cause.contains("refused")), "{error}");
        }
    });
}

#[test]
fn a_stale_source_port_is_left_for_a_new_one() {
    run(async {
        let rig = Rig::new(Quic);
        post(&rig.link, "/", "").await.unwrap();
        let stale = rig.relay.sent_by_client()[0].client_port;
        rig.relay.pass_only(move |datagram| datagram.client_port != stale);
        let answers = join_all((0..5).map(|_| post(&rig.link, "/", "x"))).await;
        assert_eq!(answers, vec![Ok((Via::QuicHandshake, "x".into())); 5]);
        assert_eq!((rig.worker.runs(), client_ports(&rig)), (6, 2));
        assert_eq!(post(&rig.link, "/", "").await.unwrap().0, Via::QuicWarm);
    });
}

#[test]
fn without_udp_calls_move_to_tls_and_later_back() {
    for (keepalive, warm) in [(HOUR, true), (HOUR, false), (Duration::ZERO, false)] {
        run(async {
            let rig = Rig::with(LinkSettings { keepalive, ..settings(Quic) });
            if warm {
                post(&rig.link, "/", "").await.unwrap();
            }
            outlast_a_handshake().await;
            rig.relay.pass_only(|_| false);
            for _ in 0..3 {
                assert_eq!(post(&rig.link, "/", "x").await, Ok((Via::Tls, "x".into())));
            }
            assert_eq!(rig.worker.runs(), 3 + usize::from(warm));
            rig.relay.pass_only(|_| true);
            while post(&rig.link, "/", "x").await.unwrap().0 == Via::Tls {
                pause(20).await;
            }
        });
    }
}

#[test]
fn a_udp_port_that_a_firewall_rejects_falls_back_too() {
    run(async {
        let rig = Rig::new(Quic);
        let listener = Listener::bind(ANY_PORT, Tls).unwrap();
        let worker = Worker::start(rig.worker.credentials.clone(), settings(Tls), listener);
        let peer = qfaas_transport::Peer::new(worker.address, function("echo"));
        peer.mint(&rig.keyring, rig.settings, &grant(&worker.credentials)).unwrap();
        let link = qfaas_transport::Dialer::new(rig.keyring, rig.settings).link(peer);
        assert_eq!((post(&link, "/", "x").await, worker.runs()), (Ok((Via::Tls, "x".into())), 1));
    });
}

#[test]
fn a_worker_that_only_pauses_loses_no_call() {
    run(async {
        let rig = Rig::new(Quic);
        post(&rig.link, "/", "").await.unwrap();
        rig.relay.one_way.set(Duration::from_millis(700));
        rig.relay.drop_tcp_replies.set(true);
        assert_eq!(post(&rig.link, "/", "x").await, Ok((Via::QuicWarm, "x".into())));
    });
}

#[test]
fn an_answer_that_comes_late_on_an_abandoned_path_is_still_taken() {
    run(async {
        let rig = Rig::new(Quic);
        post(&rig.link, "/", "").await.unwrap();
        rig.relay.pass_only(|datagram| datagram.to_server);
        let recover = async {
            until(|| rig.relay.tcp_connections.get() > 0).await;
            pause(500).await;
            assert_eq!(post(&rig.link, "/", "").await.unwrap().0, Via::Tls);
            rig.relay.pass_only(|_| true);
        };
        let (answer, ()) = tokio::join!(post(&rig.link, "/", "x"), recover);
        assert_eq!((answer, rig.worker.runs()), (Ok((Via::QuicWarm, "x".into())), 3));
    });
}

#[test]
fn a_long_quiet_call_outlives_the_silence_limit() {
    run(async {
        let rigs = SECURED.map(Rig::new);
        let release = async {
            pause(11_500).await;
            rigs.iter().for_each(|rig| rig.worker.function.gate.add_permits(1));
        };
        let (answers, ()) =
            tokio::join!(join_all(rigs.iter().map(|rig| post(&rig.link, "/wait", "x"))), release);
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
    });
}

#[test]
fn a_peer_that_vanishes_ends_the_call_on_both_sides() {
    run(async {
        let rig = Rig::new(Quic);
        let vanish = async {
            until(|| rig.worker.runs() == 1).await;
            rig.relay.pass_only(|_| false);
            rig.relay.drop_tcp_replies.set(true);
        };
        let (outcome, ()) = tokio::join!(post(&rig.link, "/wait", "x"), vanish);
        assert_eq!(outcome, Err(CallError::Interrupted("it has stopped answering".into())));
        until(|| rig.worker.function.open_calls() == 0).await;
    });
}

#[test]
fn datagrams_start_small_grow_and_recover_from_a_black_hole() {
    run(async {
        let rig = Rig::new(Quic);
        let limit = Rc::new(Cell::new(1472));
        let current = Rc::clone(&limit);
        rig.relay.pass_only(move |datagram| datagram.bytes.len() <= current.get());
        post(&rig.link, "/", "x").await.unwrap();
        let largest = || rig.relay.seen.take().iter().map(|datagram| datagram.bytes.len()).max().unwrap();
        assert_eq!(largest(), 1200);
        for path_takes in [1472, 1232] {
            let shrink = async {
                pause(5).await;
                limit.set(path_takes);
            };
            let (answer, ()) = tokio::join!(post(&rig.link, "/", noise(4 << 20)), shrink);
            assert!(answer == Ok((Via::QuicWarm, noise(4 << 20))));
            while largest() != path_takes {
                assert!(post(&rig.link, "/", noise(1 << 20)).await == Ok((Via::QuicWarm, noise(1 << 20))));
            }
        }
    });
}

#[test]
fn under_loss_every_call_runs_once() {
    for keepalive in [HOUR, Duration::ZERO] {
        run(async {
            let rig = Rig::with(LinkSettings { keepalive, ..settings(Quic) });
            let mut random = fastrand::Rng::with_seed(5);
            rig.relay.pass_only(move |_| random.u8(0..100) >= 3);
            for round in 0..20 {
                let sizes = (0..10).map(|index| index * 3000 + round);
                for (size, answer) in
                    sizes.clone().zip(join_all(sizes.map(|size| post(&rig.link, "/", noise(size)))).await)
                {
                    assert!(answer.unwrap().1 == noise(size));
                }
            }
            assert_eq!(rig.worker.runs(), 200);
        });
    }
}

#[test]
fn damaged_datagrams_hurt_neither_end() {
    run(async {
        let rig = Rig::new(Quic);
        post(&rig.link, "/", "x").await.unwrap();
        let (socket, mut random) = (UdpSocket::bind(ANY_PORT).await.unwrap(), fastrand::Rng::with_seed(9));
        let samples = rig.relay.seen.borrow().clone();
        for round in 0..3000 {
            let sample = &samples[random.usize(..samples.len())];
            let mut bytes = sample.bytes.clone();
            let at = random.usize(..bytes.len().min(48));
            bytes[at] ^= random.u8(1..);
            bytes.truncate(if random.bool() { random.usize(..=bytes.len()) } else { usize::MAX });
            let client = (ANY_PORT.ip(), sample.client_port).into();
            socket.send_to(&bytes, if sample.to_server { rig.worker.address } else { client }).await.unwrap();
            if round % 50 == 0 {
                assert_eq!(post(&rig.link, "/", "x").await.unwrap().1, "x");
            }
        }
        assert_eq!(rig.worker.runs(), 61);
    });
}

//! Copied flights, lost replies and restarts.

use std::net::SocketAddr;
use std::time::Duration;

use qfaas_api::credentials::TicketGrant;
use qfaas_api::link::LinkSettings;
use qfaas_api::link::Transport::Quic;
use qfaas_transport::{Body, CallError, Listener, Via, random_key};
use tokio::net::UdpSocket;

use crate::relay::packet_types;
use crate::rig::*;

fn first_flight(rig: &Rig) -> Vec<Vec<u8>> {
    let sent = rig.relay.sent_by_client().into_iter().map(|datagram| datagram.bytes);
    sent.take_while(|bytes| !packet_types(bytes).contains(&2)).collect()
}

/// Returns once the worker has taken the copy for a new connection, and had time to act on it.
async fn replay(flight: &[Vec<u8>], worker: SocketAddr) {
    let socket = UdpSocket::bind(ANY_PORT).await.unwrap();
    let mut reply = [0; 2000];
    loop {
        for datagram in flight {
            socket.send_to(datagram, worker).await.unwrap();
        }
        // While the original connection is open, the copy goes to it and gets no answer.
        if tokio::time::timeout(Duration::from_millis(100), socket.recv(&mut reply)).await.is_ok() {
            return pause(50).await;
        }
    }
}

fn fresh() -> Rig {
    Rig::with(LinkSettings { keepalive: Duration::ZERO, ..settings(Quic) })
}

#[test]
fn a_recorded_flight_runs_nothing_in_the_same_process_a_sibling_or_a_successor() {
    run(async {
        let mut rig = fresh();
        assert_eq!(post(&rig.link, "/", "pay").await.unwrap().0, Via::QuicZeroRtt);
        let flight = first_flight(&rig);
        replay(&flight, rig.worker.address).await;
        assert_eq!(rig.worker.runs(), 1);

        let listener = || Listener::bind(ANY_PORT, Quic).unwrap();
        let sibling =
            Worker::start(credentials(&rig.authority, &function("echo"), HOUR), rig.settings, listener());
        replay(&flight, sibling.address).await;
        assert_eq!(sibling.runs(), 0);

        // The control: with the key and without the guard's memory, this very replay does run.
        let clone = Worker::start(rig.worker.credentials.clone(), rig.settings, listener());
        replay(&flight, clone.address).await;
        until(|| clone.runs() == 1).await;

        rig.restart_worker().await;
        replay(&flight, rig.worker.address).await;
        assert_eq!(rig.worker.runs(), 0);
    });
}

#[test]
fn a_withheld_flight_runs_nothing_after_the_call_was_sent_again() {
    run(async {
        let rig = fresh();
        let withheld = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
        let (keep, mut first_port) = (withheld.clone(), None);
        rig.relay.pass_only(move |datagram| {
            let withhold = *first_port.get_or_insert(datagram.client_port) == datagram.client_port;
            keep.borrow_mut().extend(withhold.then(|| datagram.bytes.clone()));
            !withhold
        });
        assert_eq!(post(&rig.link, "/", "pay").await.unwrap().1, "pay");
        replay(&withheld.take(), rig.worker.address).await;
        assert_eq!(rig.worker.runs(), 1);
    });
}

#[test]
fn a_rejected_call_cannot_be_replayed_into_running() {
    run(async {
        let rig = fresh();
        rig.worker.function.full.set(true);
        assert_eq!(post(&rig.link, "/", "pay").await, Err(CallError::Rejected));
        rig.worker.function.full.set(false);
        replay(&first_flight(&rig), rig.worker.address).await;
        assert_eq!(rig.worker.runs(), 0);
    });
}

#[test]
fn a_lost_reply_and_a_restart_run_no_unsafe_call_again() {
    run(async {
        for (transport, warm) in [(Quic, false), (Quic, true), (SECURED[1], true)] {
            for method in ["POST", "GET"] {
                let rig = Rig::new(transport);
                if warm {
                    post(&rig.link, "/", "").await.unwrap();
                }
                rig.relay.pass_only(|datagram| datagram.to_server);
                rig.relay.drop_tcp_replies.set(true);
                let mut call = request(method, "/", Body::empty());
                let (outcome, successor) = tokio::join!(rig.link.send(&mut call), async {
                    until(|| rig.worker.runs() > usize::from(warm)).await;
                    rig.crash_and_restart().await
                });
                if method == "GET" {
                    assert_eq!((outcome.unwrap().response.status().as_u16(), successor.runs()), (200, 1));
                } else {
                    let error = outcome.unwrap_err();
                    assert!(error.may_have_run() && error.to_string().contains("restarted"), "{error}");
                    assert_eq!(successor.runs(), 0);
                }
            }
        }
    });
}

#[test]
fn a_lost_reply_without_a_restart_is_not_run_again_either() {
    run(async {
        let rig = Rig::new(Quic);
        let mut call = request("POST", "/wait", Body::empty());
        let (outcome, ()) = tokio::join!(rig.link.send(&mut call), async {
            // Only now is it certain that the call has arrived, and by one of these ports.
            until(|| rig.worker.runs() > 0).await;
            let ports: Vec<_> =
                rig.relay.sent_by_client().iter().map(|datagram| datagram.client_port).collect();
            rig.relay.pass_only(move |datagram| datagram.to_server || !ports.contains(&datagram.client_port));
            rig.worker.function.gate.add_permits(2);
        });
        assert_eq!(rig.worker.runs(), 1);
        assert!(outcome.unwrap_err().may_have_run());
    });
}

#[test]
fn refused_early_data_that_quiche_resends_by_itself_runs_once() {
    run(async {
        let rig = fresh();
        let wrong = TicketGrant { key: random_key(), ..grant(&rig.worker.credentials) };
        pause(2000).await;
        // On a path this long, quiche's timers fire before the refusal comes back.
        rig.relay.one_way.set(Duration::from_millis(60));
        for calls in 1..=3 {
            rig.peer.mint(&rig.keyring, rig.settings, &wrong).unwrap();
            assert_eq!(post(&rig.link, "/", "pay").await.unwrap().1, "pay");
            pause(300).await;
            assert_eq!(rig.worker.runs(), calls);
        }
    });
}

#[test]
fn a_full_worker_rejects_and_the_whole_body_can_go_elsewhere() {
    run(async {
        for transport in SECURED {
            let (full, other) = (Rig::new(transport), Rig::new(transport));
            full.worker.function.full.set(true);
            let chunks = (0..64).map(|index| Ok(http_body::Frame::data(vec![index; 128 << 10].into())));
            let mut call = request("POST", "/length", streamed(chunks));
            assert_eq!(full.link.send(&mut call).await.unwrap_err(), CallError::Rejected);
            assert!(call.can_be_sent_again());
            let body = other.link.send(&mut call).await.unwrap().response.into_body();
            assert_eq!(
                http_body_util::BodyExt::collect(body).await.unwrap().to_bytes(),
                (8 << 20).to_string()
            );
        }
    });
}

#[test]
fn an_answer_cannot_pose_as_a_rejection() {
    run(async {
        for transport in ALL {
            assert!(post(&Rig::new(transport).link, "/pose", "").await.is_ok());
        }
    });
}

#[test]
fn a_draining_worker_finishes_its_calls_and_takes_no_more() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let server = rig.worker.server.take().unwrap();
            let drain = async {
                until(|| rig.worker.runs() == 1).await;
                server.drain().await;
                assert_eq!(rig.worker.function.open_calls(), 0);
            };
            let latecomer = async {
                until(|| rig.worker.runs() == 1).await;
                pause(100).await;
                let error = post(&rig.link, "/", "").await.unwrap_err();
                assert_eq!(error, CallError::Rejected, "{transport}");
                rig.worker.function.gate.add_permits(1);
            };
            let (answer, ..) = tokio::join!(post(&rig.link, "/wait", "slow"), drain, latecomer);
            assert_eq!((answer.unwrap().1, rig.worker.runs()), ("slow".into(), 1));
        }
    });
}

//! Messages pass unchanged and stream, on every transport.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use qfaas_api::link::LinkSettings;
use qfaas_transport::{Body, BoxError, Call, CallError, MAX_HEADER_BYTES};

use crate::rig::*;

pub fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

#[test]
fn the_target_and_repeated_headers_arrive_as_sent() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let (target, long) = ("//a%2Fb/../c?q=1%2B1&q=&flag", "v".repeat(50_000));
            let request = Request::get(target).header("host", "shop.test:81").header("x-long", &long);
            let request = request.header("x-tag", "p").header("x-tag", "q").body(Body::empty()).unwrap();
            let reply = rig.link.send(&mut Call::new(request)).await.unwrap();
            let headers = reply.response.headers();
            assert_eq!(
                (&headers["x-target"], &headers["host"]),
                (&target.parse().unwrap(), &"shop.test:81".parse().unwrap())
            );
            assert_eq!(headers.get_all("x-tag").iter().collect::<Vec<_>>(), ["p", "q"]);
            assert_eq!(headers["x-long"], long);
            assert!(!headers.contains_key("x-qfaas-once"));
        }
    });
}

#[test]
fn oversized_headers_fail_their_own_call_only() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let request =
                Request::get("/").header("x-long", "v".repeat(MAX_HEADER_BYTES)).body(Body::empty());
            let error = rig.link.send(&mut Call::new(request.unwrap())).await.unwrap_err();
            assert_eq!(error, CallError::HeadersTooLarge);
            assert_eq!(post(&rig.link, "/", "x").await.unwrap().1, "x");
        }
    });
}

#[test]
fn bodies_of_any_size_come_back_whole_with_many_at_once() {
    run(async {
        for transport in ALL {
            for keepalive in [HOUR, Duration::ZERO] {
                let rig = Rig::with(LinkSettings { keepalive, ..settings(transport) });
                let link = &rig.direct_link(rig.keyring.clone(), function("echo"));
                let sizes = [0, 1, 1199, 16_384, 262_145, 2 << 20, 9 << 20].into_iter().chain(100..200);
                join_all(sizes.map(|size| async move {
                    assert!(
                        post(link, "/", noise(size)).await.unwrap().1 == noise(size),
                        "{transport} {size}"
                    );
                }))
                .await;
            }
        }
    });
}

#[test]
fn trailers_pass_both_ways() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), "42".parse().unwrap())]);
            let body = streamed([Ok(Frame::data(noise(400_000))), Ok(Frame::trailers(trailers.clone()))]);
            let request = Request::post("/").header("te", "trailers").header("trailer", "x-sum").body(body);
            let reply = rig.link.send(&mut Call::new(request.unwrap())).await.unwrap();
            let whole = reply.response.into_body().collect().await.unwrap();
            assert_eq!(whole.trailers(), Some(&trailers), "{transport}");
            assert!(whole.to_bytes() == noise(400_000));
        }
    });
}

#[test]
fn each_piece_arrives_before_the_next_is_sent() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let (say, mut said) = tokio::sync::mpsc::unbounded_channel();
            let pieces = stream::poll_fn(move |cx| said.poll_recv(cx))
                .map(|text: &str| Ok::<_, BoxError>(Frame::data(text.into())));
            let reply = rig.link.send(&mut request("POST", "/", Body::boxed(StreamBody::new(pieces)))).await;
            let mut echo = reply.unwrap().response.into_body();
            for piece in ["one", "two", "three"] {
                say.send(piece).unwrap();
                assert_eq!(echo.frame().await.unwrap().unwrap().into_data().unwrap(), piece);
            }
            drop(say);
            assert_eq!(echo.collect().await.unwrap().to_bytes(), "");
        }
    });
}

#[test]
fn a_slow_reader_holds_back_its_own_sender_and_nobody_else() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let link = rig.direct_link(rig.keyring.clone(), function("echo"));
            let mut body =
                link.send(&mut request("GET", "/endless", Body::empty())).await.unwrap().response.into_body();
            for _ in 0..50 {
                assert_eq!(post(&link, "/", "x").await.unwrap().1, "x");
                pause(5).await;
            }
            let held = rig.worker.function.produced_bytes.get();
            assert!(held < 16 << 20, "{transport} buffered {held} bytes");
            while rig.worker.function.produced_bytes.get() < 32 << 20 {
                body.frame().await.unwrap().unwrap();
            }
            drop(body);
            until(|| rig.worker.function.open_calls() == 0).await;
        }
    });
}

#[test]
fn a_caller_who_leaves_cancels_the_work() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            // More than a connection has streams for, so a leak of them would hang.
            let rounds = if transport == ALL[0] { 90 } else { 3 };
            for _ in 0..rounds {
                tokio::select! {
                    _ = join_all((0..100).map(|_| post(&rig.link, "/wait", ""))) => panic!("the gate is shut"),
                    () = until(|| rig.worker.function.open_calls() == 100) => {}
                }
                until(|| rig.worker.function.open_calls() == 0).await;
            }
            assert_eq!(post(&rig.link, "/", "x").await.unwrap().1, "x");
        }
    });
}

#[test]
fn a_caller_who_drops_the_answer_cancels_the_work_though_its_upload_is_open() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let start = stream::iter([Ok::<_, BoxError>(Frame::data("start".into()))]);
            let upload = StreamBody::new(futures_util::StreamExt::chain(start, stream::pending()));
            let reply = rig.link.send(&mut request("POST", "/", Body::boxed(upload))).await.unwrap();
            assert_eq!(rig.worker.function.open_calls(), 1);
            drop(reply);
            until(|| rig.worker.function.open_calls() == 0).await;
        }
    });
}

#[test]
fn a_cut_body_is_an_error_in_both_directions() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let mut body =
                rig.link.send(&mut request("GET", "/cut", Body::empty())).await.unwrap().response.into_body();
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "start");
            rig.worker.function.gate.add_permits(1);
            assert!(body.collect().await.is_err(), "{transport}");

            let function = rig.worker.function.clone();
            let failure = stream::once(async move {
                until(|| function.runs.get() == 2).await;
                Err(BoxError::from("the client left"))
            });
            let upload = StreamBody::new(stream::iter([Ok(Frame::data("start".into()))]).chain(failure));
            let error =
                rig.link.send(&mut request("POST", "/length", Body::boxed(upload))).await.unwrap_err();
            assert_eq!(error, CallError::RequestBody("the client left".into()));
            until(|| rig.worker.function.broken_bodies.get() == 1).await;
        }
    });
}

#[test]
fn an_upload_that_its_caller_abandons_is_no_clean_end() {
    run(async {
        for transport in ALL {
            let rig = Rig::new(transport);
            let upload =
                stream::iter([Ok::<_, BoxError>(Frame::data("start".into()))]).chain(stream::pending());
            let mut call = request("POST", "/length", Body::boxed(StreamBody::new(upload)));
            tokio::select! {
                _ = rig.link.send(&mut call) => panic!("the body has no end"),
                () = until(|| rig.worker.runs() == 1) => {}
            }
            until(|| rig.worker.function.broken_bodies.get() == 1).await;
        }
    });
}

#[test]
fn an_answer_may_come_before_the_body_is_read() {
    run(async {
        for transport in SECURED {
            assert_eq!(post(&Rig::new(transport).link, "/hasty", noise(8 << 20)).await.unwrap().1, "no need");
        }
    });
}

#[test]
fn calls_beyond_the_stream_limit_wait_their_turn() {
    run(async {
        let rig = Rig::new(ALL[0]);
        let link = std::rc::Rc::new(rig.direct_link(rig.keyring.clone(), function("echo")));
        let call = |_| {
            let link = link.clone();
            tokio::task::spawn_local(async move { post(&link, "/wait", "").await })
        };
        let mut calls = Vec::new();
        while calls.len() < 8500 {
            calls.extend((0..100).map(call));
            until(|| rig.worker.runs() >= calls.len().min(8192)).await;
        }
        assert_eq!(rig.worker.runs(), 8192);
        for _ in 0..85 {
            rig.worker.function.gate.add_permits(100);
            pause(2).await;
        }
        assert!(join_all(calls).await.into_iter().all(|outcome| outcome.unwrap().is_ok()));
    });
}

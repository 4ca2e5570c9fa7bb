//! Several gateways on one server, and a server that misbehaves.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::rig::*;
use crate::{Error, Fallback, Limits, NatsServer, NatsSettings, Outcome, Queue, State};

const JETSTREAM: &str = "jetstream { store_dir: data }";

async fn ask(rig: &Rig, subject: &str, request: Value) -> Value {
    let client = async_nats::connect(rig.url()).await.unwrap();
    let answer = client.request(subject.to_owned(), request.to_string().into()).await.unwrap();
    serde_json::from_slice(&answer.payload).unwrap()
}

async fn refusal(settings: NatsSettings) -> String {
    Queue::nats(settings, Limits::default(), None).await.err().unwrap().to_string()
}

#[tokio::test]
async fn gateways_share_calls_and_cancel_one_anothers() {
    let Some(rig) = Rig::nats("") else { return };
    let (a, b, lane) = (rig.open().await, rig.open().await, lane("f"));
    let pushes = join_all((0..100).map(|_| push(&a, "f")));
    let (pushed, at_a, at_b) = tokio::join!(pushes, take(&a, &lane, 30, LONG), take(&b, &lane, 70, LONG));
    let claimed: HashSet<_> = at_a.iter().chain(&at_b).map(|lease| lease.call().id).collect();
    assert_eq!(claimed, pushed.into_iter().collect());
    assert_eq!(counts(&a, "f").await, (0, 100, 0));
    a.cancel(at_b[0].call().id).await.unwrap();
    assert_eq!(within("the other gateway is told", at_b[0].keep()).await, Error::Cancelled);
}

#[tokio::test]
async fn calls_and_leases_outlive_the_server() {
    let Some(mut rig) = Rig::nats("") else { return };
    let queue = rig.open().await;
    push(&queue, "f").await;
    let (lease, queued) = (take_one(&queue, &lane("f")).await, push(&queue, "f").await);
    rig.kill_server();
    assert!(matches!(queue.push(call("g", "")).await, Err(Error::Unavailable(_))));
    rig.start_server(JETSTREAM);
    assert_eq!(take_one(&queue, &lane("f")).await.call().id, queued);
    lease.finish(Outcome::Succeeded, None, None).await.unwrap();

    rig.start_server("jetstream { store_dir: empty }");
    eventually("the streams are made again", async || queue.push(call("f", "again")).await.is_ok()).await;
    assert_eq!(take_one(&queue, &lane("f")).await.load().await.unwrap().body, "again");
}

#[tokio::test]
async fn a_server_that_is_down_is_waited_for_and_only_one_without_jetstream_is_replaced() {
    let Some(mut rig) = Rig::nats("") else { return };
    for (config, is_shared) in [(JETSTREAM, true), ("", false)] {
        rig.kill_server();
        let file = rig.file();
        let fallback: Fallback = Box::new(|| Ok(file));
        let queue = Queue::nats(rig.settings(), Limits::default(), Some(fallback)).await.unwrap();
        assert!(
            matches!(queue.push(call("f", "")).await, Err(Error::Unavailable(why)) if why.contains(&rig.url()))
        );
        rig.start_server(config);
        eventually("a call is taken", async || queue.push(call("f", "")).await.is_ok()).await;
        assert_eq!((queue.is_shared(), rig.file().exists()), (is_shared, !is_shared));
    }
    assert!(refusal(rig.settings()).await.contains("it has no JetStream"));
}

#[tokio::test]
async fn a_small_max_payload_only_makes_more_chunks() {
    let Some(rig) = Rig::nats("max_payload: 65536") else { return };
    let (queue, new) = (rig.open().await, call("f", pattern(1 << 20)));
    queue.push(new.clone()).await.unwrap();
    assert!(queue.request_body(new.id).await.unwrap() == new.request.body);
}

#[tokio::test]
async fn a_full_server_refuses_calls_and_still_drains() {
    let Some(mut rig) = Rig::nats("") else { return };
    rig.start_server("jetstream { store_dir: small, max_file_store: 6MB }");
    let (queue, body, mut accepted) = (rig.open().await, pattern(100_000), 0);
    let refusal = loop {
        match queue.push(call("f", body.clone())).await {
            Ok(_) if accepted < 100 => accepted += 1,
            other => break other.unwrap_err(),
        }
    };
    assert!(accepted > 20 && matches!(refusal, Error::Full(_)), "{accepted}: {refusal}");
    for lease in take(&queue, &lane("f"), accepted, LONG).await {
        assert!(lease.load().await.unwrap().body == body);
        lease.finish(Outcome::Succeeded, None, None).await.unwrap();
    }
    eventually("there is room", async || queue.push(call("f", body.clone())).await.is_ok()).await;
}

#[tokio::test]
async fn what_a_crash_leaves_is_swept_up_and_a_lost_ticket_is_replaced() {
    let Some(rig) = Rig::nats("") else { return };
    // It also makes the rounds short.
    let queue = rig.open_with(Limits { keep_dead: Duration::from_secs(1), ..Limits::default() }).await;
    let (orphan, ticketless) = (push(&queue, "orphan").await, push(&queue, "f").await);
    ask(&rig, "$JS.API.STREAM.PURGE.qfaas_calls", json!({"filter": format!("qfaas.calls.{orphan}")})).await;
    ask(&rig, "$JS.API.STREAM.PURGE.qfaas_tickets", json!({"filter": "qfaas.tickets.call.f.*"})).await;
    let lease = take_one(&queue, &lane("f")).await;
    assert_eq!((lease.call().id, lease.call().state), (ticketless, State::Running));
    lease.finish(Outcome::Succeeded, None, None).await.unwrap();
    eventually("nothing is left", async || {
        let chunks =
            ask(&rig, "$JS.API.STREAM.INFO.qfaas_chunks", json!({"subjects_filter": "qfaas.chunks.*.*"}))
                .await;
        queue.backlog().await.unwrap().is_empty() && chunks["state"]["subjects"].is_null()
    })
    .await;
}

#[tokio::test]
async fn streams_of_a_newer_format_or_of_others_are_refused() {
    let Some(rig) = Rig::nats("") else { return };
    for (prefix, description, cause) in
        [("newer", "qfaas queue, format 2", "has format 2"), ("other", "", "is not qfaas's")]
    {
        let name = format!("{prefix}_calls");
        ask(
            &rig,
            &format!("$JS.API.STREAM.CREATE.{name}"),
            json!({"name": name, "description": description}),
        )
        .await;
        assert!(refusal(NatsSettings { prefix: prefix.into(), ..rig.settings() }).await.contains(cause));
    }
    assert!(refusal(NatsSettings { replicas: 3, ..rig.settings() }).await.contains("--nats-replicas"));
}

#[test]
fn a_url_is_shown_without_its_login() {
    let shown = |text: &str| text.parse::<NatsServer>().map(|server| format!("{server} {server:?}"));
    for (text, place) in [
        ("host", "nats://host:4222"),
        ("tls://me:s3cret@[::1]:1", "tls://[::1]:1"),
        ("s3cret@h:2", "nats://h:2"),
    ] {
        let shown = shown(text).unwrap();
        assert!(shown.starts_with(place) && !shown.contains("s3cret"), "{shown}");
    }
    for text in ["", "http://host", "ws://host", "nats://", "host:port", "nats://host/path"] {
        assert!(shown(text).is_err(), "{text}");
    }
}

//! What becomes of a call.

use std::time::Duration;

use super::rig::*;
use crate::{CallId, CallbackState, Error, Filter, Lane, NewCall, Outcome, State};

super::on_both!(
    a_call_is_stored_run_and_remembered,
    messages_of_any_size_are_intact,
    a_lane_keeps_its_order_and_holds_up_no_other,
    names_stay_text,
    a_callback_is_a_stage_of_its_own,
    cancelling_works_in_every_unfinished_state,
    dead_letters_are_listed_replayed_and_deleted,
);

async fn a_call_is_stored_run_and_remembered(rig: Rig) {
    let (queue, new) = (rig.open().await, call("f", "hello"));
    let mut changes = queue.changes();
    let accepted = queue.push(new.clone()).await.unwrap();
    assert_eq!((accepted.state, accepted.attempts, accepted.body_bytes), (State::Queued, 0, 5));
    within("the change is told", changes.changed()).await.unwrap();
    assert!(matches!(queue.push(new.clone()).await, Err(Error::Invalid(_))));
    assert_eq!(queue.backlog().await.unwrap()[0].oldest, Some(accepted.accepted_at));
    drop(queue);

    let queue = rig.open().await;
    assert_eq!(queue.get(new.id).await.unwrap(), accepted);
    assert_eq!(within("the lane is reported", queue.due()).await, [lane("f")]);
    let lease = take_one(&queue, &lane("f")).await;
    assert_eq!((lease.attempt(), lease.call().state, lease.size()), (1, State::Running, 13));
    assert_eq!(lease.load().await.unwrap(), new.request);
    assert_eq!(counts(&queue, "f").await, (0, 1, 0));
    assert_eq!(queue.delete(new.id).await, Err(Error::WrongState(State::Running)));

    lease.finish(Outcome::Succeeded, None, Some("200".into())).await.unwrap();
    let ended = queue.get(new.id).await.unwrap();
    assert_eq!((ended.state, &*ended.note, ended.finished_at.is_some()), (State::Succeeded, "200", true));
    assert_eq!(queue.request_body(new.id).await, Err(Error::WrongState(State::Succeeded)));
    assert_eq!(queue.cancel(new.id).await, Err(Error::WrongState(State::Succeeded)));
    assert_eq!(list_all(&queue, &Filter::default(), 10).await, [ended]);
    eventually("the backlog is empty", async || queue.backlog().await.unwrap().is_empty()).await;
    queue.delete(new.id).await.unwrap();
    assert!(is_forgotten(&queue, new.id).await && is_forgotten(&queue, CallId([7; 16])).await);
}

async fn messages_of_any_size_are_intact(rig: Rig) {
    let queue = rig.open().await;
    let chunk = crate::message::CHUNK;
    for (head, body) in [(0, 0), (8, chunk - 8), (8, chunk - 7), (chunk + 1, 0), (70_000, (16 << 20) + 1)] {
        let mut new = call("f", pattern(body));
        new.request.head = pattern(head);
        queue.push(new.clone()).await.unwrap();
        assert!(queue.request_head(new.id).await.unwrap() == new.request.head);
        let lease = take_one(&queue, &lane("f")).await;
        assert!(lease.load().await.unwrap() == new.request, "{head} + {body} bytes");
    }
}

async fn a_lane_keeps_its_order_and_holds_up_no_other(rig: Rig) {
    let queue = rig.open().await;
    let mut deep = vec![push(&queue, "deep").await];
    assert_eq!(within("the lane is reported", queue.due()).await, [lane("deep")]);
    for _ in 1..30 {
        deep.push(push(&queue, "deep").await);
    }
    let other = push(&queue, "other").await;
    let named = queue.push(NewCall { queue: "slow".into(), ..call("deep", "") }).await.unwrap().id;
    assert_eq!(take_one(&queue, &lane("other")).await.call().id, other);
    let slow = Lane::Calls { function: "deep".into(), queue: "slow".into() };
    assert_eq!(take_one(&queue, &slow).await.call().id, named);

    let claimed: Vec<_> =
        take(&queue, &lane("deep"), 30, LONG).await.iter().map(|lease| lease.call().id).collect();
    assert_eq!(claimed, deep);
}

async fn names_stay_text(rig: Rig) {
    let queue = rig.open().await;
    let names = ["a.b", "*", ">", "a b'; --", "ü%2E/..", &"é".repeat(150)];
    for name in names {
        queue.push(NewCall { queue: name.into(), ..call(name, "") }).await.unwrap();
    }
    for name in names {
        let filter = Filter { function: Some(name.into()), state: Some(State::Dead) };
        let lease = take_one(&queue, &Lane::Calls { function: name.into(), queue: name.into() }).await;
        lease.finish(Outcome::Dead, callback(name, ""), None).await.unwrap();
        assert_eq!(take_one(&queue, &Lane::Callbacks { receiver: name.into() }).await.call().function, name);
        assert_eq!((list_all(&queue, &filter, 10).await.len(), counts(&queue, name).await.2), (1, 1));
    }
    for name in ["", "a\nb", &"x".repeat(301)] {
        assert!(matches!(queue.push(call(name, "")).await, Err(Error::Invalid(_))));
    }
}

async fn a_callback_is_a_stage_of_its_own(rig: Rig) {
    let (queue, receiver) = (rig.open().await, Lane::Callbacks { receiver: "host:80".into() });
    let (id, answer) = (push(&queue, "f").await, callback("host:80", pattern(2 << 20)));
    let lease = take_one(&queue, &lane("f")).await;
    lease.finish(Outcome::Succeeded, answer.clone(), None).await.unwrap();
    assert_eq!(lease.finish(Outcome::Succeeded, answer.clone(), None).await, Err(Error::Lost));
    drop((lease, queue));

    let queue = rig.open().await;
    assert_eq!(queue.get(id).await.unwrap().callback, Some(CallbackState::Pending));
    take_one(&queue, &receiver).await.retry(Duration::from_millis(50), true, None).await.unwrap();
    let lease = take_one(&queue, &receiver).await;
    assert_eq!((lease.attempt(), lease.call().attempts, lease.call().state), (2, 1, State::Succeeded));
    assert!(lease.load().await.unwrap() == answer.unwrap().answer);
    lease.end_callback(true, None).await.unwrap();
    assert_eq!(queue.get(id).await.unwrap().callback, Some(CallbackState::Delivered));
    for lane in [lane("f"), receiver] {
        assert!(queue.claim(&lane, 1, LONG).await.unwrap().is_empty());
    }
}

async fn cancelling_works_in_every_unfinished_state(rig: Rig) {
    let queue = rig.open().await;
    let retrying = push(&queue, "f").await;
    take_one(&queue, &lane("f")).await.retry(LONG, true, None).await.unwrap();
    let running = push(&queue, "f").await;
    let lease = take_one(&queue, &lane("f")).await;
    let queued = [push(&queue, "f").await, push(&queue, "f").await];
    assert_eq!(counts(&queue, "f").await, (3, 1, 0));
    for id in [retrying, running, queued[1], queued[0], running] {
        assert_eq!(queue.cancel(id).await.unwrap().state, State::Cancelled);
    }
    assert_eq!(within("the holder is told", lease.keep()).await, Error::Cancelled);
    assert_eq!(lease.load().await, Err(Error::Cancelled));
    assert_eq!(lease.finish(Outcome::Succeeded, callback("host", ""), None).await, Err(Error::Cancelled));
    let next = push(&queue, "f").await;
    assert_eq!(take_one(&queue, &lane("f")).await.call().id, next);
    eventually("only that is left", async || counts(&queue, "f").await == (0, 1, 0)).await;
}

async fn dead_letters_are_listed_replayed_and_deleted(rig: Rig) {
    let queue = rig.open().await;
    let mut dead = Vec::new();
    for function in ["f", "g", "f", "f", "f", "f"] {
        let id = push(&queue, function).await;
        let lease = take_one(&queue, &lane(function)).await;
        lease.finish(Outcome::Dead, callback("host", "failed"), None).await.unwrap();
        dead.extend((function == "f").then_some(id));
    }
    let waiting = push(&queue, "g").await;
    let listed = async |function: Option<&str>, state| {
        let calls = list_all(&queue, &Filter { function: function.map(Into::into), state }, 2).await;
        calls.iter().map(|call| call.id).collect::<Vec<_>>()
    };
    assert_eq!(listed(Some("f"), Some(State::Dead)).await, dead);
    assert_eq!(listed(None, Some(State::Dead)).await.len(), 6);
    assert_eq!(listed(None, Some(State::Queued)).await, [waiting]);
    assert_eq!(listed(Some("g"), None).await.len(), 2);
    assert_eq!(queue.request_body(dead[0]).await.unwrap(), "body");
    assert_eq!(queue.replay(waiting).await, Err(Error::WrongState(State::Queued)));

    let replayed = queue.replay(dead[0]).await.unwrap();
    assert_eq!((replayed.state, replayed.attempts, replayed.callback), (State::Queued, 0, None));
    let lease = take_one(&queue, &lane("f")).await;
    assert_eq!((lease.attempt(), lease.load().await.unwrap().body), (1, "body".into()));
    queue.delete(dead[1]).await.unwrap();
    assert_eq!(queue.delete(dead[1]).await, Err(Error::NotFound));
    assert_eq!(listed(Some("f"), Some(State::Dead)).await, dead[2..]);
    eventually("the counts agree", async || counts(&queue, "f").await == (0, 1, 3)).await;
    let callbacks = take(&queue, &Lane::Callbacks { receiver: "host".into() }, 4, LONG).await;
    assert!(callbacks.iter().all(|lease| !dead[..2].contains(&lease.call().id)));
}

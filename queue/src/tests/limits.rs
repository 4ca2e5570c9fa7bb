//! How much is held, and for how long.

use std::time::Duration;

use super::rig::*;
use crate::{Error, Lane, Limits, NewCall, Outcome, Queue};

super::on_both!(
    a_function_that_is_full_refuses_only_its_own_calls,
    bytes_are_limited_for_each_function_and_for_all,
    answers_have_room_of_their_own,
    ended_calls_are_kept_for_a_time,
    only_so_many_finished_calls_are_kept,
);

async fn assert_full(queue: &Queue, new: NewCall, flag: &str) {
    let refusal = queue.push(new.clone()).await.unwrap_err();
    assert!(matches!(&refusal, Error::Full(why) if why.ends_with(flag)), "{refusal}");
    assert!(is_forgotten(queue, new.id).await);
}

async fn a_function_that_is_full_refuses_only_its_own_calls(rig: Rig) {
    let queue = rig.open_with(Limits { max_calls: 2, ..Limits::default() }).await;
    push(&queue, "f").await;
    push(&queue, "f").await;
    assert_full(&queue, call("f", ""), "--queue-max-calls").await;
    push(&queue, "g").await;
    let lease = take_one(&queue, &lane("f")).await;
    lease.finish(Outcome::Dead, None, None).await.unwrap();
    assert_full(&queue, call("f", ""), "--queue-max-calls").await;
    queue.delete(lease.call().id).await.unwrap();
    eventually("there is room", async || queue.push(call("f", "")).await.is_ok()).await;
}

async fn bytes_are_limited_for_each_function_and_for_all(rig: Rig) {
    let limits = Limits { max_bytes: 1_500_000, max_total_bytes: 2_500_000, ..Limits::default() };
    let (queue, body) = (rig.open_with(limits).await, pattern(1_000_000));
    queue.push(call("f", body.clone())).await.unwrap();
    assert_full(&queue, call("f", body.clone()), "--queue-max-bytes").await;
    queue.push(call("g", body.clone())).await.unwrap();
    assert_full(&queue, call("h", body.clone()), "--queue-max-total-bytes").await;
    take_one(&queue, &lane("f")).await.finish(Outcome::Succeeded, None, None).await.unwrap();
    eventually("there is room", async || queue.push(call("h", body.clone())).await.is_ok()).await;
}

async fn answers_have_room_of_their_own(rig: Rig) {
    let queue = rig.open_with(Limits { max_bytes: 10_000, ..Limits::default() }).await;
    push(&queue, "f").await;
    push(&queue, "f").await;
    let leases = take(&queue, &lane("f"), 2, LONG).await;
    let finish = async |which: usize| {
        leases[which].finish(Outcome::Succeeded, callback("host", pattern(30_000)), None).await
    };
    finish(0).await.unwrap();
    assert!(matches!(finish(1).await, Err(Error::Full(_))));
    take_one(&queue, &Lane::Callbacks { receiver: "host".into() })
        .await
        .end_callback(false, None)
        .await
        .unwrap();
    eventually("there is room", async || finish(1).await.is_ok()).await;
}

async fn ended_calls_are_kept_for_a_time(rig: Rig) {
    let short = Duration::from_millis(200);
    let queue = rig.open_with(Limits { keep_finished: short, ..Limits::default() }).await;
    let mut ids = Vec::new();
    for (outcome, callback) in
        [(Outcome::Succeeded, callback("host", "")), (Outcome::Dead, None), (Outcome::Succeeded, None)]
    {
        ids.push(push(&queue, "f").await);
        take_one(&queue, &lane("f")).await.finish(outcome, callback, None).await.unwrap();
    }
    let [unreported, dead, finished] = ids.try_into().unwrap();
    eventually("the finished call is forgotten", async || is_forgotten(&queue, finished).await).await;
    queue.get(dead).await.unwrap();
    drop(queue);

    let queue = rig.open_with(Limits { keep_dead: short, ..Limits::default() }).await;
    eventually("the dead letter is forgotten", async || is_forgotten(&queue, dead).await).await;
    queue.get(unreported).await.unwrap();
}

async fn only_so_many_finished_calls_are_kept(rig: Rig) {
    let queue = rig.open_with(Limits { max_finished: 2, ..Limits::default() }).await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(queue.cancel(push(&queue, "f").await).await.unwrap().id);
    }
    eventually("the oldest is forgotten", async || is_forgotten(&queue, ids[0]).await).await;
    assert!(queue.get(ids[1]).await.is_ok() && queue.get(ids[2]).await.is_ok());
}

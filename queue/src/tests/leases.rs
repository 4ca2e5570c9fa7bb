//! Who may work on a call, and when.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::rig::*;
use crate::{Error, Outcome, State};

super::on_both!(
    an_expired_lease_passes_on_and_fences_its_holder,
    a_kept_lease_outlives_its_term,
    a_gateway_does_not_take_over_from_itself,
    a_retry_waits_and_lets_others_pass,
    a_waiting_consumer_is_woken,
    calls_pushed_at_once_are_each_claimed_once,
);

async fn an_expired_lease_passes_on_and_fences_its_holder(rig: Rig) {
    let queue = rig.open().await;
    let id = push(&queue, "f").await;
    let stale = take(&queue, &lane("f"), 1, Duration::from_millis(100)).await.remove(0);
    let fresh = take_one(&queue, &lane("f")).await;
    assert_eq!((stale.attempt(), fresh.attempt()), (1, 2));
    assert_eq!(within("the first holder is told", stale.keep()).await, Error::Lost);
    assert_eq!(stale.finish(Outcome::Dead, None, None).await, Err(Error::Lost));
    assert_eq!(stale.retry(Duration::ZERO, true, None).await, Err(Error::Lost));
    fresh.finish(Outcome::Succeeded, None, None).await.unwrap();
    assert_eq!(queue.get(id).await.unwrap().state, State::Succeeded);
}

async fn a_gateway_does_not_take_over_from_itself(rig: Rig) {
    let (queue, lane, term) = (rig.open().await, lane("f"), Duration::from_millis(500));
    push(&queue, "f").await;
    let running = take(&queue, &lane, 1, term).await.remove(0);
    // Never polled, so no renewal gets through, as in an outage.
    let _keeping = running.keep();
    let second = push(&queue, "f").await;
    drop(take(&queue, &lane, 1, 2 * term).await);
    assert_eq!(take_one(&queue, &lane).await.call().id, second);
    running.finish(Outcome::Succeeded, None, None).await.unwrap();
}

async fn a_kept_lease_outlives_its_term(rig: Rig) {
    let (queue, term) = (rig.open().await, Duration::from_secs(4));
    push(&queue, "f").await;
    let kept = take(&queue, &lane("f"), 1, term).await.remove(0);
    let second = push(&queue, "f").await;
    drop(take(&queue, &lane("f"), 1, term).await);
    let lane = lane("f");
    // Without renewals, the first would run out first.
    tokio::select! {
        error = kept.keep() => panic!("{error}"),
        next = take_one(&queue, &lane) => assert_eq!(next.call().id, second),
    }
    kept.finish(Outcome::Succeeded, None, None).await.unwrap();
}

async fn a_retry_waits_and_lets_others_pass(rig: Rig) {
    let queue = rig.open().await;
    let late = push(&queue, "f").await;
    take_one(&queue, &lane("f")).await.retry(Duration::MAX, true, Some("429".into())).await.unwrap();
    let waiting = queue.get(late).await.unwrap();
    assert_eq!((waiting.state, &*waiting.note), (State::Retrying, "429"));

    let soon = push(&queue, "f").await;
    take_one(&queue, &lane("f")).await.retry(Duration::ZERO, false, None).await.unwrap();
    assert_eq!(queue.get(soon).await.unwrap().state, State::Queued);
    let lease = take_one(&queue, &lane("f")).await;
    assert_eq!((lease.call().id, lease.attempt()), (soon, 1));
    lease.retry(Duration::from_millis(300), true, None).await.unwrap();
    let due = queue.get(soon).await.unwrap().next_attempt_at.unwrap();
    drop((lease, queue));

    let queue = rig.open().await;
    let lease = take_one(&queue, &lane("f")).await;
    assert!(jiff::Timestamp::now() >= due);
    assert_eq!((lease.call().id, lease.attempt()), (soon, 2));
    assert_eq!(counts(&queue, "f").await, (1, 1, 0));
}

async fn a_waiting_consumer_is_woken(rig: Rig) {
    let queue = rig.open().await;
    for _ in 0..20 {
        let lane = lane("f");
        let (lease, id) = tokio::join!(take_one(&queue, &lane), push(&queue, "f"));
        assert_eq!(lease.call().id, id);
    }
}

async fn calls_pushed_at_once_are_each_claimed_once(rig: Rig) {
    let (queue, lane) = (rig.open().await, lane("f"));
    let (pushed, leases) =
        tokio::join!(join_all((0..600).map(|_| push(&queue, "f"))), take(&queue, &lane, 600, LONG));
    assert_eq!(
        leases.iter().map(|lease| lease.call().id).collect::<HashSet<_>>(),
        pushed.into_iter().collect()
    );
    for finished in join_all(leases.iter().map(|lease| lease.finish(Outcome::Succeeded, None, None))).await {
        finished.unwrap();
    }
    eventually("the backlog is empty", async || queue.backlog().await.unwrap().is_empty()).await;
}

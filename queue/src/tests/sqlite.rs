//! The database file: restarts, its size, and its other writer.

use futures_util::future::join_all;
use qfaas_database::Database;

use super::rig::*;
use crate::{Lane, Limits, Outcome, Queue, State};

#[tokio::test]
async fn what_was_leased_is_due_at_once_after_a_restart() {
    let (rig, receiver) = (Rig::sqlite(), Lane::Callbacks { receiver: "host".into() });
    let queue = rig.open().await;
    push(&queue, "f").await;
    take_one(&queue, &lane("f")).await.finish(Outcome::Succeeded, callback("host", ""), None).await.unwrap();
    let running = push(&queue, "f").await;
    push(&queue, "f").await;
    drop((take_one(&queue, &lane("f")).await, take_one(&queue, &receiver).await, queue));

    let queue = rig.open().await;
    assert_eq!(queue.get(running).await.unwrap().state, State::Retrying);
    let first = queue.claim(&lane("f"), 1, LONG).await.unwrap().remove(0);
    assert_eq!((first.call().id, first.attempt()), (running, 2));
    assert_eq!(queue.claim(&receiver, 1, LONG).await.unwrap()[0].attempt(), 2);
}

#[tokio::test]
async fn the_disk_comes_back_after_a_backlog() {
    let rig = Rig::sqlite();
    let queue = rig.open().await;
    let size =
        || ["", "-wal"].map(|end| std::fs::metadata(format!("{}{end}", rig.file().display())).unwrap().len());
    for _ in 0..10 {
        queue.push(call("f", pattern(2 << 20))).await.unwrap();
    }
    assert!(size().iter().sum::<u64>() > 20 << 20);
    for lease in take(&queue, &lane("f"), 10, LONG).await {
        lease.finish(Outcome::Succeeded, None, None).await.unwrap();
    }
    eventually("the files are small", async || size().iter().sum::<u64>() < 200_000).await;
}

#[tokio::test]
async fn a_busy_queue_lets_the_provider_write() {
    let rig = Rig::sqlite();
    let (queue, provider) = (rig.open().await, Database::open(&rig.file()).unwrap());
    // Any meeting at SQLite's own lock now fails.
    provider.pragma_update(None, "busy_timeout", 0).unwrap();
    push(&queue, "f").await;
    let writes = std::thread::spawn(move || {
        for name in 0..20 {
            let transaction = provider.transaction()?;
            provider.query_row("SELECT count(*) FROM namespaces", [], |row| row.get::<_, i64>(0))?;
            provider.execute("INSERT INTO namespaces VALUES (?1, '')", [name.to_string()])?;
            transaction.commit()?;
            provider.execute("DELETE FROM namespaces", [])?;
        }
        Ok::<_, rusqlite::Error>(())
    });
    let flood = async || {
        while !writes.is_finished() {
            push(&queue, "f").await;
        }
    };
    within("the provider has written", join_all((0..100).map(|_| flood()))).await;
    writes.join().unwrap().unwrap();
}

#[tokio::test]
async fn an_unreadable_call_holds_up_no_other() {
    let rig = Rig::sqlite();
    let queue = rig.open().await;
    let (_, cut, whole) = (push(&queue, "f").await, push(&queue, "f").await, push(&queue, "f").await);
    let damage =
        "UPDATE queue_calls SET record = '{' WHERE number = 1; DELETE FROM queue_chunks WHERE call = 2";
    Database::open(&rig.file()).unwrap().execute_batch(damage).unwrap();
    let leases = take(&queue, &lane("f"), 2, LONG).await;
    assert_eq!([leases[0].call().id, leases[1].call().id], [cut, whole]);
    assert!(matches!(leases[0].load().await, Err(crate::Error::Damaged(_))));
    assert_eq!(counts(&queue, "f").await, (0, 2, 1));
}

#[test]
fn a_newer_schema_is_refused_and_left_alone() {
    let rig = Rig::sqlite();
    rusqlite::Connection::open(rig.file()).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(rig.file()).unwrap();
    let refusal = Queue::sqlite(&rig.file(), Limits::default()).err().unwrap().to_string();
    assert!(refusal.contains("schema version is 99") && refusal.contains("run a newer qfaas"), "{refusal}");
    assert_eq!(std::fs::read(rig.file()).unwrap(), before);
}

#[test]
fn a_database_from_before_the_queue_keeps_its_rows_and_can_shrink() {
    let rig = Rig::sqlite();
    let old = "PRAGMA journal_mode = WAL; PRAGMA user_version = 2;
               CREATE TABLE namespaces (name TEXT); INSERT INTO namespaces VALUES ('kept')";
    rusqlite::Connection::open(rig.file()).unwrap().execute_batch(old).unwrap();
    let database = Database::open(&rig.file()).unwrap();
    let select =
        "SELECT name, auto_vacuum, (SELECT count(*) FROM queue_calls) FROM namespaces, pragma_auto_vacuum";
    let found: (String, u8, u8) = database.query_row(select, [], |row| row.try_into()).unwrap();
    assert_eq!(found, ("kept".into(), 2, 0));
}

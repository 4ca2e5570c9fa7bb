//! Properties of the readers of stored calls and of `Retry-After`.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;

use super::retry::{MAX_ASKED_WAIT, read_retry_after};
use super::stored::Head;
use crate::fuzzing::{Check, check, text};

pub(crate) fn checks() -> Vec<Check> {
    let head = "\u{1}[\"f.shop\",\"/a?b\",[[\"x-a\",\"caf\u{e9}\"],[\"x-a\",\"\\t2\"],[\"host\",\"\"]]]";
    vec![
        check("stored-head", heads, &[head]),
        check("retry-after", waits, &["120", "Fri, 15 Jan 2027 08:00:30 GMT"]),
    ]
}

fn heads(input: &[u8]) -> Option<()> {
    let parts = |head: Head| (head.name, head.target, head.headers);
    let stored = Head::read(input).ok()?.with_body(Bytes::new()).head;
    assert_eq!(Head::read(&stored).ok().map(parts), Head::read(input).ok().map(parts));
    Some(())
}

fn waits(input: &[u8]) -> Option<()> {
    let wait = read_retry_after(&input.try_into().ok()?, UNIX_EPOCH + Duration::from_secs(1_800_000_000))?;
    assert!(wait <= MAX_ASKED_WAIT);
    assert!(
        wait == MAX_ASKED_WAIT || text(input)?.parse().ok().is_none_or(|asked: u64| asked == wait.as_secs())
    );
    Some(())
}

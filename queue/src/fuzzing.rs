//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use bytes::Bytes;

use self::check::{Check, check, parts, text};
use crate::message::Assembly;
use crate::nats::names::{Entry, Names};
use crate::nats::tickets::Ticket;
use crate::{CallId, Cursor, Lane, Message, NatsServer};

pub fn checks() -> Vec<Check> {
    let receipts =
        ["$JS.ACK.stream.consumer.1.42.7.99.0", "$JS.ACK.domain.hash.stream.consumer.1.42.7.99.0.x"];
    let tickets =
        receipts.map(|receipt| format!("{receipt}\nsixteen bytes ID\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x09"));
    let servers = ["nats://user:p%40ss@nats.test:4222", "tls://token@[::1]", "nats.test"];
    vec![
        check("call-id", ids, &["67e55044-10b1-426f-9247-bb680e5fe0c8"]),
        check("page-cursor", cursors, &["1-42-0"]),
        check("nats-subject", subjects, &["f.shop\nfaas-request", "a *>%\né.b"]),
        check("nats-ticket", tickets_and_receipts, &tickets),
        check("nats-server", nats_servers, &servers),
        check("stored-chunks", chunks, &[b"\x04\x06the head and the body"]),
    ]
}

fn ids(input: &[u8]) -> Option<()> {
    let id: CallId = text(input)?.parse().ok()?;
    assert_eq!(id.to_string().parse(), Ok(id));
    Some(())
}

fn cursors(input: &[u8]) -> Option<()> {
    let cursor: Cursor = text(input)?.parse().ok()?;
    assert_eq!(cursor.to_string().parse(), Ok(cursor));
    Some(())
}

/// No function, queue or receiver can add a token or a wildcard to its subject.
fn subjects(input: &[u8]) -> Option<()> {
    let names = Names { prefix: "qfaas".to_owned() };
    names.entry(text(input)?);
    let [function, queue] = parts(input)?.map(str::to_owned);
    for lane in [Lane::Callbacks { receiver: queue.clone() }, Lane::Calls { function, queue }] {
        let subject = names.ticket(&lane);
        assert!(subject.bytes().all(|byte| byte.is_ascii_graphic() && !b"*>".contains(&byte)));
        assert_eq!(names.entry(&subject), Some(Entry::Ticket(lane)));
    }
    Some(())
}

fn tickets_and_receipts(input: &[u8]) -> Option<()> {
    let (receipt, payload) = input.split_at(input.iter().position(|byte| *byte == b'\n')?);
    let (receipt, payload) = (text(receipt)?, &payload[1..]);
    let Ticket { id, issued_on, issued_at, sequence, .. } = Ticket::decode(payload, receipt)?;
    assert!(payload.starts_with(&[&id.0[..], &issued_on.to_be_bytes(), &issued_at.to_be_bytes()].concat()));
    assert!(receipt.split('.').any(|token| token.parse() == Ok(sequence)));
    Some(())
}

fn nats_servers(input: &[u8]) -> Option<()> {
    let shown = text(input)?.parse::<NatsServer>().ok()?.to_string();
    assert!(!shown.contains('@'));
    assert_eq!(shown.parse::<NatsServer>().map(|again| again.to_string()), Ok(shown));
    Some(())
}

/// The size of a chunk, that of the head, and the message.
fn chunks(input: &[u8]) -> Option<()> {
    let ([most, head], whole) = input.split_first_chunk::<2>()?;
    let (head, body) = whole.split_at_checked(usize::from(*head))?;
    let message = Message { head: Bytes::copy_from_slice(head), body: Bytes::copy_from_slice(body) };
    let assemble = |chunks: &[Bytes], with_body| {
        let mut assembly = Assembly::new(message.size(), with_body).ok()?;
        chunks.iter().for_each(|chunk| assembly.add(chunk));
        assembly.finish().ok()
    };
    let chunks = message.chunks(usize::from(*most).max(1));
    assert_eq!(assemble(&chunks, true).as_ref(), Some(&message));
    assert_eq!(assemble(&chunks, false), Some(Message { body: Bytes::new(), ..message.clone() }));
    assert!(whole.is_empty() || assemble(&chunks[1..], true).is_none());
    Some(())
}

//! Properties of the readers of datagrams, of the quotes in ICMP messages, and of HTTP/3's field lists.

use http::HeaderMap;
use http::header::{CONTENT_LENGTH, HOST};
use quiche::h3::{Header, NameValue};

use super::endpoint::{destination_id, random_id};
use super::message::{content_length, read_request, read_response, request_fields, response_fields};
use crate::fuzzing::{Check, check, pairs};

pub(crate) fn checks() -> Vec<Check> {
    let packets: [&[u8]; 2] =
        [b"\x40a short header, and its payload", b"\xc0\0\0\0\x01\x08the dcid\x04scid\0\x05hello"];
    let requests = [
        ":method POST\n:scheme https\n:authority a:1\n:path /function/f?a=%20\nhost b\ncontent-length 12",
        ":method GET\n:path /\nhost a\nx-call-id 1\ncontent-length 0\ncontent-length 0",
    ];
    vec![
        check("quic-packet", packets_and_quotes, &packets),
        check("http3-request", request_heads, &requests),
        check("http3-answer", answer_heads, &[":status 200\ncontent-length 5\nset-cookie a\nset-cookie b"]),
    ]
}

fn packets_and_quotes(input: &[u8]) -> Option<()> {
    let id = destination_id(input);
    if let Ok(header) = quiche::Header::from_slice(&mut input.to_vec(), random_id().len()) {
        assert_eq!(id, Some(&header.dcid[..]));
    }
    // A router quotes as much as it likes.
    let mut quotes = (0..input.len().min(64)).filter_map(|length| destination_id(&input[..length]));
    assert!(quotes.all(|quoted| Some(quoted) == id));
    id.map(drop)
}

fn fields(input: &[u8]) -> Vec<Header> {
    pairs(input).map(|(name, value)| Header::new(name, value)).collect()
}

fn owned(fields: &[impl NameValue]) -> Vec<Header> {
    fields.iter().map(|field| Header::new(field.name(), field.value())).collect()
}

fn request_heads(input: &[u8]) -> Option<()> {
    let mut head = read_request(&fields(input)).ok()?;
    // The next hop may speak HTTP/1.1.
    let target = head.uri.to_string();
    assert!(target.starts_with('/') && !target.contains([' ', '\r', '\n', '\0']));
    assert!(head.headers.get_all(HOST).iter().count() <= 1);
    has_one_length(&head.headers)?;

    let mut again = read_request(&owned(&request_fields(&head, None))).expect("its own fields");
    // One without a host is given one.
    assert!(
        again.headers.remove(HOST).is_some_and(|new| head.headers.remove(HOST).is_none_or(|old| old == new))
    );
    assert_eq!((again.method, again.uri, again.headers), (head.method, head.uri, head.headers));
    Some(())
}

fn answer_heads(input: &[u8]) -> Option<()> {
    let head = read_response(&fields(input)).ok()?;
    has_one_length(&head.headers)?;
    let again = read_response(&owned(&response_fields(&head))).expect("its own fields");
    assert_eq!((again.status, again.headers), (head.status, head.headers));
    Some(())
}

fn has_one_length(headers: &HeaderMap) -> Option<()> {
    let length = content_length(headers).ok()?;
    for written in headers.get_all(CONTENT_LENGTH) {
        assert!(written.as_bytes().iter().all(u8::is_ascii_digit), "{written:?}");
        assert_eq!(written.to_str().ok().and_then(|digits| digits.parse().ok()), length);
    }
    Some(())
}
